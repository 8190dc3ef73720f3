package datapath

import (
	"fmt"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

func TestKnownClientsKeepTheirPacketsFromAFloodsFirstMoment(t *testing.T) {
	b := newBox(t)
	capacity := sized(400, 50)
	policies := []string{
		fmt.Sprintf("capacity: [{rate: %d/s}]\n%s", capacity, limited("{rate: 100/s}")),
		limited(fmt.Sprintf("{per: rule, rate: %d/s}", capacity)),
		fmt.Sprintf("capacity: [{rate: %d/s, burst: %d}]", capacity, capacity/8),
	}
	for _, text := range policies[:sized(len(policies), 1)] {
		b.start(text)
		known := from(10, capacity/2, 53)
		b.play(2*time.Second, known)
		passed := b.play(3*time.Second, spoofed(100*capacity, udp(client4, 53)), known)
		known.expectKept(t, "under "+text+", known clients")
		expectHeld(t, passed, capacity, capacity, 3*time.Second)
	}
}

func TestKnownClientsKeepTheirPacketsUnderAByteCapacity(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 100000B/s}]")
	known := &stream{rate: 33, packet: func(n int) frame.Packet { return ofLength(udp(nth(clients, n%3), 53), 1500) }}
	b.play(2*time.Second, known)
	b.play(2*time.Second, spoofed(sized(50_000, 4000), ofLength(udp(client4, 53), 200)), known)
	known.expectKept(t, "known clients")
}

func TestClientsReturnWhenTheFloodCameFirst(t *testing.T) {
	b := newBox(t)
	capacity := sized(1000, 100)
	b.start(fmt.Sprintf("capacity: [{rate: %d/s}]", capacity))
	flood, returning := spoofed(20*capacity, udp(client4, 53)), from(capacity/100, capacity/2, 53) // 50 a second each
	passed := b.play(9*time.Second, flood, returning)
	passed += b.play(time.Second, flood, returning)
	returning.expectKept(t, "in the tenth second, clients")
	expectHeld(t, passed, capacity, capacity, 10*time.Second)
}

const priorities = `
capacity: [{rate: 200/s}]
rules:
  - {name: high, ports: [1], priority: high}
  - {name: low, ports: [3], priority: low}
  - {name: ssh, protocol: tcp, ports: [22], priority: low}`

func TestLowPriorityGetsOnlyWhatIsLeft(t *testing.T) {
	b := newBox(t)
	for _, c := range []struct{ high, normal, left int }{{80, 70, 50}, {150, 400, 0}} {
		b.start(priorities)
		// Priority goes before rank: the low sources are known, and the others never seen before.
		high, normal, low := spoofed(c.high, udp(client4, 1)), spoofed(c.normal, udp(client4, 2)), from(5, 20, 3)
		b.play(2*time.Second, low)
		low.rate = 500
		b.play(time.Second, low, normal, high)
		high.expectKept(t, "at the onset, high priority")
		b.play(5*time.Second, low, normal, high)
		high.expectKept(t, "high priority")
		expectNear(t, "normal priority passed", normal.passed, float64(5*min(c.normal, 200-c.high)), 0.02)
		expectNear(t, "low priority passed", low.passed, float64(5*c.left), 0.02)
	}
}

func TestAdminPortsGoAheadOfEverything(t *testing.T) {
	b := newBox(t)
	b.start(priorities)
	login, high := spoofed(50, tcp(client4, 22, frame.SYN)), from(5, 20, 1)
	b.play(2*time.Second, high)
	high.rate = 2000
	b.play(2*time.Second, high, login)
	login.expectKept(t, "logins")
}

func TestFloodAtAnAdminPortGetsOnlyItsBudget(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 2000/s}]")
	known, flood := from(10, 900, 53), spoofed(sized(20_000, 4000), tcp(client4, 22, frame.SYN))
	b.play(3*time.Second, known)
	passed := b.play(2*time.Second, flood, known)
	known.expectKept(t, "known clients")
	expectHeld(t, passed, 2000, 2000, 2*time.Second)
}

