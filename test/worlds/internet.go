package worlds

import (
	"encoding/binary"
	"net/netip"
)

const (
	ipv6Share = 0.25
	// No client is in this /8, nor in this IPv6 /16, so a flood from there differs in prefix.
	floodBlock4, floodBlock6 = 45, 0x2c0f
)

// internet is where clients live: a few large providers and many small ones, each a /16 or a /32.
type internet struct {
	providers4, providers6 []uint32
	sizes4, sizes6         weights
}

func newInternet(d dice) *internet {
	n := &internet{sizes4: zipf(400), sizes6: zipf(60)}
	for range n.sizes4 {
		n.providers4 = append(n.providers4, unicast(d)&0xffff0000)
	}
	for range n.sizes6 {
		n.providers6 = append(n.providers6, pick[uint32](d, 0x2400, 0x2600, 0x2800, 0x2a00)<<16+d.Uint32N(1<<19))
	}
	return n
}

// unicast returns any IPv4 address that a client could have.
func unicast(d dice) uint32 {
	for {
		a := d.Uint32()
		if first := a >> 24; first != 0 && first != 10 && first != 127 && first != floodBlock4 && first < 224 {
			return a
		}
	}
}

func (n *internet) address(d dice) netip.Addr {
	if d.chance(ipv6Share) {
		// A provider uses a small part of its /32.
		return ipv6(uint64(n.providers6[n.sizes6.draw(d)])<<32|d.Uint64N(1<<28), d.Uint64())
	}
	return ipv4(n.providers4[n.sizes4.draw(d)] | d.Uint32N(1<<16))
}

// neighbour returns another address in the same /24 or /48.
func neighbour(d dice, a netip.Addr) netip.Addr {
	b := a.As16()
	if a.Is4() {
		return ipv4(binary.BigEndian.Uint32(b[12:])&^0xff | d.Uint32N(256))
	}
	return ipv6(binary.BigEndian.Uint64(b[:])&^0xffff|d.Uint64N(1<<16), d.Uint64())
}

// hopLimit is what is left of a system's first TTL after a usual path.
func hopLimit(d dice) uint8 {
	return pick[uint8](d, 64, 64, 64, 64, 64, 64, 128, 128, 128, 255) - uint8(5+d.IntN(9)+d.IntN(9))
}

func ipv4(n uint32) netip.Addr {
	var b [4]byte
	binary.BigEndian.PutUint32(b[:], n)
	return netip.AddrFrom4(b)
}

func ipv6(hi, lo uint64) netip.Addr {
	var b [16]byte
	binary.BigEndian.PutUint64(b[:], hi)
	binary.BigEndian.PutUint64(b[8:], lo)
	return netip.AddrFrom16(b)
}
