package datapath

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

// oneCPU gives packets to a live limiter at times of its choice, all on one CPU.
// A box will not do, since a replay is never in haste.
type oneCPU struct {
	*live
	maps     *maps.Maps
	manifest *maps.Manifest
	now      time.Time // counted from boot
	visitors int
}

func newOneCPU(t testing.TB, text string) *oneCPU {
	c := &oneCPU{live: newLive(t, text), now: time.Unix(0, int64(maps.SystemClock{}.Now()))}
	var err error
	c.maps, err = c.folder.Open()
	testbed.Check(t, err)
	t.Cleanup(func() { _ = c.maps.Close() })
	state, err := c.maps.Live()
	testbed.Check(t, err)
	c.manifest = state.Manifest

	runtime.LockOSThread() // for good, so that the pinned thread ends with the test
	var allowed, only unix.CPUSet
	testbed.Check(t, unix.SchedGetaffinity(0, &allowed))
	for cpu := 0; only.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			only.Set(cpu)
		}
	}
	testbed.Check(t, unix.SchedSetaffinity(0, &only))
	return c
}

func (c *oneCPU) send(p frame.Packet) maps.Verdict {
	data := p.Bytes()
	v, err := c.maps.Try(c.program, c.manifest, maps.Trial{Frame: data, Length: len(data), At: uint64(c.now.UnixNano())})
	testbed.Check(c.t, err)
	return v
}

func (c *oneCPU) play(length time.Duration, streams ...*stream) {
	end := c.now.Add(length)
	interleave(c.now, end, streams, func(s *stream) {
		c.now = s.due
		s.count(!c.send(s.packet(s.total)).Drop)
	})
	c.now = end
}

// returning gives the percentage of new clients that rank as returning when they retry amid a flood.
func (c *oneCPU) returning(flood *stream) float64 {
	const count = 400
	c.play(25*time.Millisecond, flood)
	first := c.visitors
	for c.visitors += count; first < c.visitors; first++ {
		c.send(udp(nth(newcomers, first), 53))
	}
	c.play(55*time.Millisecond, flood)
	var retries outcome
	for n := range count {
		retries.count(c.send(udp(nth(newcomers, c.visitors-count+n), 53)).Rank == maps.Returning)
	}
	return retries.percent()
}

func TestOnlyMillionsOfStrangersPutACPUInHaste(t *testing.T) {
	c := newOneCPU(t, "capacity: [{rate: 1000/s}]")
	steady := from(50, 100, 53)
	c.play(3*time.Second, steady)

	// At twice the rate from which haste begins, a quarter of the sources have their turn.
	if got := c.returning(spoofed(4_000_000, udp(client4, 53))); got < 15 || got > 35 {
		t.Errorf("under 4M forged sources a second %.0f%% of new clients rank as returning, want about 25%%", got)
	}
	for n := range 50 {
		if v := c.send(steady.packet(n)); v.Drop || v.Rank != maps.Known {
			t.Fatalf("in haste a known client got %+v", v)
		}
	}
	for name, flood := range map[string]*stream{
		"1.9M forged sources": spoofed(1_900_000, udp(client4, 53)),
		"4M from 200 bots":    {rate: 4_000_000, packet: func(n int) frame.Packet { return udp(scattered(n%200), 53) }},
	} {
		if got := c.returning(flood); got < 99 {
			t.Errorf("under %s a second %.0f%% of new clients rank as returning, want all", name, got)
		}
	}
}

// botnet returns a stream from so many bots, each of which sends at random at a rate.
func botnet(count, each int) *stream {
	random := seeded(count)
	return &stream{rate: count * each, poisson: random, packet: func(int) frame.Packet { return udp(scattered(random.IntN(count)), 53) }}
}

// players returns a stream from so many clients that the host has never seen, each at a rate.
func players(count, each int) *stream {
	return &stream{rate: count * each, packet: func(n int) frame.Packet { return udp(nth(newcomers, each<<8+n%count), 53) }}
}

// sidelined returns the percentage of the bots' next packets that rank as strangers.
func (c *oneCPU) sidelined(bots *stream) float64 {
	var strangers outcome
	for n := range 200 {
		strangers.count(c.send(bots.packet(n)).Rank == maps.Stranger)
	}
	return strangers.percent()
}

