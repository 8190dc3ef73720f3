package datapath

import (
	"fmt"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

func TestWhatWasSpentStaysSpentUpToTheNewBurst(t *testing.T) {
	b := newBox(t)
	cases := []struct {
		from, to     string
		spent, left  int
		wait         time.Duration
		thenRefilled int
	}{
		{"rate: 1/day, burst: 100", "rate: 100M/s, burst: 100", 60, 40, 500, 50},
		{"rate: 100M/s, burst: 100", "rate: 1/day, burst: 100", 60, 40, 3 * day, 3},
		{"rate: 1/s, burst: 1099511627776", "rate: 1/s, burst: 10", 600, 0, 4 * time.Second, 4},
		{"rate: 100/s", "rate: 200/s", 60, 140, time.Second / 10, 20},
		{"rate: 200/s", "rate: 100/s", 60, 40, time.Second / 10, 10},
		{"rate: 1000/s", "rate: 10/s", 600, 0, time.Second / 2, 5},
		{"rate: 100M/s", "rate: 10/min", 600, 0, 30 * time.Second, 5},
		{"rate: 1/s, burst: 1000", "rate: 1/s, burst: 10", 600, 0, time.Hour, 10},
		{"rate: 1000B/s, burst: 100000B", "rate: 400Gbit/s, burst: 100000B", 60, 40, 200, 10},
		{"rate: 400Gbit/s", "rate: 10000B/s", 600, 0, time.Second / 2, 5},
	}
	for _, c := range cases[:sized(len(cases), 3)] {
		b.subtest(c.from+" to "+c.to, func(*testing.T) {
			packet := ofLength(udp(client4, 53), 1000)
			b.start(limited("{" + c.from + "}"))
			b.wait(time.Hour)
			b.expectPassed(packet, c.spent, c.spent)
			b.apply(limited("{" + c.to + "}"))
			if c.left > 0 { // else the source stays quiet, so that no packet of its own mends its bucket
				b.expectPassed(packet, 300, c.left)
			}
			b.wait(c.wait)
			b.expectPassed(packet, 300, c.thenRefilled)
		})
	}
}

func TestSpendingSurvivesAHugeBurstAndBack(t *testing.T) {
	b := newBox(t)
	packet := udp(client6, 53)
	b.start(limited("{rate: 1/min, burst: 100}"))
	b.expectPassed(packet, 30, 30)
	b.apply(limited("{rate: 1/min, burst: 1099511627776}"))
	b.expectPassed(packet, 30, 30)
	b.apply(limited("{rate: 1/min, burst: 100}"))
	b.expectPassed(packet, 100, 40)
}

func TestLimitKeepsItsStateWhereverItsRuleMoves(t *testing.T) {
	b := newBox(t)
	const other = "{name: other, ports: [80], limits: [{rate: 5/s}]}"
	for _, algorithm := range []string{"token-bucket", "fixed-window", "sliding-window", "leaky-bucket, queue: 9"} {
		limit := "{rate: 10/s, sources: 100, algorithm: " + algorithm + "}"
		b.start(fmt.Sprintf("rules: [{name: dns, ports: [53], limits: [%s]}, %s]", limit, other))
		b.expectPassed(udp(client4, 53), 6, 6)
		b.apply(fmt.Sprintf("capacity: [{rate: 1M/s}]\nrules: [%s, {name: dns, ports: [53, 54], limits: [{rate: 1MB/s}, %s]}]", other, limit))
		b.expectPassed(udp(client4, 53), 10, 4)
	}
}

// Whatever a limit was before, a source gets no more than the new one allows at
// once, and all of it after one period.
func TestOldStateIsNeverMisread(t *testing.T) {
	b := newBox(t)
	limits := []struct {
		text string
		most int
	}{
		{"rate: 50/s", 50},
		{"rate: 20/s, algorithm: sliding-window, slices: 60", 20},
		{"rate: 70/s, algorithm: fixed-window", 70},
		{"rate: 30/s, algorithm: leaky-bucket", 31},
		{"rate: 9/s, algorithm: fixed-window", 9},
		{"rate: 300/s, algorithm: sliding-window, slices: 2", 300},
		{"rate: 4000B/s", 40},
	}
	b.start("")
	packet := ofLength(udp(client4, 53), 100)
	for stride := range sized(len(limits)-1, 1) { // every limit follows every other
		for i := range limits {
			limit := limits[i*(stride+1)%len(limits)]
			b.apply(limited("{sources: 100, " + limit.text + "}"))
			if got := b.offer(packet, 400, 0); got > limit.most {
				t.Errorf("%d passed just after changing to %s", got, limit.text)
			}
			b.wait(1100 * time.Millisecond)
			b.expectPassed(packet, 400, limit.most)
		}
	}
}

func (b *box) applyUnconfirmed(setting maps.Setting, within time.Duration) {
	b.t.Helper()
	testbed.Check(b.t, b.Commit(setting, b.now, within))
}

func TestUnconfirmedChangeIsRolledBackByTheProgram(t *testing.T) {
	b := newBox(t)
	b.start("deny: [203.0.113.1]")
	b.applyUnconfirmed(maps.Setting{Policy: testbed.Policy(t, "deny: [198.51.100.7]")}, time.Minute)
	b.wait(30 * time.Second)
	// A second change still falls back to what was last confirmed.
	b.applyUnconfirmed(maps.Setting{Policy: testbed.Policy(t, "deny: [198.51.100.0/24]"), Shed: "normal"}, time.Minute)
	b.wait(time.Minute - 1)
	b.expect(udp(client4, 53), maps.Deny)
	b.expect(udp(address("203.0.113.1"), 53), maps.Shed)
	b.wait(1)
	b.expect(udp(client4, 53), maps.Within)
	b.expect(udp(address("203.0.113.1"), 53), maps.Deny)
}

func TestFallbackKeepsWhatWasSpent(t *testing.T) {
	b := newBox(t)
	packet := udp(client4, 53)
	for _, trial := range []string{"{rate: 1000/s, burst: 100}", "{rate: 1/day, burst: 100}"} {
		b.start(limited("{rate: 10/s, burst: 100}"))
		b.applyUnconfirmed(maps.Setting{Policy: testbed.Policy(t, limited(trial))}, time.Minute)
		b.wait(time.Minute - 1)
		b.expectPassed(packet, 70, 70)
		b.wait(1)
		b.expectPassed(packet, 70, 30)
		b.wait(time.Second)
		b.expectPassed(packet, 70, 10)
		b.apply(limited("{rate: 20/s, burst: 110}"))
		b.expectPassed(packet, 70, 10)
	}
}

func TestFallbackToASmallerBurstDoesNotShutASourceOut(t *testing.T) {
	b := newBox(t)
	packet := udp(client4, 53)
	b.start(limited("{rate: 1/s, burst: 10}"))
	b.applyUnconfirmed(maps.Setting{Policy: testbed.Policy(t, limited("{rate: 1/s, burst: 1000}"))}, time.Second)
	b.expectPassed(packet, 1000, 1000)
	b.wait(time.Second)
	b.expectPassed(packet, 10, 0)
	b.wait(5 * time.Second)
	b.expectPassed(packet, 10, 5)
}
