package suggest

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/policy"
)

const (
	// Below this many packets a second, from one source or from new ones, nothing is called a flood.
	floodRate = 1000
	// From here up, ports are mostly those that the host's own connections go out from.
	firstEphemeral = 32768
	// Each service takes up to four rules, and a policy has 256.
	mostServices = 60
	mostProxies  = 64
)

// Findings is what a survey shows.
type Findings struct {
	Length   time.Duration
	Live     bool // from the host, and not from a capture
	Local    []string
	Services []Service
	Other    Service // all that goes to none of them
	// Forged is the most new sources in a second, if they look forged.
	Forged  int
	Refused float64 // packets a second that the running limiter refused
}

// Service is one that listens or that got traffic, with its sources sorted into kinds.
type Service struct {
	sockets.Service
	Program string
	Tunnel  string // its kind, if it is one
	Packets int

	Clients, Proxies, Flooders Group
}

// Group is some of a service's sources.
type Group struct {
	Sources           []netip.Prefix // the busiest first
	Packets, Attempts Peak
}

// Peak is the most that any one source sent in a second.
type Peak struct {
	Rate   int
	Source netip.Prefix
}

// Flooded reports whether the survey seems to have been taken during a flood.
func (f *Findings) Flooded() bool {
	flooded := func(s Service) bool { return len(s.Flooders.Sources) > 0 }
	return f.Forged > 0 || f.Refused >= floodRate || flooded(f.Other) || slices.ContainsFunc(f.Services, flooded)
}

// Findings sorts out what has been added.
func (s *Survey) Findings() *Findings {
	f := &Findings{Length: s.length(), Live: s.listening != nil, Local: s.local, Refused: float64(s.refused) / max(s.length().Seconds(), 1)}
	senders := map[sockets.Service][]*sender{}
	for service := range s.listening {
		senders[service] = nil
	}
	for key, from := range s.senders {
		senders[key.service] = append(senders[key.service], from)
	}
	f.Forged = s.forged(senders[anyService])
	all := total(senders[anyService])
	delete(senders, anyService)
	for service, from := range senders {
		if s.isService(service, from, all) {
			f.Services = append(f.Services, s.describe(service, from))
		}
	}
	slices.SortFunc(f.Services, func(a, b Service) int { return cmp.Or(b.Packets-a.Packets, a.Compare(b.Service)) })
	f.Services = f.Services[:min(len(f.Services), mostServices)]
	slices.SortFunc(f.Services, func(a, b Service) int { return a.Compare(b.Service) })
	for _, service := range f.Services {
		delete(senders, service.Service)
	}
	f.Other = s.describe(anyService, s.pool(senders))
	return f
}

func total(senders []*sender) (packets int) {
	for _, from := range senders {
		packets += from.packets.total
	}
	return packets
}

// forged looks for many new sources of which few come back.
func (s *Survey) forged(sources []*sender) int {
	const fewSamples = 3
	quiet := s.forgotten
	for _, from := range sources {
		if from.samples <= fewSamples {
			quiet++
		}
	}
	if s.newcomers.peak < floodRate || 10*quiet < 7*(len(sources)+s.forgotten) {
		return 0
	}
	return s.newcomers.peak
}

// isService tells a service from a port that was scanned, or that answers came back to.
func (s *Survey) isService(service sockets.Service, senders []*sender, all int) bool {
	const fewestPackets, fewestSources, dhcpClient, dhcp6Client = 20, 3, 68, 546
	_, listens := s.listening[service]
	packets := total(senders)
	switch {
	case tunnels[service] != "":
		return listens || packets >= fewestPackets
	case service.Port == 0 || service.Protocol == policy.UDP && (service.Port == dhcpClient || service.Port == dhcp6Client):
		return false
	case listens:
		return service.Protocol == policy.TCP || service.Port < firstEphemeral || packets >= fewestPackets
	case packets < fewestPackets:
		return false
	case service.Port < firstEphemeral:
		return service.Port < 1024 || len(senders) >= fewestSources || packets >= all/100
	}
	return len(senders) >= fewestSources && packets >= all/100
}

