package wire_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// BenchmarkVisitors is how long 100 visitors from new addresses wait for their
// page under a flood of 50 times capacity, with examples/web.yaml and with no limiter.
func BenchmarkVisitors(b *testing.B) {
	const capacity = 1000
	policy := exampleWithCapacity(b, "web.yaml", fmt.Sprint(capacity))
	for _, g := range sieges {
		for family, name := range families {
			b.Run(g.name+"-"+name+"/xdplimit", func(b *testing.B) { g.measure(b, family, policy, 50*capacity) })
			if !g.deaf && g.place.name != generic.name { // those differ only in what the limiter does
				b.Run(g.name+"-"+name+"/none", func(b *testing.B) { g.measure(b, family, "", 50*capacity) })
			}
		}
	}
}

// BenchmarkWebExample is the same where the example's own rules refuse the flood: as
// they are shipped, and with every rate a twentieth.
func BenchmarkWebExample(b *testing.B) {
	text, err := os.ReadFile("../../examples/web.yaml")
	testbed.Check(b, err)
	twentieth := regexp.MustCompile(`rate: \w+/s`).ReplaceAllStringFunc(string(text), func(rate string) string {
		count, err := strconv.Atoi(strings.NewReplacer("rate: ", "", "k", "000", "/s", "").Replace(rate))
		testbed.Check(b, err)
		return fmt.Sprintf("rate: %d/s", max(count/20, 1))
	})
	for _, g := range sieges[:2] {
		b.Run(g.name+"/shipped", func(b *testing.B) { g.measure(b, 0, string(text), 90_000) })
		b.Run(g.name+"/twentieth", func(b *testing.B) { g.measure(b, 0, twentieth, 50_000) })
		b.Run(g.name+"/none", func(b *testing.B) { g.measure(b, 0, "", 90_000) })
	}
}

// measure reports the visitors' waits. With an empty policy there is no limiter.
func (g siege) measure(b *testing.B, family int, policy string, rate int) {
	const visitors, atOnce, byRetry = 100, 900 * time.Millisecond, 2500 * time.Millisecond
	s, c := g.build(b, family)
	if policy != "" {
		s.attachPolicy(policy)
	}
	flood, start := g.flood(s, family, rate), time.Now()
	time.Sleep(time.Second)
	times := c.visit(b, visitors, 100*time.Millisecond, 3*time.Second)
	reached := float64(flood.Stop()) / time.Since(start).Seconds()
	if reached < 0.95*float64(rate) {
		b.Errorf("the flood reached only %.0f of %d packets a second: use a quieter machine", reached, rate)
	}
	b.ReportMetric(reached, "flood/s")
	b.ReportMetric(0, "ns/op")

	slices.Sort(times)
	if len(times) > visitors/2 {
		b.ReportMetric(times[visitors/2].Seconds()*1000, "median-ms")
	}
	for _, limit := range []time.Duration{atOnce, byRetry} {
		within, _ := slices.BinarySearch(times, limit)
		b.ReportMetric(100*float64(within)/visitors, fmt.Sprintf("%%-in-%.1fs", limit.Seconds()))
		if promised := policy != "" && (limit == byRetry || !g.deaf); promised && within < visitors*99/100 {
			b.Errorf("%d of %d visitors had their page within %s", within, visitors, limit)
		}
	}
}

const costRounds = 15

func threadTime(b *testing.B) time.Duration {
	var now unix.Timespec
	testbed.Check(b, unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now))
	return time.Duration(now.Nano())
}

// compare runs each job in turn, several times, and returns the median CPU time
// of each for one of the packets that it says it sent. Over veth, all that
// becomes of a packet happens in its sender's system call.
func compare(b *testing.B, jobs ...func() (packets int)) (ns []float64) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	samples := make([][]float64, len(jobs))
	for range costRounds {
		for i, job := range jobs {
			start := threadTime(b)
			packets := job()
			samples[i] = append(samples[i], float64(threadTime(b)-start)/float64(packets))
		}
	}
	for _, s := range samples {
		slices.Sort(s)
		ns = append(ns, s[costRounds/2])
	}
	b.ReportMetric(0, "ns/op")
	return ns
}