func TestShedSparesAdminPortsAndHigherPriorities(t *testing.T) {
	b := newBox(t)
	b.start(priorities)
	for shed, want := range map[policy.Priority][3]maps.Reason{
		policy.Low:    {maps.Within, maps.Within, maps.Shed},
		policy.Normal: {maps.Within, maps.Shed, maps.Shed},
		"":            {maps.Within, maps.Within, maps.Within},
	} {
		testbed.Check(t, b.Commit(maps.Setting{Policy: testbed.Policy(t, priorities), Shed: shed}, b.now, 0))
		for i, reason := range want {
			b.expect(udp(client4, uint16(i+1)), reason)
		}
		b.expect(tcp(client6, 22, frame.SYN), maps.Within)
		b.expect(udp(client6, 22), want[1])
	}
}

func (b *box) expectRank(p frame.Packet, want string) {
	b.t.Helper()
	if got := b.send(p).Rank; got != want {
		b.t.Errorf("%s ranks as %s, want %s", p.Source, got, want)
	}
}

func TestSourceIsKnownAfterTwoPacketsASecondApart(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 100/s}]")
	for i, c := range []struct {
		apart time.Duration
		rank  string
	}{{0, "returning"}, {990 * time.Millisecond, "returning"}, {time.Second, "known"}, {5 * time.Minute, "known"}} {
		packet := udp(nth(clients, i), 53)
		b.expectRank(packet, "stranger")
		b.wait(c.apart)
		b.offer(packet, 1, 2*time.Second)
		b.expectRank(packet, c.rank)
	}
}

func TestOverloadMakesSourcesReturningButNeverKnown(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 100/s}]\nrules: [{name: high, ports: [1], priority: high}]")
	flood := spoofed(300, udp(client4, 53))
	for _, rank := range []string{"stranger", "returning", "returning", "returning", "returning"} {
		b.play(time.Second, flood)
		b.expectRank(udp(client6, 1), rank)
	}
	b.wait(time.Second) // the overload ends
	b.offer(udp(client6, 1), 3, time.Second)
	b.expectRank(udp(client6, 1), "known")
}

func TestKnownFeedsOutlastTenMinutesAndAnyNumberOfOthers(t *testing.T) {
	b := newBox(t)
	sources := sized(5000, 300)
	b.start(fmt.Sprintf("capacity: [{rate: 1M/s, sources: %d}]", sources))
	everyone := &stream{rate: sources, packet: func(n int) frame.Packet { return udp(nth(clients, n%sources), 53) }}
	b.play(time.Second, everyone)
	b.wait(time.Second)
	everyone.packet = func(n int) frame.Packet { return udp(nth(clients, sources-1-n%sources), 53) }
	b.play(time.Second, everyone)
	for range 2 { // a packet renews the ten minutes
		b.play(20*time.Second, spoofed(sources/2, udp(client4, 53)))
		b.wait(10*time.Minute - 21*time.Second)
		known := 0
		for i := range sources {
			if b.send(udp(nth(clients, i), 53)).Rank == "known" {
				known++
			}
		}
		// About 0.1% find their set full, and each of those pushes out another.
		expectNear(t, "sources still known", known, float64(sources), 0.004)
	}
}

func TestKnownClientGetsThroughTenTablesOfSources(t *testing.T) {
	b := newBox(t)
	sources := sized(5000, 500)
	capacity := sources / 10
	b.start(fmt.Sprintf("capacity: [{rate: %d/s}]\n%s", capacity, limited(fmt.Sprintf("{rate: 20/s, sources: %d}", sources))))
	known := from(1, 10, 53)
	b.play(2*time.Second, known)
	passed := b.play(5*time.Second, spoofed(2*sources, udp(client4, 53)), known)
	known.expectKept(t, "the known client")
	expectHeld(t, passed, capacity, capacity, 5*time.Second)
}

func TestKnownClientKeepsItsPlaceInItsSubnet(t *testing.T) {
	b := newBox(t)
	b.start(limited("{per: subnet, rate: 100/s}"))
	known := &stream{rate: 50, packet: func(int) frame.Packet { return udp(ipv6(0x3fff<<48, 1), 53) }}
	neighbours := &stream{rate: 3000, packet: func(n int) frame.Packet { return udp(ipv6(0x3fff<<48|uint64(n+1), 1), 53) }}
	b.play(2*time.Second, known)
	passed := b.play(2*time.Second, neighbours, known)
	known.expectKept(t, "the known client")
	expectHeld(t, passed, 100, 100, 2*time.Second)
}

