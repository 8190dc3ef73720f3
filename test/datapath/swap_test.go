package datapath

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/policy"
)

// The two policies differ only in the order of their rules. Each passes the
// probe, but with the lists of one and the rules of the other it is dropped.
func TestNoPacketSeesAMixOfTwoPolicies(t *testing.T) {
	const (
		open   = "- {name: open, from: [198.51.100.7], protocol: udp}\n"
		closed = "- {name: closed, from: [198.51.100.8], protocol: tcp, action: drop}\n"
		steady = "- {name: steady, from: [198.51.100.9], limits: [{rate: 1/day, burst: 100}]}\n"
		rest   = "- {name: rest, action: drop}\n"
	)
	policies := []*policy.Policy{testbed.Policy(t, "rules:\n"+open+closed+steady+rest), testbed.Policy(t, "rules:\n"+steady+open+closed+rest)}
	host := newLive(t, "")
	host.apply(policies[1])

	ctx, stop := context.WithCancel(t.Context())
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer stop()
	traffic.Go(func() {
		probe, limited := udp(client4, 53).Bytes(), udp(address("198.51.100.9"), 53).Bytes()
		for ctx.Err() == nil {
			for range 20 { // singly, since a repeated run holds up each swap
				host.repeat(probe, 1)
			}
			host.repeat(limited, 1)
			time.Sleep(50 * time.Microsecond)
		}
		host.repeat(limited, 200)
	})
	swaps := sized(300, 20)
	for i := range swaps {
		host.apply(policies[i%2])
	}
	stop()
	traffic.Wait()

	passed := map[string]uint64{}
	for _, rule := range host.counters().Rules {
		if passed[rule.Name] = rule.Passed.Packets; rule.Name != "steady" && rule.Dropped.Packets != 0 {
			t.Errorf("rule %s dropped %d packets, which neither policy does", rule.Name, rule.Dropped.Packets)
		}
	}
	if passed["steady"] != 100 || passed["open"] < uint64(swaps) {
		t.Errorf("passed %v, want the steady rule's one burst of 100, and probes throughout", passed)
	}
}
