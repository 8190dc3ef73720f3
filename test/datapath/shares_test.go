package datapath

import (
	"net/netip"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

func TestSourceShareLapsesToTheWholeLimit(t *testing.T) {
	b := newBox(t)
	b.start("rules: [{name: lapsing, limits: [{rate: 100/s, fleet: true}]}]")
	id := policy.LimitID{Rule: "lapsing", Per: policy.PerSource, Unit: policy.Packets}
	for _, source := range []netip.Addr{client4, client6} {
		share := control.Share{Limit: id, Source: maps.SourceOf(source), Fraction: 0.25, For: 5 * time.Second, Then: 1}
		testbed.Check(t, b.SetShares([]control.Share{share}, b.now))
	}
	for _, want := range []int{25, 25, 100} {
		b.expectPassed(udp(client4, 53), 200, want)
		b.expectPassed(udp(client6, 53), 200, want)
		b.expectPassed(udp(client4.Next(), 53), 200, 100)
		b.wait(2500 * time.Millisecond)
	}
}

func TestShareDividesTheRateAndFallsBack(t *testing.T) {
	b := newBox(t)
	for _, c := range []struct {
		rule, limit string
		unit        policy.Unit
		apart       time.Duration // packets, at the whole rate
		fraction    float64
	}{
		{"a", "rate: 1k/s, burst: 20", policy.Packets, time.Millisecond, 0.7},
		{"b", "rate: 100M/s, burst: 20", policy.Packets, 10, 0.7},
		{"c", "rate: 1MB/s, burst: 20000B", policy.Bytes, time.Millisecond, 0.3},
		{"d", "rate: 24/day, burst: 20", policy.Packets, time.Hour, 0.3},
	} {
		b.subtest(c.limit, func(t *testing.T) {
			b.start("rules: [{name: " + c.rule + ", limits: [{per: rule, fleet: true, " + c.limit + "}]}]")
			const count = 1000
			id := policy.LimitID{Rule: c.rule, Per: policy.PerRule, Unit: c.unit}
			testbed.Check(t, b.SetShares([]control.Share{{Limit: id, Fraction: c.fraction, For: count * c.apart, Then: 0.5}}, b.now))
			for _, fraction := range []float64{c.fraction, 0.5} {
				passed := 0
				for i := range count {
					passed += b.offer(ofLength(udp(nth(flooders, i), 53), 1000), 1, c.apart)
				}
				expectNear(t, "passed", passed, count*fraction, 0.025) // the burst is 2% of it
			}
		})
	}
}

func TestShareDividesAWindowAndGrowsAtOnce(t *testing.T) {
	b := newBox(t)
	for _, algorithm := range []string{"fixed-window", "sliding-window"} {
		for _, per := range []policy.Per{policy.PerRule, policy.PerSource} {
			name := algorithm + "-" + string(per)
			b.start("rules: [{name: " + name + ", limits: [{rate: 100/day, fleet: true, per: " + string(per) + ", algorithm: " + algorithm + "}]}]")
			share := control.Share{Limit: policy.LimitID{Rule: name, Per: per, Unit: policy.Packets}, For: time.Second, Then: 1}
			if per == policy.PerSource {
				share.Source = maps.SourceOf(client4)
			}
			for _, step := range []struct {
				fraction float64
				more     int
			}{{0.3, 30}, {0.1, 0}, {0.7, 40}} {
				share.Fraction = step.fraction
				testbed.Check(t, b.SetShares([]control.Share{share}, b.now))
				b.expectPassed(udp(client4, 53), 200, step.more)
			}
			b.wait(2 * time.Second)
			b.expectPassed(udp(client4, 53), 200, 30)
		}
	}
}

func TestShareSlowsALeakyBucketAndShortensItsQueue(t *testing.T) {
	b := newBox(t)
	b.start("rules: [{name: paced, limits: [{per: rule, rate: 100/s, algorithm: leaky-bucket, fleet: true}]}]")
	id := policy.LimitID{Rule: "paced", Per: policy.PerRule, Unit: policy.Packets}
	testbed.Check(t, b.SetShares([]control.Share{{Limit: id, Fraction: 0.25, For: time.Minute, Then: 1}}, b.now))
	for i := range 26 {
		if v, want := b.send(udp(client4, 53)), time.Duration(i)*40*time.Millisecond; v.Drop || (v.Delay-want).Abs() > time.Millisecond {
			t.Fatalf("packet %d: %+v, want a delay of %s", i, v, want)
		}
	}
	b.expectPassed(udp(client4, 53), 10, 0)
}
