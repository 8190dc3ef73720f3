package datapath

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"time"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/policy"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// generator makes policies, and traffic that keeps landing on their edges.
type generator struct {
	*rand.Rand
	addresses []netip.Addr
	ports     []uint16
}

func newGenerator(seed uint64, addresses, ports int) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), ports: []uint16{22, 1, math.MaxUint16}}
	for range addresses {
		g.addresses = append(g.addresses, g.newAddress())
	}
	for range ports {
		g.ports = append(g.ports, uint16(1000+g.IntN(60000))) // clear of DHCP
	}
	return g
}

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

// newAddress returns one anywhere, or a neighbour of an earlier one at any distance.
func (g *generator) newAddress() netip.Addr {
	if len(g.addresses) == 0 || g.oneIn(3) {
		return pick(g.Rand, ipv4(g.Uint32()), ipv6(g.Uint64()>>1|1<<61, g.Uint64()))
	}
	near := pick(g.Rand, g.addresses...).AsSlice()
	near[1+g.IntN(len(near)-1)] ^= 1 << g.IntN(8)
	addr, _ := netip.AddrFromSlice(near)
	return addr
}

// entry returns an address, a prefix or a range that holds a given address.
func (g *generator) entry(addr netip.Addr) netipx.IPRange {
	around := func() netipx.IPRange {
		return netipx.RangeOfPrefix(netip.PrefixFrom(addr, addr.BitLen()-g.IntN(addr.BitLen()*3/4)).Masked())
	}
	return pick(g.Rand, netipx.IPRangeFrom(addr, addr), around(), netipx.IPRangeFrom(around().From(), addr), netipx.IPRangeFrom(addr, around().To()))
}

func listOf(entries ...netipx.IPRange) policy.List {
	return policy.List{{Addresses: policy.NewAddresses(entries)}}
}

func (g *generator) list(most int) policy.List {
	entries := make([]netipx.IPRange, 1+g.IntN(most))
	for i := range entries {
		entries[i] = g.entry(pick(g.Rand, g.addresses...))
	}
	return listOf(entries...)
}

func (g *generator) portRanges() (ranges []policy.PortRange) {
	for range 1 + g.IntN(3) {
		first := pick(g.Rand, g.ports...)
		last := min(int(first)+pick(g.Rand, 0, 0, 1, 300), math.MaxUint16)
		ranges = append(ranges, policy.PortRange{First: first, Last: uint16(last)})
	}
	return ranges
}

// rule has each condition with a chance of one in so many.
func (g *generator) rule(name string, oneIn int) policy.Rule {
	r := policy.Rule{Name: name, Priority: pick(g.Rand, policy.Low, policy.Normal, policy.High)}
	if g.oneIn(oneIn) {
		r.Protocols = pick(g.Rand, []int{policy.TCP}, []int{policy.UDP}, []int{policy.ICMP, policy.ICMPv6}, []int{47})
	}
	if g.oneIn(oneIn) {
		r.Ports = g.portRanges()
	}
	if g.oneIn(oneIn) {
		r.SourcePorts = g.portRanges()
	}
	if g.oneIn(oneIn) {
		r.From = g.list(4)
	}
	if g.oneIn(oneIn) {
		r.To = g.list(4)
	}
	if g.oneIn(3 * oneIn) {
		r.SYN = new(true)
	}
	return r
}

func (g *generator) limit(per policy.Per, algorithm policy.Algorithm) policy.Limit {
	l := policy.Limit{Per: per, Algorithm: algorithm}
	unit, size := policy.Packets, uint64(1)
	if g.oneIn(3) {
		unit, size = policy.Bytes, 333
	}
	if per == policy.PerRule || per == policy.PerHost {
		size *= 5
	} else if l.Sources = 2000; g.oneIn(4) {
		l.IPv4Prefix, l.IPv6Prefix = 8+g.IntN(25), 8+g.IntN(121)
	}
	l.Rate = policy.Rate{Count: size * (1 + g.Uint64N(40)), Unit: unit, Period: pick(g.Rand, 700*time.Millisecond, time.Second, 3*time.Second)}
	switch algorithm {
	case policy.TokenBucket:
		if l.Burst = size * g.Uint64N(30); per == policy.PerSubnet || per == policy.PerDestination {
			l.Sources = 100_000 // buckets in one cache line are overloaded together, which the model leaves out
		}
	case policy.SlidingWindow:
		l.Slices = 2 + g.IntN(59)
	}
	return l
}

// add appends a rule, unless it makes no sense or an earlier one hides it.
func add(p *policy.Policy, r policy.Rule) {
	if p.Rules = append(p.Rules, r); p.Validate() != nil {
		p.Rules = p.Rules[:len(p.Rules)-1]
	}
}

func (g *generator) layeredPolicy() *policy.Policy {
	p := policy.New()
	p.Mode = pick(g.Rand, policy.Enforce, policy.Enforce, policy.Observe)
	if g.oneIn(3) {
		p.Allow, p.Deny = g.list(1), g.list(2)
	}
	for range g.IntN(3) {
		p.Capacity = append(p.Capacity, g.limit(policy.PerHost, policy.TokenBucket))
	}
	for i := range 6 {
		r := g.rule(fmt.Sprint("rule", i), 4+i)
		r.Mode, r.Drop = pick(g.Rand, "", "", "", policy.Enforce, policy.Observe), g.oneIn(8)
		for n := pick(g.Rand, 1, 1, 2, 3, policy.MaxLimitsPerRule); n > 0 && !r.Drop; n-- {
			algorithm := pick(g.Rand, policy.TokenBucket, policy.FixedWindow, policy.SlidingWindow)
			if n == 1 && g.oneIn(4) {
				algorithm = policy.LeakyBucket
			}
			r.Limits = append(r.Limits, g.limit(pick(g.Rand, policy.PerSource, policy.PerSource, policy.PerSubnet, policy.PerDestination, policy.PerRule), algorithm))
		}
		add(p, r)
	}
	return p
}

func (g *generator) port() uint16 {
	return pick(g.Rand, g.ports...) + pick[uint16](g.Rand, 0, 0, 0, 1, math.MaxUint16)
}

func (g *generator) packet() frame.Packet {
	source, destination := pick(g.Rand, g.addresses...), pick(g.Rand, g.addresses...)
	if source.Is4() != destination.Is4() {
		destination = source
	}
	p := frame.Packet{
		Source: source, Destination: destination, SourcePort: g.port(), Port: g.port(),
		Protocol: pick[uint8](g.Rand, policy.TCP, policy.TCP, policy.UDP, policy.UDP, policy.ICMP, 47), Type: 8,
		Flags:  pick[uint8](g.Rand, frame.SYN, frame.ACK, frame.SYN|frame.ACK),
		Length: pick(g.Rand, 100, 100, 333, 1500),
	}
	if g.oneIn(10) {
		p.Fragment.Offset = 64
	}
	if g.oneIn(10) {
		p.VLANs = []uint16{7}
	}
	return p
}
