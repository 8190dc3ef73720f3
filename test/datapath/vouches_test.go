package datapath

import (
	"net/netip"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

func (b *box) vouch(length time.Duration, addresses ...netip.Addr) {
	b.t.Helper()
	var sources []netip.Prefix
	for _, a := range addresses {
		sources = append(sources, maps.SourceOf(a))
	}
	testbed.Check(b.t, b.Vouch(sources, b.now, length))
}

// The new clients are every 26th of a crowd that arrives at once, so only the vouch tells them from the bots.
func TestVouchedNewClientsGetThroughLookAlikes(t *testing.T) {
	const newClients, botsEach = 80, 25
	b := newBox(t)
	b.start("capacity: [{rate: 1000/s}]")
	steady := crowd(300)
	b.play(sized(20*time.Second, 5*time.Second), steady)

	random := seeded(1)
	var vouched, bots outcome
	rush := &stream{rate: 10_400, poisson: random}
	chosen := map[netip.Addr]bool{}
	for n := range newClients {
		chosen[nth(newcomers, n*(botsEach+1))] = true
		b.vouch(time.Hour, nth(newcomers, n*(botsEach+1)))
	}
	rush.packet = func(int) frame.Packet { return udp(nth(newcomers, random.IntN(newClients*(botsEach+1))), 53) }
	rush.then = func(p frame.Packet, v maps.Verdict) {
		if chosen[p.Source] {
			vouched.count(!v.Drop)
		} else {
			bots.count(!v.Drop)
		}
	}
	b.play(sized(10*time.Second, 2*time.Second), steady, rush)
	t.Logf("vouched %.1f%%, steady %.1f%%, look-alikes %.1f%%", vouched.percent(), steady.percent(), bots.percent())
	vouched.expectKept(t, "vouched new clients")
	steady.expectKept(t, "steady clients")
}

func TestVouchHoldsAtAnyRateAndServiceUntilItsEnd(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 100k/s}]")
	for _, source := range []netip.Addr{client4, client6} {
		b.offer(udp(source, 53), 5, time.Second)
		b.offer(udp(source, 53), 500, time.Millisecond)
		if rank := b.send(udp(source, 53)).Rank; rank == "known" {
			t.Fatalf("%s is known at 1000 times its usual rate", source)
		}
		b.vouch(time.Minute, source)
		b.expectRank(udp(source, 53), "known")
		b.apply("capacity: [{rate: 50k/s}]")
		b.expectRank(tcp(source, 443, frame.SYN), "known")
		b.wait(time.Minute)
		b.expectRank(udp(source, 123), "stranger")
	}
}

func TestVouchesOutlastTheSweepOfOthers(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 100k/s}]")
	b.vouch(time.Hour, client4, client6)
	var others []netip.Addr
	for n := range 5000 {
		others = append(others, nth(newcomers, n))
	}
	b.vouch(time.Minute, others...)
	b.expectRank(udp(others[4999], 53), "known")
	b.wait(time.Minute)
	b.vouch(time.Minute, others[0])
	for source, rank := range map[netip.Addr]string{client4: "known", client6: "known", others[0]: "known", others[1]: "stranger"} {
		b.expectRank(udp(source, 53), rank)
	}
}

func TestVouchPassesNoLimitBanOrDenyEntry(t *testing.T) {
	b := newBox(t)
	denied, banned := nth(clients, 1), nth(clients, 2)
	b.start("deny: [" + denied.String() + "]\ncapacity: [{rate: 1000/s}]\n" + limited("{rate: 10/day}"))
	b.vouch(time.Hour, client4, denied, banned)
	testbed.Check(t, b.Ban([]netip.Prefix{maps.SourceOf(banned)}, b.now, time.Hour))
	b.expectPassed(udp(client4, 53), 50, 10)
	b.expectPassed(udp(denied, 53), 1, 0)
	b.expectPassed(udp(banned, 53), 1, 0)
}

// A hold on requests puts last the sources that keep asking, as a user who is logged in does.
func TestVouchedUserWhoKeepsAskingGoesFirstUnderAHoldOnRequests(t *testing.T) {
	b := newBox(t)
	b.start("capacity: auto")
	b.vouch(time.Hour, client4)
	b.expect(tcp(client4, 80, frame.SYN), maps.Within)
	hold := maps.Hold{Protocol: policy.TCP, Port: 80, SYN: true, Requests: true, Rate: 50, Wary: true}
	testbed.Check(t, b.SetHolds([]maps.Hold{hold}, b.now, time.Hour))
	user := repeating(3, tcp(client4, 80, frame.ACK|frame.PSH))
	b.play(time.Minute, user)
	b.play(10*time.Second, user, spoofed(200, tcp(client4, 80, frame.SYN)))
	user.expectKept(t, "the vouched user")
}
