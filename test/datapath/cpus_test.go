package datapath

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

// raceExactness is how far from the ideal two CPUs on one bucket may be.
const raceExactness = 0.01

// Each CPU reads the time before it reaches the bucket, so the bucket sees
// time run backwards, as it does on a real host.
func TestEveryAlgorithmRefillsExactlyOnTwoCPUs(t *testing.T) {
	b := newBox(t)
	const gap = 25 * time.Microsecond // four times the rate
	packets := sized[int64](80_000, 8000)
	refilled := float64(packets) / 4
	for limit, want := range map[string]float64{
		"burst: 200":                          refilled + 200,
		"algorithm: fixed-window":             refilled,
		"algorithm: sliding-window":           refilled,
		"algorithm: leaky-bucket, queue: 200": refilled + 200,
	} {
		b.start(limited("{rate: 1000/100ms, sources: 100, " + limit + "}"))
		data := udp(client4, 53).Bytes()
		var next, passed atomic.Int64
		onTwoCPUs(t, func() {
			for n := next.Add(1) - 1; n < packets; n = next.Add(1) - 1 {
				v, err := b.Run(data, len(data), b.now.Add(time.Duration(n)*gap))
				if err != nil {
					t.Error(err)
					return
				}
				if !v.Drop {
					passed.Add(1)
				}
			}
		})
		expectNear(t, limit+": passed", int(passed.Load()), want, raceExactness)
	}
}

// Here the CPUs run packets back to back in the kernel, and fight over every token.
func TestEveryAlgorithmHoldsUnderContention(t *testing.T) {
	host := newLive(t, "")
	budget := sized(1_000_000, 20_000)
	data := udp(client4, 53).Bytes()
	for i, limits := range []string{
		"{rate: %d/day}",
		"{rate: %d/day, algorithm: fixed-window}",
		"{rate: %d/day, algorithm: sliding-window, sources: 100}",
		"{rate: %d/day, algorithm: fixed-window, per: rule}, {rate: %[1]d/day}",
	} {
		if left := time.Until(time.Now().Truncate(day).Add(day)); left < 20*time.Second {
			time.Sleep(left) // a window ends at midnight
		}
		limits = fmt.Sprintf(limits, budget)
		host.apply(testbed.Policy(t, fmt.Sprintf("rules: [{name: race%d, limits: [%s]}]", i, limits)))
		onTwoCPUs(t, func() { host.repeat(data, uint32(budget)) })
		expectNear(t, limits+": passed", int(host.counters().Rules[0].Passed.Packets), float64(budget), raceExactness)
	}
}

// The rates are high enough for CPUs to take a shared bucket's tokens in
// batches, and the bursts deep enough to outlast a busy machine's pauses.
func TestRunningBucketsAreExactOnTwoCPUsByTheRealClock(t *testing.T) {
	host := newLive(t, "")
	const rate = 100_000
	depth, volley := 2*rate, sized[uint32](50_000, 10_000)
	var sources atomic.Int64
	send := func() { host.repeat(udp(ipv4(flooders<<24+uint32(sources.Add(1))), 53).Bytes(), volley) }
	for text, leeway := range map[string]int{
		// Whatever its score, a packet of the highest priority may use four fifths of the burst.
		fmt.Sprintf("capacity: [{rate: 100k/s, burst: %d}]\nrules: [{name: batches, protocol: udp, priority: high}, {name: ping, protocol: icmp}, "+
			"{name: rest, action: drop}]", depth*5/4): depth / 4,
		// Observing spares the test a queue.
		fmt.Sprintf("rules: [{name: leaky, mode: observe, limits: [{per: rule, algorithm: leaky-bucket, rate: 100k/s, queue: %d}]}]", depth): 0,
	} {
		host.apply(testbed.Policy(t, text))
		admitted := func() float64 { return float64(host.counters().Rules[0].Reasons[maps.Within].Packets) }
		drain := func() {
			for rounds, before := 0, host.refused(); rounds < 2; {
				onTwoCPUs(t, send)
				if after := host.refused(); after > before {
					rounds, before = rounds+1, after
				}
			}
		}

		earliest := time.Now()
		for range depth / 2 / int(volley) {
			send()
		}
		started := time.Now() // from here on no refill is wasted
		drain()
		onTwoCPUs(t, func() {
			for end := time.Now().Add(time.Second); time.Now().Before(end); {
				send()
			}
		})
		least := float64(depth) + rate*time.Since(started).Seconds()
		drain()
		most := float64(depth+leeway) + rate*time.Since(earliest).Seconds()
		if got := admitted(); got < least*(1-raceExactness) || got > most*(1+raceExactness) {
			t.Errorf("%s\nadmitted %.0f, want from %.0f to %.0f", text, got, least, most)
		}
	}
}

func (l *live) refused() uint64 {
	c := l.counters()
	return c.Dropped.Packets + c.Observed.Packets
}

// A resolver's queries for A and AAAA come together, from ports that may lead to different CPUs.
// The later of the two may exceed its usual rate, but the earlier never does.
func TestSourceStaysKnownWhenTwoCPUsEndItsPauseAtOnce(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 1000/s}]")
	const pause, rounds = 5 * time.Second, 20_000
	b.offer(udp(client4, 53), 30, pause)
	data, end := udp(client4, 53).Bytes(), time.Now().Add(time.Second)
	var arrived atomic.Int64
	var notKnown [rounds]atomic.Int32
	onTwoCPUs(t, func() {
		for round := range int64(rounds) {
			for arrived.Add(1); arrived.Load() < 2*(round+1); {
				if time.Now().After(end) {
					return
				}
			}
			if v, err := b.Run(data, len(data), b.now.Add(time.Duration(round)*pause)); err != nil {
				t.Error(err)
			} else if v.Rank != maps.Known {
				notKnown[round].Add(1)
			}
		}
	})
	for round := range notKnown {
		if notKnown[round].Load() == 2 {
			t.Fatalf("the source was forgotten after %d pauses", round)
		}
	}
}
