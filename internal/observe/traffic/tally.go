package traffic

import (
	"cmp"
	"net/netip"
	"strconv"
	"time"

	"github.com/xdplimit/xdplimit/policy"
)

// Tally holds the heaviest of each kind over a stretch of time.
type Tally struct {
	sources, subnets   heaviest[network]
	destinations       heaviest[address]
	ports, sourcePorts heaviest[port]
	domains, dnsTypes  heaviest[word]
	packets, samples   uint64
}

// NewTally returns one that has seen nothing.
func NewTally() *Tally { return &Tally{} }

// Add counts a packet.
func (t *Tally) Add(p *Packet) {
	t.packets += p.Weight
	t.samples++
	if !p.Source.IsValid() {
		return
	}
	more := p.load()
	t.sources.add(sourceOf(p.Source), more)
	t.subnets.add(subnetOf(p.Source), more)
	t.destinations.add(address{p.Destination}, more)
	t.ports.add(port{uint16(p.Protocol), p.Port}, more)
	if p.SourcePort != 0 {
		t.sourcePorts.add(port{uint16(p.Protocol), p.SourcePort}, more)
	}
	if q := p.Question; q != nil {
		t.domains.add(word(q.Name.Domain().String()), more)
		t.dnsTypes.add(word(q.Type.String()), more)
	}
}

// trim makes a finished tally small enough to keep a minute of them.
func (t *Tally) trim() {
	t.sources, t.subnets, t.destinations = trimmed(t.sources), trimmed(t.subnets), trimmed(t.destinations)
	t.ports, t.sourcePorts = trimmed(t.ports), trimmed(t.sourcePorts)
	t.domains, t.dnsTypes = trimmed(t.domains), trimmed(t.dnsTypes)
}

func (t *Tally) merge(other *Tally) {
	t.packets += other.packets
	t.samples += other.samples
	t.sources.merge(other.sources)
	t.subnets.merge(other.subnets)
	t.destinations.merge(other.destinations)
	t.ports.merge(other.ports)
	t.sourcePorts.merge(other.sourcePorts)
	t.domains.merge(other.domains)
	t.dnsTypes.merge(other.dnsTypes)
}

// Talkers are the heaviest of each kind, by the packets that they offered.
type Talkers struct {
	Sources      []Talker `json:"sources"`
	Subnets      []Talker `json:"subnets"`
	Ports        []Talker `json:"ports"`
	Destinations []Talker `json:"destinations"`
	SourcePorts  []Talker `json:"source_ports"`
	Domains      []Talker `json:"domains"` // of DNS queries
	DNSTypes     []Talker `json:"dns_types"`
}

// Talkers lists at most so many of each kind, with their mean rates over a time.
func (t *Tally) Talkers(over time.Duration, most int) Talkers {
	return Talkers{
		Sources: talkers(t, t.sources, over, most), Subnets: talkers(t, t.subnets, over, most), Ports: talkers(t, t.ports, over, most),
		Destinations: talkers(t, t.destinations, over, most), SourcePorts: talkers(t, t.sourcePorts, over, most),
		Domains: talkers(t, t.domains, over, most), DNSTypes: talkers(t, t.dnsTypes, over, most),
	}
}

// oneIn is how many packets a sample stands for on average.
func (t *Tally) oneIn() float64 { return max(1, float64(t.packets)/float64(max(t.samples, 1))) }

type address struct{ netip.Addr }

func (a address) compare(other address) int { return a.Compare(other.Addr) }

type word string

func (w word) String() string         { return string(w) }
func (w word) compare(other word) int { return cmp.Compare(w, other) }

// port is a port of a protocol, or a protocol that has none.
type port struct {
	protocol, number uint16 // with no padding between them, a map hashes both at once
}

func (p port) String() string {
	name := protocolName(int(p.protocol))
	if p.number == 0 {
		return name
	}
	return name + "/" + strconv.Itoa(int(p.number))
}

func (p port) compare(other port) int {
	return cmp.Or(cmp.Compare(p.protocol, other.protocol), cmp.Compare(p.number, other.number))
}

// protocolName returns the word that top's JSON has for an IP protocol.
func protocolName(protocol int) string {
	names := map[int]string{policy.TCP: "tcp", policy.UDP: "udp", policy.ICMP: "icmp", policy.ICMPv6: "icmpv6"}
	return cmp.Or(names[protocol], "protocol "+strconv.Itoa(protocol))
}
