package maps

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

const portCount = 1 << 16

func include(set *bpf.RuleSet, rule int, included bool) {
	if included {
		set.Words[rule/64] |= 1 << (rule % 64)
	}
}

// conditions fills the rule sets of rules.h that live in the generation.
func (c *compiler) conditions() {
	out, rules := c.out, c.Policy.Rules
	for i := range rules {
		r := &rules[i]
		include(&out.IfUnlistedSource, i, len(r.From) == 0)
		include(&out.IfUnlistedDestination, i, len(r.To) == 0)
		include(&out.IfNoPorts, i, len(r.Ports) == 0 && len(r.SourcePorts) == 0)
		include(&out.IfNotSYN, i, r.SYN == nil || !*r.SYN)
		protocols := r.MatchedProtocols()
		for protocol := range out.IfProtocol {
			include(&out.IfProtocol[protocol], i, protocols == nil || slices.Contains(protocols, protocol))
		}
	}
	out.PortTable, out.SourcePortTable = c.Tables[portsKey].Slot, c.Tables[sourcePortsKey].Slot
	out.Sources, out.Destinations = c.Tables[sourcesKey].listIndex(), c.Tables[destinationsKey].listIndex()
	c.feature(bpf.UsesSourceLists, out.Sources.Slot != bpf.NoTable)
	c.feature(bpf.UsesConditions, len(rules) > 0 && !rules[0].MatchesEverything())
}

// planPorts plans the table of the rules that each port can match, if any rule names one.
func (p *planner) planPorts(key string, portsOf func(*policy.Rule) []policy.PortRange) {
	rules := p.planned.Policy.Rules
	ports, named := make([][]policy.PortRange, len(rules)), false
	for i := range rules {
		ports[i] = portsOf(&rules[i])
		named = named || len(ports[i]) > 0
	}
	shape := fingerprint(ports)
	if named && !p.reuse(key, shape) {
		p.create(key, Table{Shape: shape, Lines: linesFor(portCount * bpf.RuleSetWords)}, func(words []uint64) error {
			fillPorts(view[bpf.RuleSet](words), ports)
			return nil
		})
	}
}

func fillPorts(sets []bpf.RuleSet, ports [][]policy.PortRange) {
	var anyPort bpf.RuleSet
	for rule, ranges := range ports {
		include(&anyPort, rule, len(ranges) == 0)
	}
	for port := range sets {
		sets[port] = anyPort
	}
	for rule, ranges := range ports {
		eachPort(ranges, func(port int) { include(&sets[port], rule, true) })
	}
}

// eachPort visits a port once, however many of the ranges hold it.
func eachPort(ranges []policy.PortRange, visit func(port int)) {
	next := 0
	byFirst := func(a, b policy.PortRange) int { return int(a.First) - int(b.First) }
	for _, r := range slices.SortedFunc(slices.Values(ranges), byFirst) {
		for next = max(next, int(r.First)); next <= int(r.Last); next++ {
			visit(next)
		}
	}
}

func fingerprint(value any) string {
	hash := sha256.New()
	fmt.Fprint(hash, value)
	return fmt.Sprintf("%.16x", hash.Sum(nil))
}

// ports fills in the ports that are special to the host.
func (c *compiler) ports() {
	add := func(set *bpf.PortSet, ranges []policy.PortRange) {
		eachPort(ranges, func(port int) { set.Words[port/64] |= 1 << (port % 64) })
	}
	add(&c.out.AdminPorts, c.Policy.AdminPorts)
	outgoing := outgoingPorts()
	add(&c.out.OutgoingPorts, outgoing)
	c.out.FirstOutgoingPort = uint32(min(outgoing[0].First, outgoing[len(outgoing)-1].First))
	for bit, port := range []uint16{bpf.DHCPServer, bpf.DHCPClient, bpf.DHCP6Client, bpf.DHCP6Server} {
		if slices.ContainsFunc(c.Policy.Rules, func(r policy.Rule) bool { return namesUDPPort(&r, port) }) {
			c.out.NamedDHCPPorts |= 1 << bit
		}
	}
}

// namesUDPPort does not count a wide range that happens to hold the port:
// dropping "1-1023" must not cost the host its lease.
func namesUDPPort(r *policy.Rule, port uint16) bool {
	return slices.Contains(r.MatchedProtocols(), policy.UDP) &&
		slices.ContainsFunc(slices.Concat(r.Ports, r.SourcePorts), func(p policy.PortRange) bool {
			return p.First <= port && port <= p.Last && p.Last-p.First <= 1
		})
}

// outgoingPorts returns Linux's usual range, which containers have, and this
// namespace's own. The program finds any others by itself.
func outgoingPorts() []policy.PortRange {
	ranges := []policy.PortRange{{First: 32768, Last: 60999}}
	text, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	var own policy.PortRange
	if _, err := fmt.Sscan(string(text), &own.First, &own.Last); err == nil {
		ranges = append(ranges, own)
	}
	return ranges
}
