package runnet

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// The table, in nft's words:
//
//	prerouting, output: ip daddr . meta l4proto . th dport vmap @frontends
//	postrouting:        ip saddr . ip daddr @hairpins snat to GATEWAY
//	a frontend's chain: ip saddr . TICKET @clients update @clients dnat to TARGET   (with affinity)
//	                    numgen random mod TARGETS_LEFT 0 update @clients dnat to TARGET
const (
	servicesTable = "keelet-services"
	frontendsMap  = "frontends"
	// hairpinsSet pairs each target's address with itself. A pod would drop a packet from its own
	// address. An element can never be wrong, so none is removed.
	hairpinsSet = "hairpins"
	clientsSet  = "clients"
	maxClients  = 1 << 20

	destinationNATPriority int32 = -100
)

// These are nft's numbers for the types of a key's parts, by which it lists a set.
const (
	typeAddress  = 7
	typeProtocol = 12
	typePort     = 13
	typeMark     = 19
	typeBits     = 6
)

// These are offsets in the headers of IPv4, and of TCP and UDP.
const (
	sourceAddressOffset      = 12
	destinationAddressOffset = 16
	destinationPortOffset    = 2
)

func transaction(messages []byte) []byte {
	return slices.Concat(
		nftRequest(unix.NFNL_MSG_BATCH_BEGIN, 0, unix.AF_UNSPEC).Serialize(), messages,
		nftRequest(unix.NFNL_MSG_BATCH_END, 0, unix.AF_UNSPEC).Serialize())
}

// tableMessage asks for no acknowledgement, of which a large batch would get more than the socket
// holds. In every kind of message, the first attribute is the table.
func tableMessage(kind, flags int, attributes ...*nl.RtAttr) []byte {
	attributes = append([]*nl.RtAttr{text(unix.NFTA_TABLE_NAME, servicesTable)}, attributes...)
	return nftRequest(unix.NFNL_SUBSYS_NFTABLES<<8|kind, flags, unix.NFPROTO_IPV4, attributes...).Serialize()
}

func serviceTable(gateway netip.Addr) []byte {
	set := func(id uint32, name string, flags uint32, parts []uint32, more ...*nl.RtAttr) []byte {
		var keyType uint32
		for _, part := range parts {
			keyType = keyType<<typeBits | part
		}
		return tableMessage(unix.NFT_MSG_NEWSET, unix.NLM_F_CREATE, append(more,
			text(unix.NFTA_SET_NAME, name), number(unix.NFTA_SET_ID, id), number(unix.NFTA_SET_FLAGS, flags),
			number(unix.NFTA_SET_KEY_TYPE, keyType), number(unix.NFTA_SET_KEY_LEN, uint32(4*len(parts))))...)
	}
	hook := func(name string, hook uint32, priority int32, rule ...*nl.RtAttr) []byte {
		return append(tableMessage(unix.NFT_MSG_NEWCHAIN, unix.NLM_F_CREATE, text(unix.NFTA_CHAIN_NAME, name), text(unix.NFTA_CHAIN_TYPE, "nat"),
			nested(unix.NFTA_CHAIN_HOOK, number(unix.NFTA_HOOK_HOOKNUM, hook), number(unix.NFTA_HOOK_PRIORITY, uint32(priority)))),
			appendRule(name, rule)...)
	}
	dispatch := []*nl.RtAttr{
		loadHeader(0, unix.NFT_PAYLOAD_NETWORK_HEADER, destinationAddressOffset, 4),
		expression("meta", number(unix.NFTA_META_KEY, unix.NFT_META_L4PROTO), register(unix.NFTA_META_DREG, 1)),
		loadHeader(2, unix.NFT_PAYLOAD_TRANSPORT_HEADER, destinationPortOffset, 2),
		lookUp(frontendsMap, number(unix.NFTA_LOOKUP_DREG, unix.NFT_REG_VERDICT)),
	}
	return slices.Concat(
		tableMessage(unix.NFT_MSG_NEWTABLE, unix.NLM_F_CREATE),
		set(1, frontendsMap, unix.NFT_SET_MAP, []uint32{typeAddress, typeProtocol, typePort}, number(unix.NFTA_SET_DATA_TYPE, unix.NFT_DATA_VERDICT)),
		set(2, hairpinsSet, 0, []uint32{typeAddress, typeAddress}),
		set(3, clientsSet, unix.NFT_SET_TIMEOUT|unix.NFT_SET_EVAL, []uint32{typeAddress, typeMark}, nested(unix.NFTA_SET_DESC, number(unix.NFTA_SET_DESC_SIZE, maxClients))),
		hook("prerouting", unix.NF_INET_PRE_ROUTING, destinationNATPriority, dispatch...),
		hook("output", unix.NF_INET_LOCAL_OUT, destinationNATPriority, dispatch...),
		hook("postrouting", unix.NF_INET_POST_ROUTING, sourceNATPriority,
			loadHeader(0, unix.NFT_PAYLOAD_NETWORK_HEADER, sourceAddressOffset, 4),
			loadHeader(1, unix.NFT_PAYLOAD_NETWORK_HEADER, destinationAddressOffset, 4),
			lookUp(hairpinsSet), loadValue(0, gateway.AsSlice()), translate(unix.NFT_NAT_SNAT)),
	)
}

