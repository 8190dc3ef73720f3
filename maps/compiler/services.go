package compiler

import (
	"net/netip"
	"slices"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// The ports and protocols of control_traffic.h.
var (
	controlPorts = []uint16{
		bpf.PortDHCPServer, bpf.PortDHCPClient, bpf.PortDHCP6Client, bpf.PortDHCP6Server, bpf.PortBgp,
		bpf.PortRip, bpf.PortRipng, bpf.PortHsrp, bpf.PortHsrp6, bpf.PortBfd, bpf.PortBfdEcho, bpf.PortBabel,
	}
	routingProtocols = []int{bpf.ProtocolEigrp, bpf.ProtocolOspf, bpf.ProtocolPim, bpf.ProtocolVrrp}
)

const igmp = 2

// widestService is the widest range of ports that a rule can be said to name as
// a service. A wider one, such as 1024-65535, takes in the host's own clients.
const widestService = 1 << 14

// services marks the ports and protocols that are special to the host.
func (c *compiler) services() {
	for _, protocol := range []int{policy.ICMP, policy.ICMPv6, igmp} {
		c.out.Classes[bpf.AtProtocol+protocol] |= bpf.MayBeControl
	}
	for _, protocol := range routingProtocols {
		if !slices.ContainsFunc(c.Policy.Rules, func(r policy.Rule) bool { return slices.Contains(r.Protocols, protocol) }) {
			c.out.Classes[bpf.AtProtocol+protocol] |= bpf.MayBeControl
		}
	}
	for _, port := range controlPorts {
		if !slices.ContainsFunc(c.Policy.Rules, func(r policy.Rule) bool { return namesControlPort(&r, port) }) {
			c.out.Classes[bpf.AtPort+int(port)] |= bpf.MayBeControl
		}
	}
	c.markPorts(bpf.IsAdminPort, c.AdminPorts())
	c.markPorts(bpf.IsOutgoingPort, append([]policy.PortRange{{First: 32768, Last: 60999}}, c.Host.OutgoingPorts...))
	c.markPorts(bpf.IsServedPort, servedPorts(c.Policy))
	for i, subnet := range c.Host.Subnets[:min(len(c.Host.Subnets), bpf.MaxSubnets)] {
		c.out.Subnets[i] = bpf.PrefixOf(subnet)
		c.out.SubnetCount++
	}
	c.tunnels()
}

func (c *compiler) tunnels() {
	for i, t := range c.Host.Tunnels[:min(len(c.Host.Tunnels), bpf.MaxTunnels)] {
		c.out.Tunnels[i] = bpf.Tunnel{Peer: bpf.PrefixOf(netip.PrefixFrom(t.Peer, t.Peer.BitLen())), Protocol: uint32(t.Protocol), Port: uint32(t.Port)}
		c.out.TunnelCount++
		if t.Port == 0 {
			c.out.Classes[bpf.AtProtocol+int(t.Protocol)] |= bpf.MayBeControl
		} else {
			c.out.Classes[bpf.AtPort+int(t.Port)] |= bpf.MayBeControl
		}
	}
}

func (c *compiler) markPorts(flag uint16, ranges []policy.PortRange) {
	for _, r := range policy.MergePorts(ranges) {
		for port := int(r.First); port <= int(r.Last); port++ {
			c.out.Classes[bpf.AtPort+port] |= flag
		}
	}
}

// names reports whether the ranges single out a port. A wide range that happens to
// hold it does not count: dropping "1-1023" must not cost the host its DHCP lease.
func names(ranges []policy.PortRange, port uint16) bool {
	return slices.ContainsFunc(ranges, func(p policy.PortRange) bool {
		return p.First <= port && port <= p.Last && p.Last-p.First <= 1
	})
}

func namesControlPort(r *policy.Rule, port uint16) bool {
	protocol := policy.UDP
	if port == bpf.PortBgp {
		protocol = policy.TCP
	}
	// A rule against reflection names RIP's port as a source, and is not about the link's own routers.
	isDHCP := port == bpf.PortDHCPServer || port == bpf.PortDHCPClient || port == bpf.PortDHCP6Client || port == bpf.PortDHCP6Server
	return r.MayMatch(protocol) && (names(r.Ports, port) || isDHCP && names(r.SourcePorts, port))
}

func (c *compiler) namesAdminPort(r *policy.Rule) bool {
	admin := c.AdminPorts()
	return slices.ContainsFunc(r.Ports, func(p policy.PortRange) bool {
		return p.Last-p.First <= 1 && (policy.HasPort(admin, p.First) || policy.HasPort(admin, p.Last))
	})
}

func servedPorts(p *policy.Policy) (served []policy.PortRange) {
	for i := range p.Rules {
		for _, ports := range p.Rules[i].Ports {
			if r := &p.Rules[i]; !r.Drop && r.MayMatch(policy.UDP) && ports.Last-ports.First < widestService {
				served = append(served, ports)
			}
		}
	}
	return served
}