var tunnels = map[sockets.Service]string{
	{Protocol: 4}: "ipip", {Protocol: 41}: "sit", {Protocol: 47}: "gre", {Protocol: 50}: "esp",
	{Protocol: policy.UDP, Port: 1194}: "openvpn", {Protocol: policy.TCP, Port: 1194}: "openvpn",
	{Protocol: policy.UDP, Port: 1701}: "l2tp", {Protocol: policy.UDP, Port: 4500}: "ipsec",
	{Protocol: policy.UDP, Port: 4789}: "vxlan", {Protocol: policy.UDP, Port: 8472}: "vxlan",
	{Protocol: policy.UDP, Port: 6081}: "geneve", {Protocol: policy.UDP, Port: 41641}: "tailscale",
	{Protocol: policy.UDP, Port: 51820}: "wireguard",
}

// pool joins what each source sent to several services. Their peaks may not
// have come in the same second, so the sum is cut to the source's peak in all.
func (s *Survey) pool(senders map[sockets.Service][]*sender) []*sender {
	pooled := map[netip.Prefix]*sender{}
	for _, from := range slices.Concat(slices.Collect(maps.Values(senders))...) {
		sum := cmp.Or(pooled[from.source], &sender{source: from.source})
		sum.packets.total += from.packets.total
		sum.packets.peak += from.packets.peak
		sum.attempts.total += from.attempts.total
		sum.bytes += from.bytes
		if whole := s.senders[pair{anyService, from.source}]; whole != nil {
			sum.packets.peak = min(sum.packets.peak, whole.packets.peak)
		}
		pooled[from.source] = sum
	}
	return slices.Collect(maps.Values(pooled))
}

func (s *Survey) describe(id sockets.Service, senders []*sender) Service {
	service := Service{Service: id, Program: s.listening[id], Tunnel: tunnels[id], Packets: total(senders)}
	if service.Program == kernel && id.Protocol == policy.UDP {
		service.Tunnel = cmp.Or(service.Tunnel, "tunnel")
	}
	slices.SortFunc(senders, func(a, b *sender) int {
		return cmp.Or(b.packets.peak-a.packets.peak, a.source.Addr().Compare(b.source.Addr()))
	})
	for _, from := range senders {
		typical := 0 // a lone source has nothing to be compared with
		if len(senders) > 1 {
			typical = senders[len(senders)/2].packets.peak
		}
		switch {
		case service.Tunnel == "" && from.floods(id, typical):
			service.Flooders.add(from)
		case service.Tunnel == "" && len(service.Proxies.Sources) < mostProxies && from.isProxy(id, typical, s.length()):
			service.Proxies.add(from)
		default:
			service.Clients.add(from)
		}
	}
	return service
}

// floods is false for an upload, whose packets are large, and for the acknowledgements of a download.
func (s *sender) floods(service sockets.Service, typical int) bool {
	const largePacket = 1000
	onlyAttempts := 10*s.attempts.total >= 8*s.packets.total
	if service.Protocol == policy.TCP {
		return onlyAttempts && s.attempts.peak >= floodRate/2
	}
	return s.packets.peak >= max(floodRate, 20*typical) && s.bytes < largePacket*s.packets.total
}

// isProxy looks for a source that is busy all the time, with many connections or far ahead of the rest.
func (s *sender) isProxy(service sockets.Service, typical int, length time.Duration) bool {
	const busy = 50 // packets a second
	seconds := max(length.Seconds(), 1)
	if float64(s.packets.seconds) < 0.8*seconds || float64(s.packets.total) < busy*seconds {
		return false
	}
	if service.Protocol == policy.TCP {
		return s.usesManyPorts()
	}
	return typical > 0 && s.packets.peak >= 10*typical
}

func (g *Group) add(from *sender) {
	g.Sources = append(g.Sources, from.source)
	if from.packets.peak > g.Packets.Rate {
		g.Packets = Peak{from.packets.peak, from.source}
	}
	if from.attempts.peak > g.Attempts.Rate {
		g.Attempts = Peak{from.attempts.peak, from.source}
	}
}