// changeChain returns the messages that take a frontend from one state to another. A chain
// exists only while it has a target.
func changeChain(key frontendKey, old, wanted chain) (messages []byte) {
	name := fmt.Sprintf("frontend-%s-%d-%d", key.address.Addr(), key.protocol, key.address.Port())
	element := slices.Concat(key.address.Addr().AsSlice(), []byte{key.protocol, 0, 0, 0}, nl.BEUint16Attr(key.address.Port()), []byte{0, 0})
	if len(old.Targets) > 0 {
		messages = tableMessage(unix.NFT_MSG_DELRULE, 0, text(unix.NFTA_RULE_CHAIN, name))
	} else {
		verdict := int32(unix.NFT_GOTO)
		messages = slices.Concat(
			tableMessage(unix.NFT_MSG_NEWCHAIN, unix.NLM_F_CREATE, text(unix.NFTA_CHAIN_NAME, name)),
			changeElement(unix.NFT_MSG_NEWSETELEM, frontendsMap, element, nested(unix.NFTA_SET_ELEM_DATA,
				nested(unix.NFTA_DATA_VERDICT, number(unix.NFTA_VERDICT_CODE, uint32(verdict)), text(unix.NFTA_VERDICT_CHAIN, name)))))
	}
	if len(wanted.Targets) == 0 {
		return slices.Concat(messages,
			changeElement(unix.NFT_MSG_DELSETELEM, frontendsMap, element),
			tableMessage(unix.NFT_MSG_DELCHAIN, 0, text(unix.NFTA_CHAIN_NAME, name)))
	}
	for _, target := range wanted.Targets {
		if old.tickets[target] == 0 {
			messages = append(messages, changeElement(unix.NFT_MSG_NEWSETELEM, hairpinsSet, slices.Repeat(target.Addr().AsSlice(), 2))...)
		}
		if wanted.AffinitySeconds > 0 {
			messages = append(messages, appendRule(name, wanted.loadClient(target), []*nl.RtAttr{lookUp(clientsSet)}, wanted.sendTo(target))...)
		}
	}
	for i, target := range wanted.Targets {
		messages = append(messages, appendRule(name, oneIn(len(wanted.Targets)-i), wanted.loadClient(target), wanted.sendTo(target))...)
	}
	return messages
}

// loadClient loads a key of clientsSet, if the chain has affinity.
func (c chain) loadClient(target netip.AddrPort) []*nl.RtAttr {
	if c.AffinitySeconds == 0 {
		return nil
	}
	return []*nl.RtAttr{loadHeader(0, unix.NFT_PAYLOAD_NETWORK_HEADER, sourceAddressOffset, 4), loadValue(1, nl.Uint32Attr(c.tickets[target]))}
}

