package datapath

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
)

// fullCapacity is that of the benchmarks, which have 20,000 bots. The tests scale
// the numbers of bots and clients down with it, so each sends as much as at full size.
const fullCapacity = 100_000

// phase is a time in which all the bots together send a percentage of capacity.
type phase struct {
	length  time.Duration
	percent int
}

// attack is what a botnet does. Clients are judged during its flood.
type attack struct {
	name          string
	warmUp, flood []phase
	bot           func(n int) netip.Addr
	byTurns       int // in the warm-up only one bot in so many sends, for a second each
}

func scattered(n int) netip.Addr   { return nth(flooders, n) }
func inOneSubnet(n int) netip.Addr { return ipv6(0x3ffe<<48|uint64(n), 1) }

var (
	ramp   = []phase{{2 * time.Second, 30}, {time.Second, 80}, {time.Second, 300}, {3 * time.Second, 1000}}
	pulse  = []phase{{time.Second / 2, 1000}, {3 * time.Second, 0}}
	flat   = []phase{{4 * time.Second, 1000}}
	gentle = []phase{{20 * time.Second, 150}}

	attacks = []attack{
		{name: "a ramp", flood: ramp, bot: scattered},
		{name: "a ramp from one IPv6 subnet", flood: ramp, bot: inOneSubnet},
		{name: "pulses", flood: slices.Repeat(pulse, 6), bot: scattered},
		{name: "a gentle flood", warmUp: []phase{{40 * time.Second, 30}}, flood: gentle, bot: scattered},
		{name: "a warm-up by turns", warmUp: []phase{{100 * time.Second, 50}}, flood: flat, bot: scattered, byTurns: 100},
		{name: "ten idle minutes", warmUp: []phase{{10 * time.Minute, 20}}, flood: flat, bot: scattered},
	}
)

func (b *box) startWithCapacity(capacity int) {
	b.start(fmt.Sprintf("capacity: [{rate: %d/s}]\n%s", capacity, limited("{rate: 1000/s}")))
}

// prepare plays the warm-up beside steady clients that have been there for a time, and returns the bots.
func (a attack) prepare(b *box, capacity int, steady *stream, history time.Duration, others ...*stream) *stream {
	b.startWithCapacity(capacity)
	count := capacity / 5
	everyone := func(n int) frame.Packet { return udp(a.bot(n%count), 53) }
	bots := &stream{packet: everyone}
	if a.byTurns != 0 {
		group := count / a.byTurns
		bots.packet = func(n int) frame.Packet { return everyone(n/bots.rate*group + n%group) }
	}
	for _, p := range a.warmUp {
		history -= p.length
	}
	b.play(max(history, 0), append(others, steady)...)
	for _, p := range a.warmUp {
		bots.rate = capacity * p.percent / 100
		b.play(p.length, append(others, steady, bots)...)
	}
	bots.packet = everyone
	return bots
}

// strike plays the flood, and returns what the steady clients kept at its worst
// strength for them. An average would hide the pulses among their pauses.
func (a attack) strike(b *box, capacity int, bots, steady *stream, others ...*stream) outcome {
	byStrength := map[int]outcome{}
	for _, p := range a.flood {
		bots.rate = capacity * p.percent / 100
		b.play(p.length, append(others, bots, steady)...)
		byStrength[p.percent] = byStrength[p.percent].plus(steady.outcome)
	}
	worst := byStrength[a.flood[0].percent]
	for _, kept := range byStrength {
		if kept.percent() < worst.percent() {
			worst = kept
		}
	}
	return worst
}

// against returns what steady clients at 40% of capacity keep, and how many new ones get in by their third try.
func (a attack) against(b *box, capacity int, steady *stream, history time.Duration) (kept, served outcome) {
	visitors := b.visitors(capacity/40, 3, time.Second)
	bots := a.prepare(b, capacity, steady, history, visitors.stream)
	clear(visitors.served)
	kept = a.strike(b, capacity, bots, steady, visitors.stream)
	b.play(2*time.Second, bots, steady) // for the last retries
	return kept, visitors.served[2]
}

func TestCrowdKeepsItsPacketsAgainstBotnets(t *testing.T) {
	b := newBox(t)
	for _, a := range attacks[:sized(len(attacks), 1)] {
		capacity := sized(1000, 200)
		if len(a.warmUp) > 0 && a.warmUp[0].length > 5*time.Minute {
			capacity /= 2
		}
		kept, served := a.against(b, capacity, crowd(capacity*2/5), sized(2*time.Minute, time.Minute+time.Second/2))
		kept.expectAtLeast(t, sized(99.0, 97), "against "+a.name+", the crowd") // a short run has only 80 packets a second
		served.expectAtLeast(t, 95, "against "+a.name+", new clients")
	}
}

// againstYoung returns what clients keep that each send at a rate, and came hardly sooner than the bots.
func (a attack) againstYoung(b *box, capacity, each int) outcome {
	steady := from(capacity*2/5/each, capacity*2/5, 53)
	return a.strike(b, capacity, a.prepare(b, capacity, steady, 2*time.Second), steady)
}

