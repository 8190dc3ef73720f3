package maps

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/xdplimit/xdplimit/bpf"
)

// toAddress returns struct address of packet.h.
func toAddress(addr netip.Addr) bpf.Address {
	if addr.Is4() {
		b := addr.As4()
		return bpf.Address{Hi: uint64(binary.BigEndian.Uint32(b[:])) << 32}
	}
	b := addr.As16()
	return bpf.Address{Hi: binary.BigEndian.Uint64(b[:]), Lo: binary.BigEndian.Uint64(b[8:])}
}

func fromAddress(a bpf.Address, ipv6 bool) netip.Addr {
	var b [16]byte
	binary.BigEndian.PutUint64(b[:], a.Hi)
	binary.BigEndian.PutUint64(b[8:], a.Lo)
	if ipv6 {
		return netip.AddrFrom16(b)
	}
	return netip.AddrFrom4([4]byte(b[:]))
}

func prefixMask(bits int) bpf.Address {
	const ones = ^uint64(0)
	return bpf.Address{Hi: ^(ones >> min(bits, 64)), Lo: ^(ones >> max(bits-64, 0))}
}

const ipv4Source = 0xffffffff << 32

// fromSource undoes source_of of packet.h.
func fromSource(source uint64) netip.Prefix {
	if source&ipv4Source == ipv4Source {
		return netip.PrefixFrom(fromAddress(bpf.Address{Hi: source << 32}, false), 32)
	}
	return netip.PrefixFrom(fromAddress(bpf.Address{Hi: source}, true), 64)
}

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
