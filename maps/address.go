package maps

import (
	"encoding/binary"
	"net/netip"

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

// toSource is source_of of packet.h.
func toSource(addr netip.Addr) uint64 {
	if addr.Is4() {
		return ipv4Source | toAddress(addr).Hi>>32
	}
	return toAddress(addr).Hi
}

func fromSource(source uint64) netip.Prefix {
	if source&ipv4Source == ipv4Source {
		return netip.PrefixFrom(fromAddress(bpf.Address{Hi: source << 32}, false), 32)
	}
	return netip.PrefixFrom(fromAddress(bpf.Address{Hi: source}, true), 64)
}

// SourceOf returns the source that an address belongs to: itself, or its /64.
func SourceOf(addr netip.Addr) netip.Prefix { return fromSource(toSource(addr)) }
