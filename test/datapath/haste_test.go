package datapath

import (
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
	now      time.Duration
	visitors int
}

func newOneCPU(t *testing.T, text string) *oneCPU {
	c := &oneCPU{live: newLive(t, text), now: time.Duration(maps.SystemClock{}.Now())}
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
	v, err := c.maps.Try(c.program, c.manifest, maps.Trial{Frame: data, Length: len(data), At: uint64(c.now)})
	testbed.Check(c.t, err)
	return v
}

func (c *oneCPU) play(length time.Duration, s *stream) {
	for end := c.now + length; c.now < end; c.now += s.gap() {
		c.send(s.packet(s.total))
		s.total++
	}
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
