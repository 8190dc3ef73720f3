package sockets

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/policy"
)

// Workers returns the listeners or unconnected UDP sockets that packets for an address and port go
// to, if they come in on one of the devices. With SO_REUSEPORT there are several.
func Workers(protocol int, local netip.AddrPort, devices []int) ([]Socket, error) {
	state := unix.BPF_TCP_CLOSE
	if protocol == policy.TCP {
		state = unix.BPF_TCP_LISTEN
	}
	all, err := list(uint8(protocol), state, local.Port())
	best := 1
	for _, s := range all {
		best = max(best, s.fit(local, devices))
	}
	return slices.DeleteFunc(all, func(s Socket) bool { return s.fit(local, devices) < best }), err
}

// fit orders sockets as the kernel does: by address, and then by device and family. It is 0 for
// one that cannot get the packets. A socket on another device comes last, since that device
// may be a VLAN or a bridge on top of ours.
func (s Socket) fit(local netip.AddrPort, devices []int) (fit int) {
	switch bound := s.Local.Addr(); {
	case s.Local.Port() != local.Port():
		return 0
	case bound == local.Addr():
		fit = 6
	case bound.IsUnspecified() && bound.Is4() == local.Addr().Is4():
		fit = 2
	case bound == netip.IPv6Unspecified() && !s.ipv6Only:
		fit = 1
	default:
		return 0
	}
	switch {
	case s.device == 0:
		return fit + 8
	case slices.Contains(devices, s.device):
		return fit + 10
	}
	return fit
}