// BenchmarkSYNFlood is the CPU time of answering a forged SYN: by the kernel's
// cookies, and from XDP. The cost of sending it, which is what is left when the
// limiter drops it by a rule, is taken off both.
func BenchmarkSYNFlood(b *testing.B) {
	const packets = 8000 // within the burst of the cookies' budget
	for family, name := range families {
		b.Run(name, func(b *testing.B) {
			var sites []*site
			var jobs []func() int
			for _, policy := range []string{closed, "", "capacity: [{rate: 1/day}]"} {
				s := newSite(b, onHost)
				startNginx(b, s.host)
				s.host.Exec(b, "ethtool -K eth0 gro on") // so that all receive through veth's ring
				s.deafenPeer()
				if policy != "" {
					s.attachPolicy(policy)
				}
				sites, jobs = append(sites, s), append(jobs, s.synFlood(b, family, packets))
			}
			ns := compare(b, jobs...)
			for i, s := range sites[1:] {
				if answers := s.peerLink().Statistics.RxPackets; answers < (costRounds-1)*packets {
					b.Fatalf("contender %d answered only %d SYNs", i+1, answers)
				}
			}
			b.ReportMetric(ns[0], "sending-ns")
			b.ReportMetric(ns[1]-ns[0], "kernel-ns")
			b.ReportMetric(ns[2]-ns[0], "xdplimit-ns")
			b.ReportMetric((ns[2]-ns[0])/(ns[1]-ns[0]), "ratio")
		})
	}
}

// deafenPeer makes it drop all that it gets in XDP, so that answers cost nothing there.
func (s *site) deafenPeer() {
	const xdpDrop = 1
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, xdpDrop), asm.Return()}})
	testbed.Check(s.t, err)
	defer program.Close()
	s.peer.In(s.t, func() error { return netlink.LinkSetXdpFd(&netlink.Device{LinkAttrs: *s.peerLink()}, program.FD()) })
	for _, r := range s.routes() {
		s.host.Exec(s.t, fmt.Sprintf("ip neighbour replace %s lladdr %s dev eth0", r.peer, net.HardwareAddr(s.peer.MAC[:])))
	}
}

func (s *site) synFlood(b *testing.B, family, packets int) func() int {
	wire, err := s.peer.Wire(lab.Interface)
	testbed.Check(b, err)
	b.Cleanup(wire.Close)
	r := s.routes()[family]
	flood := lab.Flood{Packet: s.peer.Address(s.host.Host, frame.TCP(r.peer, r.inner, 80, frame.SYN)), Sources: lab.Forged4, Count: packets}
	if r.peer.Is6() {
		flood.Sources = lab.Forged6
	}
	return func() int {
		time.Sleep(50 * time.Millisecond) // for that budget to refill
		sent, err := wire.Flood(context.Background(), flood)
		testbed.Check(b, err)
		return sent
	}
}

// BenchmarkOutgoing is the CPU time that the limiter adds to a packet that the
// host sends. Nothing comes back: the peer discards frames for another address.
func BenchmarkOutgoing(b *testing.B) {
	const packets = 20_000
	for _, c := range []struct {
		name     string
		protocol uint8
		flags    uint8
		port     uint16
		flows    int
	}{
		{"tcp-data", frame.ProtocolTCP, frame.ACK, 443, 1},
		{"tcp-data-20k-connections", frame.ProtocolTCP, frame.ACK, 443, packets},
		{"tcp-syn-ack", frame.ProtocolTCP, frame.SYN | frame.ACK, 443, packets},
		{"udp-question", frame.ProtocolUDP, 0, 40000, 1},
		{"udp-served-port", frame.ProtocolUDP, 0, 53, packets},
	} {
		b.Run(c.name, func(b *testing.B) {
			bare, limited := newSite(b, onHost), newSite(b, onHost)
			limited.attach("--rate 1000/s")
			frames := make([][]byte, packets)
			for i := range frames {
				frames[i] = frame.Packet{
					DestinationMAC: frame.MAC{2, 5: 99}, Source: bare.host.IPv4, Destination: bare.peer.IPv4, Length: 100,
					Protocol: c.protocol, Flags: c.flags, SourcePort: c.port, Port: uint16(2000 + i%c.flows),
				}.Bytes()
			}
			ns := compare(b, bare.sending(b, frames), limited.sending(b, frames))
			b.ReportMetric(ns[0], "none-ns")
			b.ReportMetric(ns[1]-ns[0], "added-ns")
		})
	}
}

func (s *site) sending(b *testing.B, frames [][]byte) func() int {
	wire, err := s.host.Wire(lab.Interface)
	testbed.Check(b, err)
	b.Cleanup(wire.Close)
	return func() int {
		testbed.Check(b, wire.Send(frames...))
		return len(frames)
	}
}
