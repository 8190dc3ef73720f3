package signature

import "github.com/xdplimit/xdplimit/policy"

// service is a kind of packet whose senders can be compared with each other. A
// crowd at one port, or of SYNs, differs from the host's usual mix and is no flood.
type service struct {
	protocol, port int32
	attempt        bool
}

func serviceOf(p *packet) service {
	flags := p.header[policy.FieldTCPFlags]
	attempt := flags != missing && flags&(policy.FlagSYN|policy.FlagACK) == policy.FlagSYN
	return service{p.header[policy.FieldProtocol], p.header[policy.FieldPort], attempt}
}

func (s service) anyPort() service { return service{s.protocol, missing, s.attempt} }

func (s service) holds(p *packet) bool {
	own := serviceOf(p)
	return s == own || s == own.anyPort()
}

// group is the pressed packets of one service, or of all the ports of a protocol that see little each.
type group struct {
	service
	pressed packets
	// references are sets of calm packets, in each of which a signature must be rare.
	references []packets
}

func (e *evidence) groups() (groups []*group) {
	pressed, calm := countServices(e.pressed), countServices(e.calm)
	groupOf := func(p *packet) service {
		s := serviceOf(p)
		if calm[s] < fewestSamples && pressed[s] < len(e.pressed)/20 {
			return s.anyPort()
		}
		return s
	}
	byService := map[service]*group{}
	for _, p := range e.pressed {
		s := groupOf(p)
		if byService[s] == nil {
			byService[s] = &group{service: s}
			groups = append(groups, byService[s])
		}
		byService[s].pressed = append(byService[s].pressed, p)
	}
	for _, g := range groups {
		if len(g.pressed) < e.smallest() {
			continue
		}
		reached := e.calm.where(g.holds)
		if len(reached) >= fewestSamples {
			g.references = append(g.references, reached)
		}
		// Among all ports, the clients of a busy one would hide those of the quiet ones.
		own := reached.where(func(p *packet) bool { return groupOf(p) == g.service })
		if len(own) >= fewestSamples && len(own) < len(reached) {
			g.references = append(g.references, own)
		}
	}
	return groups
}

func countServices(all packets) map[service]int {
	counts := map[service]int{}
	for _, p := range all {
		counts[serviceOf(p)]++
	}
	return counts
}
