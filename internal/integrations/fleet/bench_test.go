package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/testing/redisbed"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/policy"
)

// The benchmark runs the real budgets and exchanges against a real Redis, in
// real time. Only the packets and the kernel's meters are simulated.
const (
	simRate     = 100_000 // a second, and the burst
	simOverload = 5
	simPhase    = 6 * time.Second
	simSettle   = 2 * time.Second
	simBin      = 100 * time.Millisecond
	simSamples  = 1000 // a round, at most
)

var simSource = netip.MustParseAddr("198.51.100.7")

// A load says what part of the flood falls on a host.
type load func(host, hosts int) float64

func quiet(int, int) float64    { return 0 }
func even(_, hosts int) float64 { return 1 / float64(hosts) }

func mostlyOn(hot int) load {
	return func(host, hosts int) float64 {
		if host == hot {
			return 0.9
		}
		return 0.1 / float64(hosts-1)
	}
}

var simPhases = []load{quiet, even, mostlyOn(0), mostlyOn(1), even}

type simulation struct {
	per      policy.Per
	shape    windowShape
	crowd    bool // as many other heavy sources as a host will share
	hosts    int
	start    time.Time
	admitted []atomic.Int64 // in each bin

	exchanges, failures atomic.Int64
}

// simHost meters packets as the program does. A leaky bucket admits what a token bucket would.
type simHost struct {
	*simulation
	index  int
	random *rand.Rand
	budget budget

	clock, fullAt   time.Duration
	share, fallback float64
	lapses          time.Duration

	slices   [policy.DefaultSlices]float64 // of a window, in a ring
	slice    int64
	inWindow float64
}

// receive meters the packets that have come, at random times, since the last call.
func (h *simHost) receive() {
	now := min(time.Since(h.start), time.Duration(len(simPhases))*simPhase)
	for h.clock < now {
		phase := h.clock / simPhase
		until := min(now, h.clock.Truncate(simPhase)+simPhase)
		if rate := simOverload * simRate * simPhases[phase](h.index, h.hosts); rate > 0 {
			h.receiveUntil(until, rate)
		}
		h.clock = until
	}
}

func (h *simHost) receiveUntil(until time.Duration, rate float64) {
	gap := func() time.Duration { return time.Duration(h.random.ExpFloat64() / rate * 1e9) }
	stride := uint64(rate*round.Seconds()/simSamples) + 1
	var passed, refused uint64
	for at := h.clock + gap(); at < until; at += gap() {
		f := h.fate(h.admit(at), stride)
		if f.admitted {
			passed++
		} else {
			refused++
		}
		if h.per == policy.PerSource && h.random.Uint64N(stride) == 0 {
			h.budget.sources.sample(simSource, netip.Addr{}, f)
		}
	}
	h.budget.count(h.fate(true, passed))
	h.budget.count(h.fate(false, refused))
}

// receiveCrowd brings a round's samples of sources that each use a fifth of an equal share.
func (h *simHost) receiveCrowd() {
	f := h.fate(true, uint64(simRate*round.Seconds()/5)/uint64(h.hosts))
	for n := range roundsPerTurn*claimsPerRound(h.hosts) - 1 {
		h.budget.sources.sample(address(uint32(n)), netip.Addr{}, f)
	}
}

func (h *simHost) fate(admitted bool, packets uint64) flow {
	if admitted {
		return flow{rule: "all", admitted: true, packets: packets}
	}
	return flow{rule: "all", refusedBy: h.per, packets: packets}
}

func (h *simHost) admit(at time.Duration) bool {
	share := h.share
	if at >= h.lapses {
		share = h.fallback
	}
	if h.shape.isWindow() && !h.chargeWindow(at, share) || !h.shape.isWindow() && !h.chargeBucket(at, share) {
		return false
	}
	h.admitted[at/simBin].Add(1)
	return true
}

func (h *simHost) chargeBucket(at time.Duration, share float64) bool {
	cost := time.Duration(1e9 / (simRate * share))
	if h.fullAt > at && h.fullAt-at+cost > time.Second {
		return false
	}
	h.fullAt = max(h.fullAt, at) + cost
	return true
}

// chargeWindow relies on a simulation's starting at a whole second.
func (h *simHost) chargeWindow(at time.Duration, share float64) bool {
	for h.slice < int64(at)*h.shape.slices/int64(time.Second) {
		h.slice++
		h.inWindow -= h.slices[h.slice%h.shape.slices]
		h.slices[h.slice%h.shape.slices] = 0
	}
	if h.inWindow > 0 && h.inWindow >= math.Round(simRate*share) {
		return false
	}
	h.inWindow++
	h.slices[h.slice%h.shape.slices]++
	return true
}

