package datapath

import (
	"encoding/binary"
	"flag"
	"math"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/policy"
)

func TestMain(m *testing.M) {
	// A change of policy mostly sleeps, so more tests than CPUs can be under way.
	_ = flag.Set("test.parallel", "5")
	os.Exit(m.Run())
}

const (
	day  = 24 * time.Hour
	week = 7 * day
)

var (
	epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

	server4, server6 = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")
	client4, client6 = netip.MustParseAddr("198.51.100.7"), netip.MustParseAddr("2001:db8:7:7::7")
)

// box is a sandbox and its clock, which only goes forward.
type box struct {
	*control.Sandbox
	t      testing.TB
	now    time.Time
	buffer []byte
	events []event // in order
}

// sharedBox serves every test of a short run: an emulated verifier takes seconds.
var sharedBox *box

func newBox(t *testing.T) *box {
	t.Helper()
	if !testing.Short() {
		t.Parallel()
	}
	return openBox(t)
}

func openBox(t testing.TB) *box {
	t.Helper()
	if !testing.Short() {
		return ownBox(t)
	}
	if sharedBox == nil {
		sharedBox = loadBox(t)
	}
	sharedBox.t = t
	return sharedBox
}

// newUnusedBox has counted no traffic, even in a short run.
func newUnusedBox(t *testing.T) *box {
	t.Helper()
	if !testing.Short() {
		t.Parallel()
	}
	return ownBox(t)
}

func ownBox(t testing.TB) *box {
	t.Helper()
	b := loadBox(t)
	t.Cleanup(func() { testbed.Check(t, b.Close()) })
	return b
}

func loadBox(t testing.TB) *box {
	t.Helper()
	testbed.RequireRoot(t)
	sandbox, err := control.NewSandbox(policy.New(), epoch)
	testbed.Check(t, err)
	return &box{Sandbox: sandbox, t: t, now: epoch}
}

// sized picks the amount of work for a full or a short run.
func sized[T any](full, short T) T {
	if testing.Short() {
		return short
	}
	return full
}

// limited returns a policy of one rule, which has these limits.
func limited(limits string) string { return "rules: [{name: default, limits: [" + limits + "]}]" }

// subtest runs a part of a test on the same box.
func (b *box) subtest(name string, run func(t *testing.T)) {
	parent := b.t.(*testing.T)
	defer func() { b.t = parent }()
	parent.Run(name, func(t *testing.T) {
		b.t = t
		run(t)
	})
}

// start puts a policy in force with every limit unused, at a midnight.
func (b *box) start(text string) {
	b.t.Helper()
	b.startWith(testbed.Policy(b.t, text))
}

func (b *box) startWith(p *policy.Policy) {
	b.t.Helper()
	b.now, b.events = b.now.Truncate(day).Add(2*day), nil
	testbed.Check(b.t, b.Apply(policy.New(), b.now))
	testbed.Check(b.t, b.Apply(p, b.now))
}

func (b *box) apply(text string) {
	b.t.Helper()
	testbed.Check(b.t, b.Apply(testbed.Policy(b.t, text), b.now))
}

func (b *box) wait(d time.Duration) { b.now = b.now.Add(d) }

func (b *box) run(data []byte, length int) control.Verdict {
	v, err := b.Run(data, length, b.now)
	if err != nil {
		b.t.Fatal(err)
	}
	return v
}

// send builds only the headers of a long packet, as a capture would keep them.
func (b *box) send(p frame.Packet) control.Verdict {
	length := p.Length
	p.Length = 0
	b.buffer = p.Append(b.buffer[:0])
	return b.run(b.buffer, max(length, len(b.buffer)))
}

// offer sends copies of a packet, each followed by a gap, and returns how many passed.
func (b *box) offer(p frame.Packet, count int, gap time.Duration) (passed int) {
	for range count {
		if !b.send(p).Drop {
			passed++
		}
		b.wait(gap)
	}
	return passed
}

// expectPassed sends copies of a packet all at once.
func (b *box) expectPassed(p frame.Packet, count, want int) {
	b.t.Helper()
	if got := b.offer(p, count, 0); got != want {
		b.t.Errorf("%d of %d packets from %s passed, want %d", got, count, p.Source, want)
	}
}

func (b *box) expect(p frame.Packet, want control.Reason) control.Verdict {
	b.t.Helper()
	v := b.send(p)
	if v.Reason != want || v.Drop != want.Drops() {
		b.t.Errorf("a packet from %s got %+v, want %s", p.Source, v, want)
	}
	return v
}

func (b *box) counters() *control.Counters {
	b.t.Helper()
	c, err := b.Counters()
	testbed.Check(b.t, err)
	return c
}

// expectNear allows a fraction of want, or the one packet that rounding can cost.
func expectNear(t testing.TB, what string, got int, want, fraction float64) {
	t.Helper()
	if math.Abs(float64(got)-want) > max(want*fraction, 1) {
		t.Errorf("%s: %d, want %.1f within %g%%", what, got, want, 100*fraction)
	}
}

func serverFor(source netip.Addr) netip.Addr {
	if source.Is4() {
		return server4
	}
	return server6
}

func udp(source netip.Addr, port uint16) frame.Packet {
	return frame.UDP(source, serverFor(source), port)
}

func tcp(source netip.Addr, port uint16, flags uint8) frame.Packet {
	return frame.TCP(source, serverFor(source), port, flags)
}

func icmp(source netip.Addr, kind, code uint8) frame.Packet {
	return frame.ICMP(source, serverFor(source), kind, code)
}

// with returns an edited copy of a packet.
func with(p frame.Packet, edit func(*frame.Packet)) frame.Packet {
	edit(&p)
	return p
}

func ofLength(p frame.Packet, length int) frame.Packet {
	p.Length = length
	return p
}

func ipv4(n uint32) netip.Addr {
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, n)))
}

func ipv6(hi, lo uint64) netip.Addr {
	return netip.AddrFrom16([16]byte(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, hi), lo)))
}

// nth returns a different source for each n below 2^24 in each group, of either
// family. Each IPv6 source has a /48 of its own.
func nth(group uint8, n int) netip.Addr {
	if n%4 == 3 {
		return ipv6(0x3f<<56|uint64(group)<<48|uint64(n)<<16, 1)
	}
	return ipv4(uint32(group)<<24 | uint32(n))
}

func address(text string) netip.Addr { return netip.MustParseAddr(text) }

// Groups of sources.
const (
	clients   = 11
	flooders  = 12
	newcomers = 13
)
