package datapath

import (
	"testing"

	"github.com/xdplimit/xdplimit/internal/frame"
)

// firewall stands before one client's handshake, and checks its numbers as pf and Open vSwitch's
// userspace conntrack do. The first SYN-ACK fixes the server's sequence number, whoever sent it.
type firewall struct {
	tracking, answered, closed bool
	client, server             uint32 // the highest number seen from each
}

const (
	clientWindow = 64240
	ackLeeway    = 0xffff + 1500
)

func isWithin(a, b uint32, distance int64) bool {
	difference := int64(int32(a - b))
	return -distance <= difference && difference <= distance
}

// letsOut is for the client's SYNs and resets. A SYN starts afresh only once a reset has closed the state.
func (w *firewall) letsOut(p frame.Packet) bool {
	switch {
	case p.Flags == frame.SYN && (!w.tracking || w.closed):
		*w = firewall{tracking: true, client: p.Seq}
	case p.Flags == frame.SYN:
		w.client = p.Seq + 1
	case isWithin(p.Seq, w.client, 1) || !w.answered || w.closed:
		w.closed = true
	default:
		return false
	}
	return true
}

// letsIn is for a SYN-ACK.
func (w *firewall) letsIn(seq, ack uint32) bool {
	if !w.answered {
		w.answered, w.server = true, seq
	}
	return isWithin(seq, w.server, clientWindow) && isWithin(ack, w.client, ackLeeway)
}

func TestModelOfAFirewallIsClearedOnlyByAResetWithTheClientsNumber(t *testing.T) {
	syn := with(tcp(client4, 443, frame.SYN), func(p *frame.Packet) { p.Seq = 5000 })
	for acknowledged, want := range map[uint32]bool{5000: true, 4000: false} {
		var w firewall
		if !w.letsOut(syn) || !w.letsIn(1<<20, acknowledged) || w.letsOut(resetFor(syn, acknowledged)) != want ||
			!w.letsOut(syn) || w.letsIn(1<<30, syn.Seq+1) != want {
			t.Errorf("after an answer that acknowledges %d, the real one gets in: want %t", acknowledged, want)
		}
	}
}