// Pulses from one more source keep the CPU in haste just often enough, which spares millions of packets.
func TestSidelinedBotsStayBehindLighterClients(t *testing.T) {
	c := newOneCPU(t, "capacity: [{rate: 5000/s}]")
	known, light, bots := from(50, 1000, 53), players(10, 70), botnet(200, 200)
	c.play(3*time.Second, known)
	var knownKept, lightKept outcome
	for pulse := range 16 {
		c.play(20*time.Millisecond, known, light, bots, repeating(2_200_000, udp(client4, 53)))
		c.play(270*time.Millisecond, known, light, bots)
		if knownKept = knownKept.plus(known.outcome); pulse >= 8 {
			lightKept = lightKept.plus(light.outcome)
		}
	}
	knownKept.expectKept(t, "known clients")
	lightKept.expectAtLeast(t, 85, "new clients at a third of a bot's rate") // one may share its heat with a bot

	for _, want := range []struct{ pulse, least, most int }{{1_800_000, 0, 0}, {2_200_000, 45, 95}, {0, 0, 0}} {
		c.play(300*time.Millisecond, bots)
		c.play(30*time.Millisecond, bots, repeating(want.pulse, udp(client4, 53)))
		if got := int(c.sidelined(bots)); got < want.least || got > want.most {
			t.Errorf("after %d refusals a second %d%% of the bots are sidelined, want %d to %d%%", want.pulse, got, want.least, want.most)
		}
	}
}

// Somebody may flood in a known client's name.
func TestSideliningLeavesAKnownSourceItsUsualRate(t *testing.T) {
	c := newOneCPU(t, "capacity: [{rate: 5000/s}]")
	source, bots := repeating(20, udp(client6, 53)), botnet(200, 100)
	c.play(40*time.Second, source)
	source.rate = 400
	c.play(6*time.Second, source, bots)
	c.play(20*time.Millisecond, source, bots, repeating(2_200_000, udp(client4, 53)))
	ranks := map[maps.Rank]int{}
	for range 20 {
		ranks[c.send(source.packet(0)).Rank]++
	}
	if ranks[maps.Stranger] == 0 {
		t.Errorf("its packets rank as %v, want it sidelined", ranks)
	}
	c.now = c.now.Add(time.Second / 20)
	if v := c.send(source.packet(0)); v.Drop || v.Rank != maps.Known {
		t.Errorf("after its usual gap it got %+v", v)
	}
}

// Beyond its own limit a source loses those packets, and no more.
func TestSourceIsNotSidelinedByItsOwnLimit(t *testing.T) {
	c := newOneCPU(t, "capacity: [{rate: 5000/s}]\n"+limited("{rate: 20/s}"))
	source, flood := repeating(200, udp(client6, 53)), spoofed(20_000, udp(client4, 53))
	c.play(time.Second, flood)
	c.play(2*time.Second, flood, source)
	c.play(40*time.Millisecond, source, spoofed(2_500_000, udp(client4, 53)))
	c.play(200*time.Millisecond, flood, source)
	expectNear(t, "its packets in a fifth of a second", source.passed, 4, 0)
}

// BenchmarkSidelining has new clients arrive together with bots at 150/s, which keep one CPU in haste.
func BenchmarkSidelining(b *testing.B) {
	for _, count := range []int{20_000, 60_000} {
		b.Run(fmt.Sprint("bots=", count), func(b *testing.B) {
			c := newOneCPU(b, "capacity: [{rate: 100k/s}]")
			known, bots := crowd(10_000), botnet(count, 150)
			fresh := []*stream{players(200, 20), players(200, 60), players(200, 100)}
			c.play(time.Minute, known)
			b.ReportMetric(0, "ns/op")
			for _, when := range []string{"first-2s", "next-2s"} {
				c.play(2*time.Second, append(fresh, known, bots)...)
				known.report(b, 99, "known-"+when)
				for _, s := range fresh {
					b.ReportMetric(s.percent(), fmt.Sprintf("%%new-at-%d-%s", s.rate/200, when))
				}
			}
		})
	}
}
