package runnet

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	// queryTimeout is below the 5 s after which a pod's resolver gives up.
	queryTimeout = 4 * time.Second
	// nextServerDelay is how long a server has before the next is asked too.
	nextServerDelay = 500 * time.Millisecond
	// streamTimeout ends a TCP connection that brings no query.
	streamTimeout = 30 * time.Second
	maxQueries    = 256
)

// forwarder answers the pods' DNS queries by asking the host's servers from the host's network,
// where 127.0.0.53 means something. It changes no answer, and keeps none.
type forwarder struct {
	servers func() []netip.AddrPort
	// zone answers first.
	zone *zone
	// slots bounds the queries in progress.
	slots chan struct{}
}

func newForwarder(servers func() []netip.AddrPort) *forwarder {
	return &forwarder{servers, newZone(), make(chan struct{}, maxQueries)}
}

// hostNameservers reads the file for each query, since it changes with the host's network.
func hostNameservers() []netip.AddrPort {
	text, _ := os.ReadFile("/etc/resolv.conf") // Without it, the C library's default holds.
	return parseNameservers(string(text))
}

func parseNameservers(resolvConf string) []netip.AddrPort {
	var servers []netip.AddrPort
	for line := range strings.Lines(resolvConf) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == "nameserver" {
			if address, err := netip.ParseAddr(fields[1]); err == nil {
				servers = append(servers, netip.AddrPortFrom(address, 53))
			}
		}
	}
	if len(servers) == 0 {
		return []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:53")}
	}
	return servers
}

func (f *forwarder) serveUDP(socket *net.UDPConn) {
	data := make([]byte, maxDatagram)
	for {
		n, client, err := socket.ReadFromUDPAddrPort(data)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(failurePause)
			continue
		}
		query := slices.Clone(data[:n])
		f.slots <- struct{}{}
		go func() {
			defer func() { <-f.slots }()
			if answer := f.resolve("udp", query); answer != nil {
				_, _ = socket.WriteToUDPAddrPort(answer, client) // The client will ask again.
			}
		}()
	}
}

func (f *forwarder) serveTCP(conn net.Conn) {
	defer conn.Close()
	for conn.SetDeadline(time.Now().Add(streamTimeout)) == nil {
		query, err := readFramed(conn)
		if err != nil {
			return
		}
		f.slots <- struct{}{}
		answer := f.resolve("tcp", query)
		<-f.slots
		if answer == nil || writeFramed(conn, answer) != nil {
			return
		}
	}
}

// resolve returns nil for what is not a query.
func (f *forwarder) resolve(network string, query []byte) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil
	}
	question, err := parser.Question()
	if err != nil {
		return failure(header, dnsmessage.RCodeFormatError)
	}
	if answer := f.zone.answer(network, query, question, f.forward); answer != nil {
		return answer
	}
	if answer := f.forward(network, query); answer != nil {
		return answer
	}
	return failure(header, dnsmessage.RCodeServerFailure, question)
}

func failure(query dnsmessage.Header, code dnsmessage.RCode, questions ...dnsmessage.Question) []byte {
	builder := dnsmessage.NewBuilder(nil, dnsmessage.Header{
		ID: query.ID, OpCode: query.OpCode, Response: true, RecursionDesired: query.RecursionDesired, RecursionAvailable: true, RCode: code,
	})
	err := builder.StartQuestions()
	for _, question := range questions {
		err = errors.Join(err, builder.Question(question))
	}
	if err != nil {
		return nil
	}
	answer, _ := builder.Finish() // It fails only before a header.
	return answer
}

// forward returns the first answer that is not a server's failure, or else the last that is, or nil.
func (f *forwarder) forward(network string, query []byte) (answer []byte) {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	servers := f.servers()
	answers := make(chan []byte, len(servers))
	for waiting := 0; waiting > 0 || len(servers) > 0; {
		var next <-chan time.Time
		if len(servers) > 0 {
			server := servers[0]
			go func() { answers <- askServer(ctx, network, server, query) }()
			servers, waiting, next = servers[1:], waiting+1, time.After(nextServerDelay)
		}
		select {
		case <-next:
		case got := <-answers:
			waiting--
			if got == nil {
				continue
			}
			answer = got
			if header, _ := new(dnsmessage.Parser).Start(got); header.RCode != dnsmessage.RCodeServerFailure && header.RCode != dnsmessage.RCodeRefused {
				return answer
			}
		}
	}
	return answer
}

var datagrams = sync.Pool{New: func() any { return new([maxDatagram]byte) }}

// askServer returns nil if no answer comes. It asks under an ID of its own, so that a pod with
// predictable IDs is not open to forged answers.
func askServer(ctx context.Context, network string, server netip.AddrPort, query []byte) []byte {
	conn, err := new(net.Dialer).DialContext(ctx, network, server.String())
	if err != nil {
		return nil
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	sent := slices.Clone(query)
	_, _ = rand.Read(sent[:2]) // It never fails.
	read := func() ([]byte, error) { return readFramed(conn) }
	if network == "tcp" {
		err = writeFramed(conn, sent)
	} else {
		_, err = conn.Write(sent)
		read = func() ([]byte, error) {
			buffer := datagrams.Get().(*[maxDatagram]byte)
			defer datagrams.Put(buffer)
			n, err := conn.Read(buffer[:])
			return slices.Clone(buffer[:n]), err
		}
	}
	for err == nil {
		var answer []byte
		answer, err = read()
		if header, bad := new(dnsmessage.Parser).Start(answer); err == nil && bad == nil && header.Response && header.ID == binary.BigEndian.Uint16(sent) {
			copy(answer, query[:2])
			return answer
		}
	}
	return nil
}

func readFramed(from io.Reader) ([]byte, error) {
	var size [2]byte
	if _, err := io.ReadFull(from, size[:]); err != nil {
		return nil, err
	}
	message := make([]byte, binary.BigEndian.Uint16(size[:]))
	_, err := io.ReadFull(from, message)
	return message, err
}

func writeFramed(to io.Writer, message []byte) error {
	_, err := to.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...))
	return err
}