func TestStrangersAloneGetTheWholeRate(t *testing.T) {
	b := newBox(t)
	for _, burst := range []int{2, 5, 100} {
		b.start(fmt.Sprintf("capacity: [{rate: 100/s, burst: %d}]", burst))
		expectHeld(t, b.play(3*time.Second, spoofed(730, udp(client4, 53))), 100, burst, 3*time.Second)
	}
}

func TestLimitOnSYNsLeavesTheOpenConnectionAlone(t *testing.T) {
	b := newBox(t)
	b.start("rules: [{name: syn, syn: true, limits: [{rate: 5/s}], ban: {after: 10, within: 1s, for: 1m}}]")
	b.expectPassed(tcp(client4, 443, frame.SYN), 100, 5)
	b.expectPassed(tcp(client4, 443, frame.ACK), 100, 100)
	b.expectPassed(tcp(client4, 443, frame.SYN|frame.ACK), 100, 100)
}

func TestSubnetIsOverloadedForASecondAfterARefusal(t *testing.T) {
	b := newBox(t)
	neighbour := udp(address("198.51.100.8"), 53)
	for _, c := range []struct {
		limit   string
		packets int // from a neighbour, so long before each of the client's
		before  time.Duration
		rank    string
	}{
		{"rate: 1000/s, burst: 20", 30, 900 * time.Millisecond, "returning"}, // though full again
		{"rate: 1000/s, burst: 20", 30, 1100 * time.Millisecond, "known"},
		{"rate: 100/s", 45, 0, "known"}, // deep in debt, but never refusing
	} {
		b.start(limited("{per: subnet, " + c.limit + "}"))
		for range 2 {
			b.offer(neighbour, c.packets, 0)
			b.wait(c.before)
			b.expect(udp(client4, 53), maps.Within)
			b.wait(time.Second)
		}
		b.wait(2 * time.Second)
		b.expectRank(udp(client4, 53), c.rank)
	}
}

// The rate is so low that the flood fills the table long before it reaches capacity.
func TestKnownClientsGetThroughAFullTable(t *testing.T) {
	b := newBox(t)
	for _, algorithm := range []string{"token-bucket", "fixed-window", "sliding-window"} {
		b.start("capacity: [{rate: 100k/s}]\n" + limited("{rate: 30/min, sources: 20, algorithm: "+algorithm+"}"))
		known := from(5, 1, 53)
		b.play(10*time.Second, known)
		flood, before := spoofed(sized(1000, 300), udp(client4, 53)), b.counters().SharedBuckets
		b.play(30*time.Second, flood, known)
		known.expectKept(t, algorithm+": known clients")
		if met := int(b.counters().SharedBuckets - before); met*2 < flood.sent {
			t.Errorf("%s: only %d of %d forged packets met a full table", algorithm, met, flood.sent)
		}
	}
}

// Raising sources is what status advises in the midst of a flood.
func TestKnownFeedsOutlastAChangeOfSources(t *testing.T) {
	b := newBox(t)
	const count = 200
	sizedFor := func(sources int) string { return fmt.Sprintf("capacity: [{rate: 1M/s, sources: %d}]", sources) }
	b.start(sizedFor(1000))
	b.play(2*time.Second, from(count, count, 53))
	for group, sources := range []int{30_000, 29_999, 700} {
		b.apply(sizedFor(sources))
		b.wait(time.Second)
		for n := range count {
			b.wait(time.Second / count)
			b.expectRank(from(count, count, 53).packet(n), "known")
			if other := udp(nth(flooders, group*count+n), 53); b.send(other).Rank == "known" {
				t.Errorf("%s is known at its first packet", other.Source)
			}
		}
	}
}

func TestSourceStaysKnownThroughALongConnection(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 100/s}]")
	login := tcp(client4, 443, frame.SYN)
	b.expect(login, maps.Within)
	b.offer(tcp(client4, 443, frame.ACK), 3000, 900*time.Millisecond)
	login.SourcePort++
	b.expectRank(login, maps.Known)
}
