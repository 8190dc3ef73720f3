package traffic

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/xdplimit/xdplimit/policy"
)

// MaxTalkers is how many of the heaviest of each kind can be asked for.
const MaxTalkers = 1000

// tally holds the heaviest of a stretch of time.
type tally struct {
	sources, subnets heaviest[network]
	ports            heaviest[port]
	packets, samples uint64
}

func newTally() *tally {
	return &tally{sources: heaviest[network]{}, subnets: heaviest[network]{}, ports: heaviest[port]{}}
}

func (t *tally) add(p *Packet) {
	t.packets += p.Weight
	t.samples++
	if !p.Source.IsValid() {
		return
	}
	more := p.load()
	t.sources.add(sourceOf(p.Source), more)
	t.subnets.add(subnetOf(p.Source), more)
	t.ports.add(port{uint8(p.Protocol), p.Port}, more)
}

// trim makes a finished tally small enough to keep a minute of them.
func (t *tally) trim() {
	t.sources, t.subnets, t.ports = trimmed(t.sources), trimmed(t.subnets), trimmed(t.ports)
}

func (t *tally) merge(other *tally) {
	t.packets += other.packets
	t.samples += other.samples
	t.sources.merge(other.sources)
	t.subnets.merge(other.subnets)
	t.ports.merge(other.ports)
}

func (h heaviest[K]) merge(other heaviest[K]) {
	for key, l := range other {
		h[key] = h[key].plus(l)
	}
}

// port is a destination port, or a protocol that has none.
type port struct {
	protocol uint8
	number   uint16
}

func (p port) String() string {
	name := ProtocolName(int(p.protocol))
	if p.number == 0 {
		return name
	}
	return name + "/" + strconv.Itoa(int(p.number))
}

func (p port) compare(other port) int {
	return cmp.Or(cmp.Compare(p.protocol, other.protocol), cmp.Compare(p.number, other.number))
}

// ProtocolName returns the word for an IP protocol.
func ProtocolName(protocol int) string {
	switch protocol {
	case policy.TCP:
		return "tcp"
	case policy.UDP:
		return "udp"
	case policy.ICMP:
		return "icmp"
	case policy.ICMPv6:
		return "icmpv6"
	}
	return "protocol " + strconv.Itoa(protocol)
}

// Talker is a source, a subnet or a port, and what it offered.
type Talker struct {
	Name string `json:"name"`
	Rate
	// Dropped is how many of its packets a second were dropped, or would have been.
	Dropped float64 `json:"dropped_per_second"`
	// Margin is how many packets a second sampling may be out by, 19 times in 20.
	Margin float64 `json:"margin"`
}

// Rate is traffic in a second.
type Rate struct {
	Packets float64 `json:"packets_per_second"`
	Bytes   float64 `json:"bytes_per_second"`
}

type talkerKey[K any] interface {
	comparable
	compare(K) int
	String() string
}

// ranked returns the keys, the heaviest first.
func ranked[K talkerKey[K]](h heaviest[K]) []K {
	type entry struct {
		key     K
		packets uint64
	}
	entries := make([]entry, 0, len(h))
	for key, l := range h {
		entries = append(entries, entry{key, l.packets})
	}
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(b.packets, a.packets), a.key.compare(b.key))
	})
	keys := make([]K, len(entries))
	for i, e := range entries {
		keys[i] = e.key
	}
	return keys
}

func trimmed[K talkerKey[K]](h heaviest[K]) heaviest[K] {
	if len(h) <= MaxTalkers {
		return h
	}
	kept := make(heaviest[K], MaxTalkers)
	for _, key := range ranked(h)[:MaxTalkers] {
		kept[key] = h[key]
	}
	return kept
}

// talkers lists the heaviest keys of what was seen over a time. It leaves out
// those with so few samples that chance alone could have put them there.
func talkers[K talkerKey[K]](h heaviest[K], over time.Duration, oneIn float64, most int) []Talker {
	list := []Talker{}
	for _, key := range ranked(h) {
		l := h[key]
		// One more sample's worth, since a key seen only while every packet was has no variance of its own.
		margin := 2 * math.Sqrt(l.variance+oneIn*(oneIn-1))
		if margin <= float64(l.packets)/2 && len(list) < most {
			list = append(list, Talker{key.String(), rateOf(l.packets, l.bytes, over), perSecond(float64(l.dropped), over), perSecond(margin, over)})
		}
	}
	return list
}

func rateOf(packets, bytes uint64, over time.Duration) Rate {
	return Rate{perSecond(float64(packets), over), perSecond(float64(bytes), over)}
}

func perSecond(count float64, over time.Duration) float64 {
	return math.Round(count/over.Seconds()*100) / 100
}
