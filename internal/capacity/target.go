package capacity

import (
	"cmp"
	"net/netip"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// kind is a kind of queue, and of the packets that fill it.
type kind int

const (
	datagrams   kind = iota // a UDP socket's receive buffer
	connections             // a listener's accept queue
	requests                // the accepted connections that await an answer
	packets                 // the work of the host's CPUs
	transfers               // the part of that work which never counts as growth
)

// target is a kind of packets for one address and port, as they are on the wire.
type target struct {
	kind kind
	to   netip.AddrPort
}

var host, hostTransfers = target{kind: packets}, target{kind: transfers}

func (t target) service() sockets.Service {
	switch t.kind {
	case packets:
		return sockets.Service{}
	case datagrams:
		return sockets.Service{Protocol: policy.UDP, Port: t.to.Port()}
	}
	return sockets.Service{Protocol: policy.TCP, Port: t.to.Port()}
}

func (t target) compare(other target) int {
	return cmp.Or(t.to.Compare(other.to), cmp.Compare(t.kind, other.kind))
}

// reachesHolds is false for what a rule has dropped, and for what always passes, such as replies.
func reachesHolds(s *control.Sample) bool {
	return s.Reason == maps.Within || s.Reason == maps.Capacity || s.Reason.IsAnswer() || s.Observed
}

// isTransfer is true for the packets of uploads and downloads. Those can keep a CPU busy
// on a calm day, and their senders slow down by themselves.
func isTransfer(s *control.Sample) bool {
	const large = 1000
	return s.Rank == maps.Established || s.Length >= large
}

// attempts remembers recent SYNs. Clients repeat theirs while a listener is slow, which is no growth.
type attempts [4096]netip.AddrPort

func (a *attempts) isNew(s *control.Sample) bool {
	from, bytes := netip.AddrPortFrom(s.Source, s.SourcePort), s.Source.As16()
	last := &a[(int(s.SourcePort)+int(bytes[15])*61+int(bytes[14])*3721)%len(a)]
	isNew := *last != from
	*last = from
	return isNew
}

// eachTarget visits the targets that a packet counts toward.
func (a *attempts) eachTarget(s *control.Sample, visit func(target)) {
	if !reachesHolds(s) {
		return
	}
	if isTransfer(s) {
		visit(hostTransfers)
	} else {
		visit(host)
	}
	if s.Port == 0 || !s.Destination.IsGlobalUnicast() {
		return
	}
	switch to := netip.AddrPortFrom(s.Destination, s.Port); {
	case s.Protocol == policy.UDP:
		visit(target{datagrams, to})
	case s.IsAttempt():
		if visit(target{requests, to}); a.isNew(s) {
			visit(target{connections, to})
		}
	case s.Protocol == policy.TCP && s.TCPFlags&policy.FlagPSH != 0:
		visit(target{requests, to})
	}
}

// cover returns the longest prefix that has both, which is invalid if their families differ.
func cover(prefix netip.Prefix, address netip.Addr) netip.Prefix {
	for prefix.IsValid() && !prefix.Contains(address) {
		prefix = netip.PrefixFrom(prefix.Addr(), prefix.Bits()-1).Masked()
	}
	return prefix
}
