package datapath

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/maps"
)

// exactness is how far the packets admitted may be from exact arithmetic.
const exactness = 0.005

func TestTokenBucketIsExactAtEveryRate(t *testing.T) {
	b := newBox(t)
	rates := []struct {
		rate, burst string
		length      int     // of a packet
		depth       float64 // the burst, in packets
		perSecond   float64 // packets
	}{
		{"1/day", "3", 60, 3, 1.0 / 86400},
		{"100M/s", "100", 60, 100, 1e8},
		{"400Gbit/s", "150000B", 1500, 100, 50e9 / 1500},
		{"7/min", "5", 60, 5, 7.0 / 60},
		{"30/10s", "30", 60, 30, 3},
		{"999/s", "10", 60, 10, 999},
		{"1234567/s", "50", 60, 50, 1234567},
		{"99999989/s", "7", 60, 7, 99999989},
		{"1KiB/day", "256B", 64, 4, 16.0 / 86400},
		{"10Mbit/s", "64KiB", 1024, 64, 1.25e6 / 1024},
		{"33Gbit/s", "900000B", 9000, 100, 33e9 / 8 / 9000},
	}
	for _, r := range rates[:sized(len(rates), 3)] {
		b.subtest(r.rate, func(t *testing.T) {
			b.start(limited(fmt.Sprintf("{rate: %s, burst: %s}", r.rate, r.burst)))
			count, gap := sized(5000, 1500), time.Duration(1e9/r.perSecond/2.7)
			want := r.depth + r.perSecond*(time.Duration(count-1)*gap).Seconds()
			for _, idle := range []time.Duration{0, 5 * week} {
				b.wait(idle)
				expectNear(t, fmt.Sprint("passed after ", idle, " idle"), b.offer(ofLength(udp(client4, 53), r.length), count, gap), want, exactness)
			}
		})
	}
}

func TestTrafficAtExactlyTheRateLosesNothing(t *testing.T) {
	b := newBox(t)
	for rate, gap := range map[string]time.Duration{"1/day": day, "1000/s": time.Millisecond, "100M/s": 10} {
		b.start(limited("{burst: 1, rate: " + rate + "}"))
		if got := b.offer(udp(client6, 53), 500, gap); got != 500 {
			t.Errorf("at %s, %d of 500 passed", rate, got)
		}
	}
}

func TestOmittedBurstIsOnePeriodsWorth(t *testing.T) {
	b := newBox(t)
	b.start(limited("{rate: 600/min}"))
	b.expectPassed(udp(client4, 53), 700, 600)
	b.apply(limited("{rate: 900/min}"))
	b.expectPassed(udp(client4, 53), 700, 300)
	b.wait(week)
	b.expectPassed(udp(client4, 53), 1000, 900)
}

func TestLargestBurstHolds(t *testing.T) {
	b := newBox(t)
	const length = 1 << 20
	packets := sized(1<<20, 1<<12) // 2^40 bytes in a full run
	b.start(limited(fmt.Sprintf("{rate: 400Gbit/s, burst: %dMiB}", packets)))
	packet := ofLength(udp(client4, 53), length)
	b.expectPassed(packet, packets+100, packets)
	b.wait(10 * time.Millisecond)
	expectNear(t, "passed 10 ms later", b.offer(packet, 1000, 0), 50e9/100/length, exactness)
}

// A bucket's clock wraps round, so a source that returns at just the wrong
// moment is taken to be in debt. That must stay rare, however the limit came
// by its rate.
func TestIdleSourcesFindTheirBucketsFull(t *testing.T) {
	b := newBox(t)
	histories := [][]string{
		{"1k/s", "50M/s"}, {"400Gbit/s"}, {"1k/s"}, {"100M/s"}, {"1/s", "1M/s"}, {"1Mbit/s", "100Gbit/s"}, {"1Mbit/s", "10Gbit/s"},
	}
	for _, rates := range histories[:sized(len(histories), 2)] {
		b.start("")
		for _, rate := range rates {
			b.apply(limited("{rate: " + rate + "}"))
		}
		random, visits, passed := rand.New(rand.NewPCG(1, 2)), sized(5000, 1500), 0
		for range visits {
			passed += b.offer(udp(client4, 53), 1, time.Second+time.Duration(random.Int64N(int64(6*time.Hour))))
		}
		expectNear(t, fmt.Sprint("visits admitted at ", rates), passed, float64(visits), exactness/2)
	}
}

func TestOversizePacketPassesOnlyAnUnusedLimit(t *testing.T) {
	b := newBox(t)
	small, jumbo := udp(client4, 53), ofLength(udp(client4, 53), 9000)
	for _, limit := range []string{"per: source", "per: subnet", "per: rule", "algorithm: fixed-window", "algorithm: sliding-window"} {
		b.subtest(limit, func(*testing.T) {
			b.start(limited("{rate: 1000B/s, " + limit + "}"))
			b.expectPassed(jumbo, 3, 1)
			b.expectPassed(small, 1, 0)
			b.wait(10 * time.Second)
			b.expectPassed(small, 1, 1)
			b.expectPassed(jumbo, 1, 0)
		})
	}
}

func TestOversizePacketsAreHeldToTheRate(t *testing.T) {
	b := newBox(t)
	b.start(limited("{rate: 1000B/s}"))
	expectNear(t, "jumbo frames passed in 900 s", b.offer(ofLength(udp(client4, 53), 9000), 900, time.Second), 100, exactness)
}

func TestEitherOfAPacketAndAByteRateDrops(t *testing.T) {
	b := newBox(t)
	b.start(limited("{rate: 100/s}, {rate: 15000B/s}"))
	b.expectPassed(ofLength(udp(nth(clients, 1), 53), 60), 200, 100)
	b.expectPassed(ofLength(udp(nth(clients, 2), 53), 1500), 200, 10)

	packet := udp(nth(clients, 1), 53)
	for packet.SourcePort = 1; packet.SourcePort < 200; packet.SourcePort++ {
		b.expect(packet, maps.Source)
	}
}

func TestWhoSharesABucket(t *testing.T) {
	b := newBox(t)
	for _, c := range []struct {
		limit   string
		sources [][3]string // the first two share a bucket, and the third does not
	}{
		{"per: source", [][3]string{{"10.0.0.2", "10.0.0.2", "10.0.0.3"}, {"3fff::1", "3fff::ffff:0:0:1", "3fff:0:0:1::1"}}},
		{"per: subnet", [][3]string{{"10.0.0.0", "10.0.0.255", "10.0.1.0"}, {"3fff::1", "3fff:0:0:ffff::1", "3fff:0:1::1"}}},
		{"ipv4_prefix: 31, ipv6_prefix: 127", [][3]string{{"10.0.0.2", "10.0.0.3", "10.0.0.1"}, {"3fff::2", "3fff::3", "3fff::1"}}},
		{"ipv6_prefix: 32", [][3]string{{"63.255.0.0", "63.255.0.0", "3fff::"}}},
	} {
		b.start(limited("{rate: 1/day, " + c.limit + "}"))
		for _, sources := range c.sources {
			for i, want := range []int{1, 0, 1} {
				b.expectPassed(udp(address(sources[i]), 53), 1, want)
			}
		}
	}
}
