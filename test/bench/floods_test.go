package bench

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/policy"
)

// flood is a policy that users run, under a flood at its main service.
type flood struct {
	name    string
	policy  string // its text, or the name of an example
	bans    int
	hold    float64 // the rate to which the agent would hold the service
	packets load
}

var sourceCounts = []int{1, 1 << 10, 1 << 16, spoofed}

var floods = []flood{
	{name: "rate", policy: perSource},
	{name: "burst", policy: "rules: [{name: default, limits: [{rate: 1000/s, burst: 100}]}]"},
	{name: "capacity", policy: "capacity: [{rate: 100k/s}]\n" + perSource},
	{name: "auto", policy: "capacity: auto", hold: 100_000},
	{name: "bans", policy: perSource, bans: 1000},
	{name: "reflected", policy: perSource, packets: load{sourcePort: 123, port: 40000}},
	{name: "customers", policy: "customers.yaml"},
	{name: "dns", policy: "dns.yaml"},
	{name: "game", policy: "game.yaml", packets: load{port: 7777}},
	{name: "proxy", policy: "proxy.yaml", packets: load{port: 443, tcpFlags: frame.SYN}},
	{name: "web-syn", policy: "web.yaml", packets: load{port: 443, tcpFlags: frame.SYN}},
	{name: "web-ack", policy: "web.yaml", packets: load{port: 443, tcpFlags: frame.ACK}},
}

func (f flood) load(tb testing.TB) *policy.Policy {
	if filepath.Ext(f.policy) != ".yaml" {
		return parse(tb, f.policy)
	}
	p, err := policy.Load(filepath.Join("../../examples", f.policy), "")
	testbed.Check(tb, err)
	return p
}

func (f flood) start(r *rig) attached {
	p := f.load(r.tb)
	a := r.attach(p)
	if p.AutoCapacity && f.hold == 0 {
		testbed.Check(r.tb, a.Plumbing().SetHolds([]control.Hold{{Rate: 100_000}}, time.Hour))
	}
	if f.hold > 0 {
		testbed.Check(r.tb, a.Plumbing().SetHolds([]control.Hold{{Protocol: policy.UDP, Port: 53, Rate: f.hold}}, time.Hour))
	}
	var banned []netip.Prefix
	for i, entry := range randomAddresses(false)[:f.bans] {
		if banned = append(banned, netip.PrefixFrom(entry.From(), 32)); i%2 == 1 {
			banned[i] = netip.PrefixFrom(netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, byte(i >> 8), byte(i)}), 64)
		}
	}
	if len(banned) > 0 {
		testbed.Check(r.tb, a.maps.Ban(banned, time.Hour))
	}
	return a
}

// BenchmarkFloods is each flood against an LRU hash of token buckets, which gets
// plain IPv4 whatever the limiter does. Each kind of frame takes turns with the baseline
// alone: if a flood paused for a second, that would be calm, and its sources would become known.
func BenchmarkFloods(b *testing.B) {
	for _, f := range floods {
		for _, sources := range sourceCounts {
			b.Run(fmt.Sprintf("%s/sources=%d", f.name, sources), func(b *testing.B) {
				r, ipv4 := newRig(b), f.packets
				ipv4.sources, ipv4.cpus = sources, 1
				ipv6, tagged := ipv4, ipv4
				ipv6.ipv6, tagged.tagged = true, true
				besideBaseline := func(l load, others ...subject) []float64 {
					return r.measure(append([]subject{{program: f.start(r).program, load: l}, {program: r.Lru, load: l.plain()}}, others...)...)
				}
				ns, overIPv6, withTag := besideBaseline(ipv4, subject{program: r.Empty, load: ipv4}), besideBaseline(ipv6), besideBaseline(tagged)
				report(b, ns[2], "empty-ns", ns[1], "lru-ns", ns[0]-ns[2], "above-empty-ns",
					ns[1]/ns[0], "x-lru", overIPv6[1]/overIPv6[0], "x-lru-ipv6", withTag[1]/withTag[0], "x-lru-vlan")
			})
		}
	}
}

// released returns the program of the first release under "--rate 1000/s", which was its fastest policy.
func (r *rig) released() *ebpf.Program {
	host, peer := testbed.Pair(r.tb)
	peer.Exec(r.tb, "ip link set eth0 down")
	host.RunReleased(r.tb, testbed.FirstRelease, "attach", "eth0", "--rate", "1000/s")
	pins, _ := filepath.Glob(filepath.Join(host.BPFFS, "xdplimit/*/program_xdp"))
	program, err := ebpf.LoadPinnedProgram(strings.Join(pins, ""), nil)
	testbed.Check(r.tb, err)
	r.tb.Cleanup(func() { _ = program.Close() })
	return program
}

// BenchmarkFirstRelease takes the mean of several limiters of each version. Two of the
// same can differ by a tenth, by where in memory their tables happen to lie.
func BenchmarkFirstRelease(b *testing.B) {
	const limiters = 8
	for _, sources := range sourceCounts {
		b.Run(fmt.Sprint("sources=", sources), func(b *testing.B) {
			r, l := newRig(b), load{sources: sources, cpus: 1}
			var released, ours float64
			for range limiters {
				ns := r.measure(subject{program: r.released(), load: l}, subject{program: r.limiter(parse(b, perSource)), load: l})
				released, ours = released+ns[0]/limiters, ours+ns[1]/limiters
			}
			report(b, released, "released-ns", ours, "xdplimit-ns", released/ours, "x-released")
		})
	}
}
