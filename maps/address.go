package maps

import (
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// In these networks one /64 holds many unrelated hosts: IPv4 clients behind a
// translator, or all neighbours on a link.
var sharedNetworks = []netip.Prefix{
	netip.MustParsePrefix("64:ff9b::/96"), netip.MustParsePrefix("64:ff9b:1::/48"),
	netip.MustParsePrefix("::ffff:0:0/96"), netip.MustParsePrefix("fe80::/10"),
}

// SourceOf returns the source that an address belongs to. That is the /64 of
// most IPv6 addresses, and otherwise the address itself.
func SourceOf(addr netip.Addr) netip.Prefix { return PrefixOf(addr, 32, 64) }

// PrefixOf returns the sources that share a bucket with an address, under a limit
// with these prefix lengths. An address in a shared network mostly ends in an IPv4
// address, so the IPv4 length applies to its last 32 bits.
func PrefixOf(addr netip.Addr, ipv4Bits, ipv6Bits int) netip.Prefix {
	addr, bits := addr.WithZone(""), ipv6Bits
	if addr.Is4() || slices.ContainsFunc(sharedNetworks, func(n netip.Prefix) bool { return n.Contains(addr) }) {
		bits = addr.BitLen() - 32 + ipv4Bits
	}
	return netip.PrefixFrom(addr, bits).Masked()
}

// setOf merges prefixes.
func setOf(prefixes []netip.Prefix) (*netipx.IPSet, error) {
	var builder netipx.IPSetBuilder
	for _, prefix := range prefixes {
		builder.AddPrefix(prefix)
	}
	return builder.IPSet()
}

// Prefixes is what an unban names, in order, and with none inside another. Neighbours
// are not merged, so lifting two bans together does the same as lifting them in turn.
type Prefixes []netip.Prefix

// Outermost leaves out the prefixes that lie inside others.
func Outermost(prefixes []netip.Prefix) Prefixes {
	sorted := make([]netip.Prefix, len(prefixes))
	for i, prefix := range prefixes {
		sorted[i] = prefix.Masked()
	}
	slices.SortFunc(sorted, netip.Prefix.Compare)
	kept := sorted[:0]
	for _, prefix := range sorted {
		if len(kept) == 0 || !kept[len(kept)-1].Overlaps(prefix) {
			kept = append(kept, prefix)
		}
	}
	return kept
}

// Hold reports whether a prefix lies within one of them.
func (p Prefixes) Hold(inner netip.Prefix) bool {
	after, found := slices.BinarySearchFunc(p, inner.Masked(), netip.Prefix.Compare)
	return found || after > 0 && p[after-1].Contains(inner.Addr())
}
