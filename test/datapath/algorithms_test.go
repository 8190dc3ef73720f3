package datapath

import (
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/maps"
)

func TestWindowsAcrossAMinutesEdge(t *testing.T) {
	b := newBox(t)
	cases := []struct {
		limit       string
		count       int
		gap         time.Duration // from 0:59 to the second volley
		wantInTotal int
	}{
		{"rate: 100/min, algorithm: fixed-window", 100, time.Second, 200},
		{"rate: 100/min, algorithm: sliding-window, slices: 6", 100, time.Second, 100},
		{"rate: 10000/min, algorithm: fixed-window", 9999, 2 * time.Second, 19998},
		{"rate: 10000/min, algorithm: sliding-window, slices: 60", 9999, 2 * time.Second, 10000},
	}
	for _, c := range cases[:sized(len(cases), 2)] {
		b.start(limited("{" + c.limit + "}"))
		b.wait(59 * time.Second)
		got := b.offer(udp(client4, 53), c.count, 0)
		b.wait(c.gap)
		if got += b.offer(udp(client4, 53), c.count, 0); got != c.wantInTotal {
			t.Errorf("%s passed %d, want %d", c.limit, got, c.wantInTotal)
		}
	}
}

func TestSlidingWindowFreesEachSliceOnTime(t *testing.T) {
	b := newBox(t)
	packet := udp(client6, 53)
	b.start(limited("{rate: 100/min, algorithm: sliding-window, slices: 6, sources: 100}"))
	b.wait(19 * time.Second)
	b.expectPassed(packet, 30, 30)
	b.wait(time.Second)
	b.expectPassed(packet, 100, 70)
	b.wait(50*time.Second - 1)
	b.expectPassed(packet, 100, 0)
	b.wait(1)
	b.expectPassed(packet, 100, 30)
	b.wait(10 * time.Second)
	b.expectPassed(packet, 100, 70)
	b.wait(5 * week)
	b.expectPassed(packet, 200, 100)
}

func TestWindowsAreExactAtTheExtremes(t *testing.T) {
	b := newBox(t)
	for _, algorithm := range []string{"fixed-window", "sliding-window, slices: 60"} {
		b.start(limited("{rate: 1/day, sources: 100, algorithm: " + algorithm + "}"))
		expectNear(t, algorithm+" in 100 days", b.offer(udp(client4, 53), 400, 6*time.Hour), 100, exactness)

		b.start(limited("{rate: 3000MB/60ms, sources: 100, algorithm: " + algorithm + "}")) // 400Gbit/s
		expectNear(t, algorithm+" in 120 ms", b.offer(ofLength(udp(client4, 53), 1e6), 8000, 15*time.Microsecond), 6000, exactness)
	}
}

func TestLeakyBucketSpacesPacketsEvenly(t *testing.T) {
	b := newBox(t)
	for _, c := range []struct {
		limit    string
		admitted int // the one that leaves at once, and those that wait
		apart    time.Duration
	}{
		{"rate: 50/s", 51, 20 * time.Millisecond},
		{"rate: 50/s, queue: 0", 1, 20 * time.Millisecond},
		{"rate: 30/min, queue: 5", 6, 2 * time.Second},
		{"rate: 1M/s, queue: 300, per: rule", 301, time.Microsecond},
		{"rate: 1MB/s, queue: 20000B", 21, time.Millisecond},
	} {
		b.subtest(c.limit, func(t *testing.T) {
			packet := ofLength(udp(client4, 53), 1000)
			expectDelay := func(places int) {
				t.Helper()
				want := time.Duration(places) * c.apart
				if got := b.expect(packet, maps.Within).Delay; (got - want).Abs() > c.apart/1000+1 {
					t.Fatalf("waits %s, want %s", got, want)
				}
			}
			b.start(limited("{algorithm: leaky-bucket, " + c.limit + "}"))
			for i := range c.admitted {
				expectDelay(i)
			}
			b.expectPassed(packet, 10, 0)
			b.wait(c.apart)
			expectDelay(c.admitted - 1)
			b.wait(5 * week)
			expectDelay(0)
		})
	}
}
