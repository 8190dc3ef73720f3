package control

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/control/guard"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/maps/compiler"
	"github.com/xdplimit/xdplimit/policy"
)

// findHost returns what a generation depends on beside its policy. What cannot be read is left out.
func findHost(look *guard.Look, p *policy.Policy, earlier maps.Host, filtered []int) maps.Host {
	host := maps.Host{AdminPorts: earlier.AdminPorts, Subnets: subnets(), OutgoingPorts: outgoingPorts(), Tunnels: tunnels(filtered)}
	if p.FindsAdminPorts() {
		if ports, err := look.AdminPorts(earlier.AdminPorts...); err == nil {
			host.AdminPorts = ports
		}
	}
	return host
}

// FollowHost commits the live policy again if the host's admin ports, subnets, tunnels or
// outgoing ports have changed, and reports whether they had.
func (l Plumbing) FollowHost() (changed bool, err error) {
	live, err := l.live()
	if err != nil || l.awaitsConfirm(live) {
		return false, err
	}
	filtered, err := l.indexes()
	if err != nil || findHost(&guard.Look{}, live.Policy, live.Host, filtered).Equal(live.Host) {
		return false, err
	}
	outcome, err := l.Change(func(*policy.Policy) error { return nil }, Options{})
	if err != nil {
		return false, err
	}
	return true, errors.Join(outcome.Warnings...)
}

// subnets returns those of the host's addresses, the oldest interfaces first.
// The program has room for only so many, and containers' come later.
func subnets() (found []netip.Prefix) {
	addresses, _ := probe.Addresses()
	slices.SortStableFunc(addresses, func(a, b netlink.Addr) int { return a.LinkIndex - b.LinkIndex })
	for _, address := range addresses {
		network := address.IPNet
		if address.Peer != nil {
			network = address.Peer
		}
		prefix, ok := netipx.FromStdIPNet(network)
		if ok && prefix.Addr().IsGlobalUnicast() && !slices.Contains(found, prefix.Masked()) {
			found = append(found, prefix.Masked())
		}
	}
	return found
}

func outgoingPorts() []policy.PortRange {
	ports, err := probe.Sysctl("net.ipv4.ip_local_port_range")
	if err != nil || len(ports) != 2 {
		return nil
	}
	return []policy.PortRange{{First: uint16(ports[0]), Last: uint16(ports[1])}}
}

// tunnels returns the outer ends of those that are filtered, whose packets would otherwise be charged twice.
func tunnels(filtered []int) (found []compiler.Tunnel) {
	if len(filtered) < 2 {
		return nil
	}
	for _, index := range slices.Sorted(slices.Values(filtered)) {
		if device, err := netlink.LinkByIndex(index); err == nil {
			for _, outer := range probe.Outers(device) {
				found = append(found, compiler.Tunnel(outer))
			}
		}
	}
	return found
}

// forgetTunnels limits the outer packets of tunnels that are no longer filtered. The caller holds the lock.
func (l *Limiter) forgetTunnels(live *maps.Live, filtered []int) error {
	if slices.Equal(live.Host.Tunnels, tunnels(filtered)) {
		return nil
	}
	c, err := l.prepare(live, filtered, func(*maps.Setting) error { return nil }, Options{})
	if err != nil {
		return err
	}
	return l.commit(c)
}