func (h *simHost) run(ctx context.Context, f *Fleet) {
	time.Sleep(time.Duration(h.random.Int64N(int64(round))))
	ticker := time.NewTicker(round)
	defer ticker.Stop()
	for n := 0; ctx.Err() == nil; n++ {
		h.receive()
		if h.crowd {
			h.receiveCrowd()
		}
		h.budget.endRound(time.Now())
		var news []byte
		if n%int(reportEvery/round) == 0 {
			news, _ = json.Marshal(report{Name: fmt.Sprint("host", h.index), Shares: h.budget.shares()})
		}
		granted, _, err := h.budget.trade(context.Background(), f, fmt.Sprintf("%016x", h.index), news)
		h.receive()
		for _, b := range granted {
			if b.limit.isCommon() || b.source.Addr() == simSource {
				h.share, h.fallback, h.lapses = b.grant.Share, b.fallback(), h.clock+lease
			}
		}
		h.exchanges.Add(1)
		if err != nil {
			h.failures.Add(1)
		}
		<-ticker.C
	}
	h.receive()
}

// admittedIn returns what the fleet admitted between two times, as a multiple of the limit.
func (s *simulation) admittedIn(from, to time.Duration) float64 {
	var sum int64
	for bin := from / simBin; bin < to/simBin; bin++ {
		sum += s.admitted[bin].Load()
	}
	return float64(sum) / simRate / (to - from).Seconds()
}

func (s *simulation) reportAccuracy(b *testing.B) {
	b.ReportMetric(s.admittedIn(simPhase+simSettle, 2*simPhase), "even/limit")
	b.ReportMetric(s.admittedIn(2*simPhase+simSettle, 3*simPhase), "skewed/limit")
	b.ReportMetric(s.admittedIn(3*simPhase+simSettle, 4*simPhase), "moved/limit")
	b.ReportMetric(s.admittedIn(simPhase+simSettle, 5*simPhase), "all/limit")

	// The overshoot is the most that the fleet was ever ahead of a single bucket
	// with the same rate and burst.
	var debt, overshoot float64
	for bin := range s.admitted {
		debt = max(0, debt+float64(s.admitted[bin].Load())/simRate-simBin.Seconds())
		overshoot = max(overshoot, debt-1)
	}
	b.ReportMetric(overshoot, "overshoot-s")
}

// BenchmarkFleet offers five times a limit evenly, then nine tenths of it to one
// host, then to another, then evenly again.
func BenchmarkFleet(b *testing.B) {
	for _, hosts := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint("token-bucket/crowd/hosts=", hosts), func(b *testing.B) { simulate(b, policy.TokenBucket, policy.PerSource, hosts, true) })
		for _, algorithm := range []policy.Algorithm{policy.TokenBucket, policy.FixedWindow, policy.SlidingWindow, policy.LeakyBucket} {
			for _, per := range []policy.Per{policy.PerRule, policy.PerSource} {
				b.Run(fmt.Sprintf("%s/%s/hosts=%d", algorithm, per, hosts), func(b *testing.B) { simulate(b, algorithm, per, hosts, false) })
			}
		}
	}
}

func simulate(b *testing.B, algorithm policy.Algorithm, per policy.Per, hosts int, crowd bool) {
	server := redisbed.Start(b, "tcp-backlog 4096")
	p := testbed.Policy(b, fmt.Sprintf("rules: [{name: all, limits: [{per: %s, rate: %d/s, algorithm: %s, fleet: true}]}]", per, simRate, algorithm))
	length := time.Duration(len(simPhases)) * simPhase
	s := &simulation{
		per: per, shape: shapeOf(p.Rules[0].Limits[0]), crowd: crowd, hosts: hosts,
		start: time.Now().Truncate(time.Second), admitted: make([]atomic.Int64, length/simBin),
	}
	ctx, cancel := context.WithDeadline(b.Context(), s.start.Add(length))
	defer cancel()
	var running sync.WaitGroup
	for i := range hosts {
		h := &simHost{simulation: s, index: i, random: rand.New(rand.NewPCG(1, uint64(i))), fallback: 1}
		h.budget.follow(p)
		f := dial(b, server.URL(), DefaultName)
		running.Go(func() { h.run(ctx, f) })
	}

	usage := func() (cpu, bytes, exchanges float64) {
		return server.Info("used_cpu_user") + server.Info("used_cpu_sys"),
			server.Info("total_net_input_bytes") + server.Info("total_net_output_bytes"), float64(s.exchanges.Load())
	}
	time.Sleep(simPhase)
	cpu0, bytes0, exchanges0 := usage()
	running.Wait()
	cpu, bytes, exchanges := usage()

	s.reportAccuracy(b)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*(cpu-cpu0)/(length-simPhase).Seconds(), "redis-cpu-%")
	b.ReportMetric(1e6*(cpu-cpu0)/(exchanges-exchanges0), "redis-µs/exchange")
	b.ReportMetric((bytes-bytes0)/(exchanges-exchanges0), "B/exchange")
	b.ReportMetric(float64(s.failures.Load()), "failures")
}
