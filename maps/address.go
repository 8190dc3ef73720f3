package maps

import (
	"net/netip"
	"slices"
)

// In these networks one /64 holds many unrelated hosts: IPv4 clients behind a
// translator, or all neighbours on a link.
var sharedNetworks = []netip.Prefix{
	netip.MustParsePrefix("64:ff9b::/96"), netip.MustParsePrefix("64:ff9b:1::/48"),
	netip.MustParsePrefix("::ffff:0:0/96"), netip.MustParsePrefix("fe80::/10"),
}

// SourceOf returns the source that an address belongs to. That is the /64 of
// most IPv6 addresses, and otherwise the address itself.
func SourceOf(addr netip.Addr) netip.Prefix {
	addr = addr.WithZone("")
	if addr.Is4() || slices.ContainsFunc(sharedNetworks, func(n netip.Prefix) bool { return n.Contains(addr) }) {
		return netip.PrefixFrom(addr, addr.BitLen())
	}
	return netip.PrefixFrom(addr, 64).Masked()
}
