package bench

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"go4.org/netipx"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

const (
	maxAttempts = 50
	rounds      = 7
	roundTime   = 30 * time.Millisecond
	lruEntries  = 1 << 20
	// So many packets come before those that are timed, to bring caches and buckets
	// to where a lasting flood keeps them.
	leadIn    = 1 << 19
	spoofed   = 1 << 24
	perSource = "rules: [{name: default, limits: [{rate: 1000/s}]}]"
)

var serverMAC = frame.MAC{2}

// load is the traffic of a measurement: by default, UDP over IPv4 to port 53.
type load struct {
	sources          int // a power of two
	cpus             int
	sourcePort, port uint16
	tcpFlags         uint8 // makes it TCP
	ipv6, tagged     bool
	payload          string
}

func (l load) frame() []byte {
	from, to := netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("192.0.2.1")
	if l.ipv6 {
		from, to = netip.MustParseAddr("2001:db8::2"), netip.MustParseAddr("2001:db8::1")
	}
	packet := frame.UDP(from, to, cmp.Or(l.port, 53))
	packet.DestinationMAC, packet.SourcePort, packet.Length = serverMAC, cmp.Or(l.sourcePort, packet.SourcePort), 60
	packet.Payload = []byte(l.payload)
	if l.tcpFlags != 0 {
		packet.Protocol, packet.Flags = frame.ProtocolTCP, l.tcpFlags
	}
	if l.ipv6 {
		packet.Length = 80
	}
	if l.tagged {
		packet.VLANs, packet.Length = []uint16{100}, packet.Length+4
	}
	return packet.Bytes()
}

// sourceAt returns where the frame has its IPv4 source, or the second half of its IPv6 source's /64.
func (l load) sourceAt() uint64 {
	const ethernet, inEitherHeader, tag = 14, 12, 4
	if l.tagged {
		return ethernet + tag + inEitherHeader
	}
	return ethernet + inEitherHeader
}

// plain returns the load as the baseline can read it.
func (l load) plain() load { return load{sources: l.sources, cpus: l.cpus} }

// subject is a program under a load.
type subject struct {
	program *ebpf.Program
	load    load
	around  func(run func()) // optional
}

// rig drives programs inside a network namespace of its own.
type rig struct {
	rigObjects
	tb   testing.TB
	host *testbed.Host
}

func newRig(tb testing.TB) *rig {
	r := &rig{tb: tb}
	r.host, _ = testbed.Pair(tb)
	testbed.Check(tb, loadRigObjects(&r.rigObjects, nil))
	tb.Cleanup(func() { _ = r.Close() })
	return r
}

func parse(tb testing.TB, text string) *policy.Policy {
	p, err := policy.Parse([]byte(text), "benchmark", "")
	testbed.Check(tb, err)
	return p
}

// attached is a limiter that was started as a user starts one.
type attached struct {
	*control.Limiter
	program *ebpf.Program // the one on the interface
	inner   *ebpf.Program // the one that it hands packets to
	maps    *maps.Maps
}

func (r *rig) attach(p *policy.Policy) (a attached) {
	host, peer := testbed.Pair(r.tb)
	peer.Exec(r.tb, "ip link set eth0 down") // or its own packets would be counted
	host.In(r.tb, func() (err error) {
		a.Limiter, _, err = control.Attach(host.BPFFS, control.Attachment{Interfaces: []string{"eth0"}, Edit: control.Replace(p)})
		testbed.Check(r.tb, err)
		folder, err := loader.Locate(host.BPFFS)
		testbed.Check(r.tb, err)
		programs, err := folder.Pinned()
		testbed.Check(r.tb, err)
		a.program, a.inner = programs.XdplimitEntry, programs.Xdplimit
		r.tb.Cleanup(func() { _, _, _ = programs.Close(), a.maps.Close(), a.Close() })
		a.maps, err = folder.Open()
		testbed.Check(r.tb, err)
		return a.maps.AddOwnMAC(serverMAC[:])
	})
	return a
}

func (r *rig) limiter(p *policy.Policy) *ebpf.Program { return r.attach(p).program }

// run sends packets from each of the load's CPUs at once, and returns the
// nanoseconds that one took a CPU.
func (r *rig) run(s subject, packets int) float64 {
	for range maxAttempts {
		runs := r.attempt(s, packets)
		var total uint64
		for _, run := range runs {
			total += run.Ended - run.Started
		}
		each := float64(total) / float64(len(runs))
		// A CPU that ran after the other would be timed with no contention.
		if apart := float64(runs[0].Started) - float64(runs[len(runs)-1].Started); math.Abs(apart) < each/2 {
			return each / float64(packets)
		}
	}
	r.tb.Fatal("the CPUs never ran at the same time")
	return 0
}