// sendTo must follow loadClient.
func (c chain) sendTo(target netip.AddrPort) (rule []*nl.RtAttr) {
	if c.AffinitySeconds > 0 {
		rule = append(rule, expression("dynset", text(unix.NFTA_DYNSET_SET_NAME, clientsSet), number(unix.NFTA_DYNSET_OP, unix.NFT_DYNSET_OP_UPDATE),
			register(unix.NFTA_DYNSET_SREG_KEY, 0), nl.NewRtAttr(unix.NFTA_DYNSET_TIMEOUT, binary.BigEndian.AppendUint64(nil, 1000*uint64(c.AffinitySeconds)))))
	}
	return append(rule, loadValue(0, target.Addr().AsSlice()), loadValue(1, nl.BEUint16Attr(target.Port())),
		translate(unix.NFT_NAT_DNAT, register(unix.NFTA_NAT_REG_PROTO_MIN, 1)))
}

// oneIn matches at random.
func oneIn(n int) []*nl.RtAttr {
	if n == 1 {
		return nil
	}
	return []*nl.RtAttr{
		expression("numgen", number(unix.NFTA_NG_TYPE, unix.NFT_NG_RANDOM), number(unix.NFTA_NG_MODULUS, uint32(n)), register(unix.NFTA_NG_DREG, 0)),
		equals(make([]byte, 4)),
	}
}

func appendRule(chain string, parts ...[]*nl.RtAttr) []byte {
	return tableMessage(unix.NFT_MSG_NEWRULE, unix.NLM_F_CREATE|unix.NLM_F_APPEND,
		text(unix.NFTA_RULE_CHAIN, chain), nested(unix.NFTA_RULE_EXPRESSIONS, slices.Concat(parts...)...))
}

func changeElement(kind int, set string, key []byte, more ...*nl.RtAttr) []byte {
	element := nested(unix.NFTA_LIST_ELEM, append(more, nested(unix.NFTA_SET_ELEM_KEY, nl.NewRtAttr(unix.NFTA_DATA_VALUE, key)))...)
	return tableMessage(kind, 0, text(unix.NFTA_SET_ELEM_LIST_SET, set), nested(unix.NFTA_SET_ELEM_LIST_ELEMENTS, element))
}

// register names one of the registers of four bytes. A key is in those from 0 on.
func register(kind int, n uint32) *nl.RtAttr { return number(kind, unix.NFT_REG32_00+n) }

func loadHeader(to, header, offset, size uint32) *nl.RtAttr {
	return expression("payload", number(unix.NFTA_PAYLOAD_BASE, header), number(unix.NFTA_PAYLOAD_OFFSET, offset),
		number(unix.NFTA_PAYLOAD_LEN, size), register(unix.NFTA_PAYLOAD_DREG, to))
}

func loadValue(to uint32, value []byte) *nl.RtAttr {
	return expression("immediate", register(unix.NFTA_IMMEDIATE_DREG, to), nested(unix.NFTA_IMMEDIATE_DATA, nl.NewRtAttr(unix.NFTA_DATA_VALUE, value)))
}

func lookUp(set string, more ...*nl.RtAttr) *nl.RtAttr {
	return expression("lookup", append(more, text(unix.NFTA_LOOKUP_SET, set), register(unix.NFTA_LOOKUP_SREG, 0))...)
}

// translate takes the new address from register 0.
func translate(kind uint32, more ...*nl.RtAttr) *nl.RtAttr {
	return expression("nat", append(more, number(unix.NFTA_NAT_TYPE, kind), number(unix.NFTA_NAT_FAMILY, unix.NFPROTO_IPV4), register(unix.NFTA_NAT_REG_ADDR_MIN, 0))...)
}
