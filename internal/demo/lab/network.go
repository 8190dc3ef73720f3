package lab

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/frame"
)

// Interface is the name of every host's link.
const Interface = "eth0"

// Host is a namespace with an Interface. Host number n is 192.0.2.n/24 and 2001:db8:0:n::1/48 (n in
// hexadecimal), so that hosts are neighbours but separate sources in both families.
type Host struct {
	*Namespace
	MAC        frame.MAC
	IPv4, IPv6 netip.Addr

	farEnd  *Namespace // of the Interface
	farName string
}

// Pair makes hosts 1 and 2, joined by a veth pair.
func (l *Lab) Pair() (server, client *Host, err error) {
	if server, err = l.host(1); err != nil {
		return nil, nil, err
	}
	if client, err = l.host(2); err != nil {
		return nil, nil, err
	}
	return server, client, Join(server, client)
}

// Join gives two hosts their Interface and its addresses, as the ends of one veth pair. Pair calls
// it; call it again to recreate an Interface that was deleted.
func Join(a, b *Host) error {
	if err := Veth(a.Namespace, Interface, b.Namespace, Interface); err != nil {
		return err
	}
	a.farEnd, a.farName, b.farEnd, b.farName = b.Namespace, Interface, a.Namespace, Interface
	if err := a.configure(); err != nil {
		return err
	}
	return b.configure()
}

// Switch makes hosts 1 to count, joined by a bridge that has a namespace of its own.
func (l *Lab) Switch(count int) ([]*Host, error) {
	fabric, err := l.Namespace()
	if err != nil {
		return nil, err
	}
	// Without IPv6 and snooping the bridge sends nothing of its own.
	_ = fabric.Set("ipv6/conf/default/disable_ipv6", "1")
	bridge := &netlink.Bridge{
		LinkAttrs:         netlink.LinkAttrs{Name: "switch", Flags: net.FlagUp, TxQLen: -1},
		MulticastSnooping: new(false),
	}
	if err := fabric.Netlink.LinkAdd(bridge); err != nil {
		return nil, fmt.Errorf("add a bridge: %w", err)
	}
	hosts := make([]*Host, count)
	for i := range hosts {
		if hosts[i], err = l.host(byte(i + 1)); err != nil {
			return nil, err
		}
		if err := hosts[i].plugInto(fabric, bridge, fmt.Sprint("port", i+1)); err != nil {
			return nil, err
		}
	}
	return hosts, nil
}

func (l *Lab) host(number byte) (*Host, error) {
	namespace, err := l.Namespace()
	if err != nil {
		return nil, err
	}
	return &Host{
		Namespace: namespace,
		MAC:       frame.MAC{0x02, 5: number},
		IPv4:      netip.AddrFrom4([4]byte{192, 0, 2, number}),
		IPv6:      netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 7: number, 15: 1}),
	}, nil
}

func (h *Host) plugInto(fabric *Namespace, bridge netlink.Link, port string) error {
	if err := Veth(h.Namespace, Interface, fabric, port); err != nil {
		return err
	}
	h.farEnd, h.farName = fabric, port
	if err := fabric.Netlink.LinkSetMaster(named(port), bridge); err != nil {
		return fmt.Errorf("add %s to the bridge: %w", port, err)
	}
	return h.configure()
}

func (h *Host) configure() error {
	if err := h.Netlink.LinkSetHardwareAddr(named(Interface), h.MAC[:]); err != nil {
		return fmt.Errorf("set the MAC address: %w", err)
	}
	if err := h.AddAddress(Interface, netip.PrefixFrom(h.IPv4, 24)); err != nil {
		return err
	}
	if ipv6Disabled() {
		return nil
	}
	return h.AddAddress(Interface, netip.PrefixFrom(h.IPv6, 48))
}

func ipv6Disabled() bool { return unix.Access("/proc/sys/net/ipv6", unix.F_OK) != nil }

// AddAddress gives a link an address, usable at once, and a route to the address's subnet.
func (n *Namespace) AddAddress(link string, address netip.Prefix) error {
	subnet := &net.IPNet{IP: address.Addr().AsSlice(), Mask: net.CIDRMask(address.Bits(), address.Addr().BitLen())}
	if err := n.Netlink.AddrAdd(named(link), &netlink.Addr{IPNet: subnet, Flags: unix.IFA_F_NODAD}); err != nil {
		return fmt.Errorf("add %s to %s: %w", address, link, err)
	}
	// The kernel installs an IPv6 address's own route in the background, and drops packets until then.
	return await("the route of "+address.String(), func() (bool, error) {
		routes, err := n.Netlink.RouteGet(subnet.IP)
		return err == nil && routes[0].Type == unix.RTN_LOCAL, err
	})
}

// SetGateway routes all of the gateway's family through it.
func (n *Namespace) SetGateway(gateway netip.Addr) error {
	if err := n.Netlink.RouteReplace(&netlink.Route{Gw: gateway.AsSlice()}); err != nil {
		return fmt.Errorf("route through %s: %w", gateway, err)
	}
	return nil
}

// named stands for a link in the netlink calls that look it up by name.
func named(name string) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}
}
