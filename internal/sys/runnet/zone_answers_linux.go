package runnet

import (
	"math"
	"math/rand/v2"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	// recordTTL is in seconds. It is short because endpoints change with every edit.
	recordTTL = 5
	// maxAliases ends a loop of ExternalNames.
	maxAliases = 8
	// plainUDPSize is what a client takes that does not say, and ednsSize what this server says.
	plainUDPSize, ednsSize = 512, 4096
)

// answer returns nil for a name that is not the zone's. It passes a query of its own to forward
// when an alias leads out of the zone, since a pod's resolver does not follow one itself.
func (z *zone) answer(network string, query []byte, question dnsmessage.Question, forward func(network string, query []byte) []byte) []byte {
	if _, found := z.find(question.Name.String()); found == foreign {
		return nil
	}
	var asked dnsmessage.Message
	if err := asked.Unpack(query); err != nil {
		return failure(asked.Header, dnsmessage.RCodeFormatError, question)
	}
	if asked.OpCode != 0 || question.Class != dnsmessage.ClassINET {
		return failure(asked.Header, dnsmessage.RCodeNotImplemented, question)
	}
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: asked.ID, Response: true, Authoritative: true, RecursionDesired: asked.RecursionDesired, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	if outside := z.fill(&reply, question); outside != nil {
		follow(&reply, *outside, func(query []byte) []byte { return forward(network, query) })
	}
	size := plainUDPSize
	var options []dnsmessage.Resource
	for _, r := range asked.Additionals {
		if r.Header.Type == dnsmessage.TypeOPT {
			size = max(size, int(r.Header.Class))
			options = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: dnsmessage.MustNewName("."), Class: ednsSize}, Body: &dnsmessage.OPTResource{}}}
		}
	}
	if network == "tcp" {
		size = math.MaxUint16
	}
	packed, err := packWithin(size, reply, options)
	if err != nil {
		return failure(asked.Header, dnsmessage.RCodeServerFailure, question)
	}
	return packed
}

// fill returns the question that remains if an alias leads out of the zone.
func (z *zone) fill(reply *dnsmessage.Message, question dnsmessage.Question) *dnsmessage.Question {
	for range maxAliases {
		records, found := z.find(question.Name.String())
		if found == foreign {
			return &question
		}
		if found == absent {
			reply.RCode = dnsmessage.RCodeNameError
		}
		// Most clients use the first.
		rand.Shuffle(len(records), func(i, j int) { records[i], records[j] = records[j], records[i] })
		var alias *dnsmessage.CNAMEResource
		for _, record := range records {
			r, ok := resourceOf(question.Name, record)
			switch {
			case !ok:
			case r.Header.Type == question.Type || question.Type == dnsmessage.TypeALL:
				reply.Answers = append(reply.Answers, r)
				if service, ok := r.Body.(*dnsmessage.SRVResource); ok {
					reply.Additionals = append(reply.Additionals, z.addressesOf(service.Target)...)
				}
			case r.Header.Type == dnsmessage.TypeCNAME:
				reply.Answers, alias = append(reply.Answers, r), r.Body.(*dnsmessage.CNAMEResource)
			}
		}
		if alias == nil {
			return nil
		}
		question.Name = alias.CNAME
	}
	reply.RCode, reply.Answers = dnsmessage.RCodeServerFailure, nil
	return nil
}

func (z *zone) addressesOf(name dnsmessage.Name) (addresses []dnsmessage.Resource) {
	records, _ := z.find(name.String())
	for _, record := range records {
		if r, ok := resourceOf(name, record); ok && r.Header.Type == dnsmessage.TypeA {
			addresses = append(addresses, r)
		}
	}
	return addresses
}

// resourceOf returns false for a record that cannot be written, such as one of a newer agent's.
func resourceOf(name dnsmessage.Name, record Record) (dnsmessage.Resource, bool) {
	r := dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: name, Class: dnsmessage.ClassINET, TTL: recordTTL}}
	target, err := dnsmessage.NewName(record.Target)
	switch {
	case record.Type == "A" && record.Address.Is4():
		r.Header.Type, r.Body = dnsmessage.TypeA, &dnsmessage.AResource{A: record.Address.As4()}
	case record.Type == "CNAME":
		r.Header.Type, r.Body = dnsmessage.TypeCNAME, &dnsmessage.CNAMEResource{CNAME: target}
	case record.Type == "PTR":
		r.Header.Type, r.Body = dnsmessage.TypePTR, &dnsmessage.PTRResource{PTR: target}
	case record.Type == "SRV":
		r.Header.Type, r.Body = dnsmessage.TypeSRV, &dnsmessage.SRVResource{Weight: 100, Port: record.Port, Target: target}
	}
	return r, err == nil && r.Body != nil
}

// follow adds to a reply what the host's servers say.
func follow(reply *dnsmessage.Message, question dnsmessage.Question, forward func(query []byte) []byte) {
	query, err := (&dnsmessage.Message{Header: dnsmessage.Header{RecursionDesired: true}, Questions: []dnsmessage.Question{question}}).Pack()
	var got dnsmessage.Message
	if err != nil || got.Unpack(forward(query)) != nil {
		reply.RCode = dnsmessage.RCodeServerFailure
		return
	}
	reply.RCode, reply.Truncated, reply.Answers = got.RCode, got.Truncated, append(reply.Answers, got.Answers...)
}

// packWithin drops the additional records first. It keeps some answers, for a client that has no TCP.
func packWithin(size int, reply dnsmessage.Message, options []dnsmessage.Resource) ([]byte, error) {
	reply.Additionals = append(reply.Additionals, options...)
	for {
		packed, err := reply.Pack()
		switch {
		case err != nil || len(packed) <= size || len(reply.Answers) == 0:
			return packed, err
		case len(reply.Additionals) > len(options):
			reply.Additionals = options
		default:
			reply.Truncated, reply.Answers = true, reply.Answers[:len(reply.Answers)*size/len(packed)]
		}
	}
}