func (r *rig) attempt(s subject, packets int) []rigRun {
	runs := make([]rigRun, ebpf.MustPossibleCPU())
	for cpu := range runs {
		runs[cpu] = rigRun{Random: rand.Uint64(), SourceMask: uint64(s.load.sources - 1), Packets: uint64(packets), Left: uint64(leadIn + packets)}
		runs[cpu].SourceAt, runs[cpu].Length = s.load.sourceAt(), uint64(copy(runs[cpu].Frame[:], s.load.frame()))
	}
	testbed.Check(r.tb, r.Runs.Put(uint32(0), runs))
	testbed.Check(r.tb, r.Subject.Put(uint32(0), s.program))

	// The kernel starts the CPUs some 10 ms apart, so each also goes on after its timed part.
	repeat := leadIn + packets + 1 + (s.load.cpus-1)*packets
	var group errgroup.Group
	for cpu := range s.load.cpus {
		group.Go(func() error { return r.drive(cpu, s.load.frame(), repeat) })
	}
	testbed.Check(r.tb, group.Wait())

	testbed.Check(r.tb, r.Runs.Lookup(uint32(0), &runs))
	return runs[:s.load.cpus]
}

func (r *rig) drive(cpu int, frame []byte, repeat int) error {
	if err := ownCPU(cpu); err != nil {
		return err
	}
	return r.host.Do(func() error {
		action, err := r.Driver.Run(&ebpf.RunOptions{Data: frame, Repeat: uint32(repeat)})
		if err == nil && action == 0 {
			return fmt.Errorf("the driver did not reach its subject")
		}
		return err
	})
}

// ownCPU gives the calling goroutine a CPU, ahead of all other work and of
// signals, which would start a run again. Its thread ends with it.
func ownCPU(cpu int) error {
	runtime.LockOSThread()
	var set unix.CPUSet
	set.Set(cpu)
	if err := unix.SchedSetaffinity(0, &set); err != nil {
		return fmt.Errorf("use CPU %d: %w", cpu, err)
	}
	preempt := unix.Sigset_t{Val: [16]uint64{1 << (unix.SIGURG - 1)}}
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &preempt, nil); err != nil {
		return err
	}
	return unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_FIFO, Priority: 1}, 0)
}

// measure returns each subject's median nanoseconds a packet a CPU, driver included.
func (r *rig) measure(subjects ...subject) []float64 {
	packets, samples := make([]int, len(subjects)), make([][]float64, len(subjects))
	for i, s := range subjects {
		if s.load.sources > lruEntries {
			r.run(s, lruEntries) // fills the baseline
		}
		packets[i] = int(float64(roundTime) / r.run(s, leadIn))
	}
	for range rounds {
		for _, i := range rand.Perm(len(subjects)) { // so that none always follows the same other
			s := subjects[i]
			run := func() { samples[i] = append(samples[i], r.run(s, packets[i])) }
			if s.around != nil {
				s.around(run)
			} else {
				run()
			}
		}
	}
	medians := make([]float64, len(subjects))
	for i := range samples {
		medians[i] = median(samples[i])
	}
	return medians
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// report takes pairs of a value and its unit.
func report(b *testing.B, figures ...any) {
	b.ReportMetric(0, "ns/op")
	for pair := range slices.Chunk(figures, 2) {
		b.ReportMetric(pair[0].(float64), pair[1].(string))
	}
}

// randomAddresses returns a million addresses from all over a family's space.
func randomAddresses(ipv6 bool) []netipx.IPRange {
	random := rand.New(rand.NewPCG(1, 2))
	entries := make([]netipx.IPRange, 1_000_000)
	for i := range entries {
		b := [16]byte{0x20, 0x01, 0x0d, 0xb8}
		for j := 4; j < len(b); j++ {
			b[j] = byte(random.Uint32())
		}
		addr := netip.AddrFrom16(b)
		if !ipv6 {
			addr = netip.AddrFrom4([4]byte(b[4:]))
		}
		entries[i] = netipx.IPRangeFrom(addr, addr)
	}
	return entries
}

func denyingMillion(p *policy.Policy, ipv6 bool) *policy.Policy {
	p.Deny = policy.List{{Addresses: policy.NewAddresses(randomAddresses(ipv6))}}
	return p
}

// The ratios mean something only if the driver varies the source and every subject does its job.
func TestRigDrivesTheLimiterAndTheBaseline(t *testing.T) {
	r := newRig(t)
	l := r.attach(parse(t, "rules: [{name: default, limits: [{rate: 5/day}]}]"))
	r.run(subject{program: l.program, load: load{sources: 16, cpus: 1}}, 4999)
	counters, err := l.Counters()
	testbed.Check(t, err)
	if within := counters.Reasons["within"].Packets; within != 16*5 || counters.Dropped.Packets != leadIn+5000-within {
		t.Errorf("16 sources at 5 a day: %d passed and %d were dropped of %d", within, counters.Dropped.Packets, leadIn+5000)
	}

	const drop = 1
	if action, err := r.Lru.Run(&ebpf.RunOptions{Data: load{}.frame()}); err != nil || action == drop {
		t.Errorf("the baseline gives a first packet action %d, %v", action, err)
	}
	testbed.Eventually(t, "the baseline to drop a flood", func() bool {
		action, err := r.Lru.Run(&ebpf.RunOptions{Data: load{}.frame(), Repeat: 5000})
		return err == nil && action == drop
	})
}
