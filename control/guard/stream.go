package guard

import (
	"time"

	"github.com/xdplimit/xdplimit/policy"
)

// stream is a kind of packet that a protected peer needs. What is not known of those
// packets, such as their TTL, is left open, so that a rule on it may match.
type stream struct {
	Protected
	packets *policy.Matcher
	isLogin bool // the first packet of the next SSH connection from the same address
}

// gatewayTypes are the ICMP messages that a host needs from its gateway: errors, and neighbour discovery.
var gatewayTypes = map[int][]int{
	policy.ICMP: {3, 11},
	policy.ICMPv6: {
		policy.ICMPv6Types + 1, policy.ICMPv6Types + 2, policy.ICMPv6Types + 3,
		policy.ICMPv6Types + 134, policy.ICMPv6Types + 135, policy.ICMPv6Types + 136,
	},
}

func (l Protected) streams() []stream {
	const tcpHeader, mostOptions, longest = 20, 40, 65535
	ipHeader, icmp := uint16(40), policy.ICMPv6
	if l.Peer.Addr().Is4() {
		ipHeader, icmp = 20, policy.ICMP
	}
	if l.Kind == Gateway {
		messages := policy.Conditions{Protocols: []int{icmp}, ICMPTypes: gatewayTypes[icmp], Fragment: new(false)}
		return []stream{{Protected: l, packets: messages.Matcher()}}
	}
	shortest := ipHeader + tcpHeader
	open := policy.Conditions{
		SourcePorts: []policy.PortRange{policy.Only(l.Peer.Port())}, Ports: []policy.PortRange{policy.Only(l.Local.Port())},
		TCPFlags: []int{policy.FlagACK, policy.FlagACK | policy.FlagPSH},
		Length:   []policy.PortRange{{First: shortest, Last: longest}}, Fragment: new(false),
		TTL: []policy.PortRange{{First: 1, Last: 255}},
	}
	streams := []stream{{Protected: l, packets: open.Matcher()}}
	if l.Kind == SSH {
		login := open
		login.TCPFlags, login.Length = []int{policy.FlagSYN}, []policy.PortRange{{First: shortest, Last: shortest + mostOptions}}
		streams = append(streams, stream{Protected: l, packets: login.Matcher(), isLogin: true})
	}
	return streams
}

func (t stream) purpose() string {
	if t.isLogin {
		return "log in once a minute"
	}
	return "type through"
}

// tooSlow returns the rate of a limit that starves the stream, or nil. One per domain counts only UDP.
func (t stream) tooSlow(limits []policy.Limit) *policy.Rate {
	least, within := map[policy.Unit]uint64{policy.Packets: typingPackets, policy.Bytes: typingBytes}, time.Second
	if t.isLogin {
		least, within = map[policy.Unit]uint64{policy.Packets: loginPackets, policy.Bytes: loginBytes}, time.Minute
	}
	for _, limit := range limits {
		if limit.Per != policy.PerDomain && limit.Rate.In(within) < least[limit.Rate.Unit] {
			return &limit.Rate
		}
	}
	return nil
}
