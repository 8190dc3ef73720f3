package traffic

import (
	"cmp"
	"encoding/binary"
	"net/netip"

	"github.com/xdplimit/xdplimit/maps"
)

// network is a source or a subnet, in a form that is small and quick to hash.
type network struct {
	high, low uint64 // the leading bits of the address; the rest are zero
	bits      uint8
	ipv6      bool
}

func sourceOf(addr netip.Addr) network { return networkOf(maps.SourceOf(addr)) }
func subnetOf(addr netip.Addr) network { return networkOf(maps.PrefixOf(addr, 24, 48)) }

func networkOf(prefix netip.Prefix) network {
	all := prefix.Addr().As16()
	n := network{binary.BigEndian.Uint64(all[:]), binary.BigEndian.Uint64(all[8:]), uint8(prefix.Bits()), prefix.Addr().Is6()}
	if !n.ipv6 {
		n.high, n.low = n.low<<32, 0
	}
	return n
}

// String returns a form that the commands take: a lone address has no length.
func (n network) String() string {
	var all [16]byte
	binary.BigEndian.PutUint64(all[:], n.high)
	binary.BigEndian.PutUint64(all[8:], n.low)
	addr := netip.AddrFrom16(all)
	if !n.ipv6 {
		addr = netip.AddrFrom4([4]byte(all[:]))
	}
	if int(n.bits) == addr.BitLen() {
		return addr.String()
	}
	return netip.PrefixFrom(addr, int(n.bits)).String()
}

func (n network) compare(other network) int {
	return cmp.Or(cmp.Compare(n.bits, other.bits), cmp.Compare(n.high, other.high), cmp.Compare(n.low, other.low))
}

// hash is SplitMix64. It has no key, so that a capture always gives the same
// figures, and within a network it is one to one, so that forged sources cannot pile up on a value.
func (n network) hash() uint64 {
	h := n.high + n.low + 0x9e3779b97f4a7c15
	h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>27) * 0x94d049bb133111eb
	return h ^ h>>31
}
