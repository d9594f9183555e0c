package runnet

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// These few messages are written here, because google/nftables cannot give a table an owner, and
// would add 0.4 MiB to every keelet process.

const (
	tableFlagOwner    = 2 // NFT_TABLE_F_OWNER
	sourceNATPriority = 100
	policyDrop        = 0 // NF_DROP
)

// masquerade adds a table, in the calling thread's namespace, that masquerades the packets that
// match. The table lasts until the returned socket is closed, and a firewall's reload leaves it alone.
func masquerade(table string, match []*nl.RtAttr) (owner *os.File, err error) {
	const chain = "postrouting"
	change := func(kind int, attributes ...*nl.RtAttr) []byte {
		return nftRequest(unix.NFNL_SUBSYS_NFTABLES<<8|kind, unix.NLM_F_CREATE|unix.NLM_F_ACK, unix.NFPROTO_IPV4, attributes...).Serialize()
	}
	batch := slices.Concat(
		nftRequest(unix.NFNL_MSG_BATCH_BEGIN, 0, unix.AF_UNSPEC).Serialize(),
		change(unix.NFT_MSG_NEWTABLE, text(unix.NFTA_TABLE_NAME, table), number(unix.NFTA_TABLE_FLAGS, tableFlagOwner)),
		change(unix.NFT_MSG_NEWCHAIN, text(unix.NFTA_CHAIN_TABLE, table), text(unix.NFTA_CHAIN_NAME, chain), text(unix.NFTA_CHAIN_TYPE, "nat"),
			nested(unix.NFTA_CHAIN_HOOK, number(unix.NFTA_HOOK_HOOKNUM, unix.NF_INET_POST_ROUTING), number(unix.NFTA_HOOK_PRIORITY, sourceNATPriority))),
		change(unix.NFT_MSG_NEWRULE, text(unix.NFTA_RULE_TABLE, table), text(unix.NFTA_RULE_CHAIN, chain),
			nested(unix.NFTA_RULE_EXPRESSIONS, append(match, expression("masq"))...)),
		nftRequest(unix.NFNL_MSG_BATCH_END, 0, unix.AF_UNSPEC).Serialize(),
	)
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, err
	}
	if err := commit(fd, batch); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), table), nil
}

// commit returns a batch's first error. The kernel has queued every answer when the send returns.
func commit(fd int, batch []byte) error {
	if err := unix.Sendto(fd, batch, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return err
	}
	// The rest of an answer only repeats its request.
	answer := make([]byte, unix.NLMSG_HDRLEN+4)
	for {
		switch _, _, err := unix.Recvfrom(fd, answer, unix.MSG_DONTWAIT); {
		case errors.Is(err, unix.EAGAIN):
			return nil
		case err != nil:
			return err
		}
		if code := int32(binary.NativeEndian.Uint32(answer[unix.NLMSG_HDRLEN:])); code != 0 {
			return unix.Errno(-code)
		}
	}
}

func leavingBy(link string) []*nl.RtAttr {
	name := make([]byte, unix.IFNAMSIZ)
	copy(name, link)
	return []*nl.RtAttr{
		expression("meta", number(unix.NFTA_META_KEY, unix.NFT_META_OIFNAME), number(unix.NFTA_META_DREG, unix.NFT_REG_1)),
		equals(name),
	}
}

func comingFrom(source netip.Addr) []*nl.RtAttr {
	return []*nl.RtAttr{
		expression("payload", number(unix.NFTA_PAYLOAD_BASE, unix.NFT_PAYLOAD_NETWORK_HEADER), number(unix.NFTA_PAYLOAD_OFFSET, sourceAddressOffset),
			number(unix.NFTA_PAYLOAD_LEN, 4), number(unix.NFTA_PAYLOAD_DREG, unix.NFT_REG_1)),
		equals(source.AsSlice()),
	}
}

// equals compares the first register with a value.
func equals(value []byte) *nl.RtAttr {
	return expression("cmp", number(unix.NFTA_CMP_SREG, unix.NFT_REG_1), number(unix.NFTA_CMP_OP, unix.NFT_CMP_EQ),
		nested(unix.NFTA_CMP_DATA, nl.NewRtAttr(unix.NFTA_DATA_VALUE, value)))
}

// forwardChain is a chain that sees forwarded IPv4 packets.
type forwardChain struct {
	// family is "ip" or "inet".
	family, table, name string
	// drops is set if its policy does.
	drops bool
}

func forwardChains() ([]forwardChain, error) {
	messages, err := nftRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETCHAIN, unix.NLM_F_DUMP, unix.AF_UNSPEC).Execute(unix.NETLINK_NETFILTER, 0)
	if err != nil && !errors.Is(err, nl.ErrDumpInterrupted) {
		return nil, err
	}
	var chains []forwardChain
	for _, message := range messages {
		family := map[byte]string{unix.NFPROTO_IPV4: "ip", unix.NFPROTO_INET: "inet"}[message[0]]
		chain := attributesOf(message[nl.SizeofNfgenmsg:])
		if family != "" && isNumber(attributesOf(chain[unix.NFTA_CHAIN_HOOK])[unix.NFTA_HOOK_HOOKNUM], unix.NF_INET_FORWARD) {
			chains = append(chains, forwardChain{
				family: family, table: unix.ByteSliceToString(chain[unix.NFTA_CHAIN_TABLE]), name: unix.ByteSliceToString(chain[unix.NFTA_CHAIN_NAME]),
				drops: isNumber(chain[unix.NFTA_CHAIN_POLICY], policyDrop),
			})
		}
	}
	return chains, nil
}

func nftRequest(kind, flags int, family uint8, attributes ...*nl.RtAttr) *nl.NetlinkRequest {
	request := nl.NewNetlinkRequest(kind, flags)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: family, Version: unix.NFNETLINK_V0, ResId: nl.Swap16(unix.NFNL_SUBSYS_NFTABLES)})
	for _, attribute := range attributes {
		request.AddData(attribute)
	}
	return request
}

func expression(name string, data ...*nl.RtAttr) *nl.RtAttr {
	return nested(unix.NFTA_LIST_ELEM, text(unix.NFTA_EXPR_NAME, name), nested(unix.NFTA_EXPR_DATA, data...))
}

func text(kind int, value string) *nl.RtAttr   { return nl.NewRtAttr(kind, nl.ZeroTerminated(value)) }
func number(kind int, value uint32) *nl.RtAttr { return nl.NewRtAttr(kind, nl.BEUint32Attr(value)) }
func isNumber(data []byte, value uint32) bool  { return slices.Equal(data, nl.BEUint32Attr(value)) }

func nested(kind int, children ...*nl.RtAttr) *nl.RtAttr {
	parent := nl.NewRtAttr(kind|unix.NLA_F_NESTED, nil)
	for _, child := range children {
		parent.AddChild(child)
	}
	return parent
}

func attributesOf(data []byte) map[uint16][]byte {
	attributes, _ := nl.ParseRouteAttr(data) // The kernel wrote them.
	values := map[uint16][]byte{}
	for _, a := range attributes {
		values[a.Attr.Type&^unix.NLA_F_NESTED] = a.Value
	}
	return values
}
