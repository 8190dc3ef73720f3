package signature

import (
	"encoding/json"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// The tests on the real program are in test/observing.

// feed gives a tracker visitors, and a flood of one length.
type feed struct {
	*Tracker
	random *rand.Rand
	now    time.Time
}

func newFeed() *feed {
	start := time.Unix(1e9, 0)
	return &feed{NewTracker(start), rand.New(rand.NewPCG(1, 2)), start}
}

func (f *feed) send(count, sources int, reason control.Reason, length uint16) {
	for range count {
		n := f.random.IntN(sources)
		flow := policy.Flow{Source: netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)}), Protocol: policy.UDP, Port: 53, Length: length}
		if flow.SourcePort, flow.TTL = uint16(f.random.Uint32()), uint8(f.random.Uint32()); length == 0 {
			flow.Length = uint16(40 + f.random.IntN(400))
		}
		f.Add(&control.Sample{Flow: flow, Weight: 1, Reason: reason})
	}
}

func (f *feed) run(length time.Duration, floodSources int, reason control.Reason) {
	for end := f.now.Add(length); f.now.Before(end); f.Step(f.now) {
		f.send(50, 1<<24, maps.Within, 0)
		if f.now = f.now.Add(Period); floodSources > 0 {
			f.send(1000, floodSources, reason, 512)
		}
	}
}

func expect(t *testing.T, when string, list List, want string) {
	t.Helper()
	if got, err := json.Marshal(list); err != nil || string(got) != want {
		t.Errorf("%s: got %s, %v, want %s", when, got, err, want)
	}
}

const oneLength = `[{"protocol":"udp","ports":[53],"length":[512]}]`

func TestASignatureOutlastsAPulseButNotTheFlood(t *testing.T) {
	f := newFeed()
	f.run(3*time.Second, 0, "")
	f.run(time.Second, 1<<24, maps.Capacity)
	f.run(linger/2, 0, "")
	expect(t, "between pulses", f.Due(policy.New()), oneLength)
	f.run(linger, 0, "")
	expect(t, "afterwards", f.Signatures(), "[]")
}

func TestAFloodThatHasRoomIsOnlyReported(t *testing.T) {
	f := newFeed()
	f.run(3*time.Second, 0, "")
	f.run(90*time.Second, 1<<24, maps.Within)
	expect(t, "reported", f.Signatures(), oneLength)
	expect(t, "due", f.Due(policy.New()), "[]")
}

func TestTheGapsBetweenClientsPortsAreNoSignature(t *testing.T) {
	f := newFeed()
	send := func(source, port int, reason control.Reason) {
		address := netip.AddrFrom4([4]byte{10, byte(source >> 16), byte(source >> 8), byte(source)})
		flow := policy.Flow{Source: address, Protocol: policy.UDP, SourcePort: uint16(port), Port: 53, Length: uint16(40 + f.random.IntN(400))}
		f.Add(&control.Sample{Flow: flow, Weight: 1, Reason: reason})
	}
	for step := range 16 {
		for n := range 100 {
			send(n%20, 33_000+1000*(n%20), maps.Within)
		}
		for range 1000 * (step / 10) {
			send(f.random.IntN(1<<24), 1024+f.random.IntN(64_000), maps.Capacity)
		}
		f.now = f.now.Add(Period)
		f.Step(f.now)
	}
	expect(t, "random ports", f.Signatures(), "[]")
}

func TestAGreetingIsNoSignatureInEitherFamily(t *testing.T) {
	f := newFeed()
	greet := func(count int, ipv6 bool, reason control.Reason) {
		for range count {
			n := f.random.Uint32()
			flow := policy.Flow{Source: netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)}), Protocol: policy.UDP, Port: 53, Length: 42}
			if flow.SourcePort, flow.TTL = uint16(f.random.Uint32()), uint8(f.random.Uint32()); ipv6 {
				flow.Source, flow.Length = netip.AddrFrom16(flow.Source.As16()), 62
			}
			f.Add(&control.Sample{Flow: flow, Weight: 1, Reason: reason})
		}
	}
	for step := range 10 {
		if greet(50, false, maps.Within); step >= 6 {
			greet(800, false, maps.Capacity)
			greet(200, true, maps.Capacity)
		}
		f.run(Period, 0, "")
	}
	expect(t, "a crowd", f.Signatures(), "[]")
}

func TestAFewBusyClientsAreNoFlood(t *testing.T) {
	f := newFeed()
	f.run(3*time.Second, 0, "")
	f.run(3*time.Second, fewestSources-2, maps.Capacity)
	expect(t, "busy", f.Signatures(), "[]")
}
