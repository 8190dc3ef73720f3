package clients

import (
	"slices"

	"github.com/xdplimit/xdplimit/policy"
)

// Objection says why no command is offered.
type Objection string

// The objections.
const (
	HitsClients Objection = "real clients send that too"
	HitsNames   Objection = "ordinary DNS names can match that too"
	Unchecked   Objection = "too little calm traffic has been seen to check it"
)

const (
	// offeredFor bounds the harm to any client that the sample has missed.
	offeredFor = "10m"
	// fewestWitnesses is how many sampled packets a command must have had the chance to hit.
	fewestWitnesses = 50
)

// Offer returns the command that drops what some conditions match, or else why it is not safe. It is
// safe if it matches no packet in the model, and the model has enough packets to tell. The ports are
// those that the flood is aimed at, if the conditions do not say.
func (m *Model) Offer(c *policy.Conditions, ports ...policy.PortRange) (command string, objection Objection) {
	switch {
	case m.hits(c):
		return "", HitsClients
	case !m.canTell(c, ports):
		return "", Unchecked
	case m.hits(forAnyName(c)):
		return "", HitsNames
	}
	return c.DropCommand() + " --for " + offeredFor, ""
}

func (m *Model) hits(c *policy.Conditions) bool {
	return harmTo(m.Calm, c).Hit > 0 || harmTo(m.Flooded, c).Hit > 0
}

// forAnyName leaves out what depends on the name in a DNS query. No sample holds all
// the names that clients ask for, and any length or run of bytes fits some of them.
func forAnyName(c *policy.Conditions) *policy.Conditions {
	const dnsPort = 53
	wider := *c
	if slices.Contains(c.Protocols, policy.UDP) && policy.HasPort(c.Ports, dnsPort) {
		wider.Length, wider.Payload = nil, nil
	}
	return &wider
}

// canTell reports whether the model has enough packets of each service that the conditions put at risk.
func (m *Model) canTell(c *policy.Conditions, ports []policy.PortRange) bool {
	witnesses := m.Calm
	// Clients that were there before a flood send no greetings in it, so they cannot speak for what packets hold.
	if c.Length == nil && c.Payload == nil && c.TCPFlags == nil {
		witnesses = slices.Concat(m.Calm, m.Flooded)
	}
	return !slices.ContainsFunc(services(c, ports), func(service policy.Conditions) bool {
		matcher, n := service.Matcher(), 0
		for i := range witnesses {
			n += witnesses[i].count(matcher)
		}
		return n < fewestWitnesses
	})
}

// services returns the kinds of traffic that conditions pick from. A TCP port's connection attempts are one of their own.
func services(c *policy.Conditions, flooded []policy.PortRange) (all []policy.Conditions) {
	const firstClientPort = 1024
	fromServers := c.Ports == nil && c.SourcePorts != nil && c.SourcePorts[len(c.SourcePorts)-1].Last < firstClientPort
	if fromServers || !slices.Contains(c.Protocols, policy.TCP) && !slices.Contains(c.Protocols, policy.UDP) {
		return []policy.Conditions{{}} // most hosts have no such clients, which any traffic can show
	}
	service := policy.Conditions{Protocols: c.Protocols}
	if slices.Contains(c.TCPFlags, policy.FlagSYN) {
		service.TCPFlags = []int{policy.FlagSYN}
	}
	all = append(all, service)
	for _, ports := range slices.Concat(c.Ports, flooded) {
		service.Ports = []policy.PortRange{ports}
		all = append(all, service)
	}
	return all
}