func TestYoungClientsKeepTheirPacketsAgainstBotnets(t *testing.T) {
	b := newBox(t)
	capacity := sized(1000, 250)
	for _, a := range attacks[:sized(3, 1)] {
		for _, each := range sized([]int{2, 50}, []int{10}) {
			a.againstYoung(b, capacity, each).expectAtLeast(t, 99, fmt.Sprintf("against %s, clients at %d/s", a.name, each))
		}
	}
}

func BenchmarkBotnets(bench *testing.B) {
	for _, a := range attacks {
		bench.Run(a.name, func(bench *testing.B) {
			for b := openBox(bench); bench.Loop(); {
				kept, served := a.against(b, fullCapacity, crowd(fullCapacity*2/5), 2*time.Minute)
				kept.report(bench, 99, "kept")
				served.report(bench, 95, "new-served")
			}
		})
	}
}

func BenchmarkBotnetsAgainstYoungClients(bench *testing.B) {
	for _, a := range attacks[:3] {
		for _, each := range []int{2, 50} {
			bench.Run(fmt.Sprintf("%s/%d a second", a.name, each), func(bench *testing.B) {
				for b := openBox(bench); bench.Loop(); {
					a.againstYoung(b, fullCapacity, each).report(bench, 99, "kept")
				}
			})
		}
	}
}

func (b *box) crowdUnderForgedSources(capacity int, length time.Duration) outcome {
	b.startWithCapacity(capacity)
	steady := crowd(capacity * 2 / 5)
	b.play(3*time.Minute, steady)
	flood := spoofed(1000*capacity, udp(client4, 53))
	onset := b.play(time.Second/4, flood, steady) // the flood's share of the burst falls so fast that a few clients' packets are lost
	expectHeld(b.t, onset+b.play(length, flood, steady), capacity, capacity, time.Second/4+length)
	return steady.outcome
}

func TestCrowdKeepsItsPacketsUnderAThousandTimesCapacity(t *testing.T) {
	newBox(t).crowdUnderForgedSources(sized(200, 50), sized(time.Second, time.Second/2)).expectAtLeast(t, 99.9, "the crowd")
}

func BenchmarkThousandTimesCapacity(bench *testing.B) {
	for b := openBox(bench); bench.Loop(); {
		b.crowdUnderForgedSources(2000, 4*time.Second).report(bench, 99.9, "kept")
	}
}

// A player who idled in the lobby must not do worse than one who was never seen.
func TestKnownSourceMaySpeedUpUnderAForgedFlood(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 1000/s}]")
	player, flood := repeating(1, udp(client4, 53)), spoofed(sized(10_000, 3000), udp(client4, 53))
	b.play(20*time.Second, player)
	player.rate = 60
	b.play(4*time.Second, flood, player)
	player.expectKept(t, "the player")
}

func TestLightSendersGoFirst(t *testing.T) {
	b := newBox(t)
	bots := func(count, rate int, address func(int) netip.Addr) *stream {
		return &stream{rate: rate, packet: func(n int) frame.Packet { return udp(address(n%count), 53) }}
	}
	for name, flood := range map[string]*stream{
		"100 bots at 30/s":          bots(100, 3000, scattered),
		"3000 /64s of a /48 at 1/s": bots(3000, 3000, inOneSubnet),
	} {
		b.start("capacity: [{rate: 500/s}]")
		light := from(50, 200, 53)
		b.play(2*time.Second, flood)
		b.play(time.Second, flood, light)
		passed := b.play(sized(4*time.Second, time.Second), flood, light)
		light.expectKept(t, "against "+name+", clients at 4/s")
		expectNear(t, "passed in all", passed, sized(2000.0, 500), 0.05)
	}
}

func TestNobodyClosesTheTableToLaterClients(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 2000/s, sources: 300}]")
	b.play(sized(15*time.Second, 4*time.Second), b.twice(spoofed(500, udp(client4, 53)), 1100*time.Millisecond))
	later := from(100, 500, 53)
	b.play(4*time.Second, later)
	b.play(2*time.Second, b.twice(spoofed(sized(10_000, 3000), udp(client4, 53)), time.Second/10), later)
	later.expectKept(t, "later clients")
}

func TestSlowClientsOutlastAFloodThatSendsEverythingTwice(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 1000/s, sources: 200}]")
	slow := from(100, 20, 53)
	b.play(30*time.Second, slow)
	b.play(sized(12*time.Second, 6*time.Second), b.twice(spoofed(sized(5000, 2000), udp(client4, 53)), time.Second/10), slow)
	slow.expectKept(t, "clients that send every five seconds")
}

// Senders share the places in which their rates are kept, so this needs the full number of bots.
func TestFewNewClientsAreTakenForOneOf20000Bots(t *testing.T) {
	b := newBox(t)
	count := sized(20_000, 1000)
	b.start(fmt.Sprintf("capacity: [{rate: %d/s}]", count/4))
	bots := &stream{rate: 4 * count, packet: func(n int) frame.Packet { return udp(scattered(n%count), 53) }}
	visitors := b.visitors(count/20, 2, time.Second/5)
	b.play(1500*time.Millisecond, bots)
	b.play(time.Second, bots, visitors.stream)
	visitors.served[1].expectAtLeast(t, 95, "new clients")
}
