package bpf

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
	"reflect"
	"slices"
	"time"
	"unsafe"

	"github.com/xdplimit/xdplimit/internal/base/dns"
)

// AddressOf returns an address as packet.h holds it.
func AddressOf(addr netip.Addr) Address {
	if addr.Is4() {
		b := addr.As4()
		return Address{Hi: uint64(binary.BigEndian.Uint32(b[:])) << 32}
	}
	b := addr.As16()
	return Address{Hi: binary.BigEndian.Uint64(b[:]), Lo: binary.BigEndian.Uint64(b[8:])}
}

// Addr undoes AddressOf.
func (a Address) Addr(ipv6 bool) netip.Addr {
	var b [16]byte
	binary.BigEndian.PutUint64(b[:], a.Hi)
	binary.BigEndian.PutUint64(b[8:], a.Lo)
	if ipv6 {
		return netip.AddrFrom16(b)
	}
	return netip.AddrFrom4([4]byte(b[:]))
}

// Mask returns the mask of a prefix of that length.
func Mask(length int) Address {
	const ones = ^uint64(0)
	return Address{Hi: ^(ones >> min(length, 64)), Lo: ^(ones >> max(length-64, 0))}
}

// PrefixOf returns a prefix as generation.h holds it.
func PrefixOf(prefix netip.Prefix) Prefix {
	return Prefix{Address: AddressOf(prefix.Masked().Addr()), Mask: Mask(prefix.Bits()), IPv6: Flag[uint64](1, prefix.Addr().Is6())}
}

// Flag returns a bit if it is set, and else zero.
func Flag[T uint8 | uint16 | uint32 | uint64](bit T, set bool) T {
	if set {
		return bit
	}
	return 0
}

// Milliseconds returns a time of the program's clock as a memory holds it.
func Milliseconds(now uint64) uint32 { return uint32(now / uint64(time.Millisecond)) }

// Mix is the function of that name in base.h.
func Mix(x uint64) uint64 {
	x *= GoldenRatio
	x ^= x >> 32
	return x * 0xd6e8feb86659fd93
}

// NameHash is what queries.h makes of a name.
func NameHash(name dns.Name) (suffix uint64) {
	for _, label := range slices.Backward(slices.Collect(name.Labels())) {
		var hash uint64
		for piece := range slices.Chunk([]byte(label), 8) {
			var word [8]byte
			copy(word[:], piece)
			hash = Mix(hash) + binary.LittleEndian.Uint64(word[:])
		}
		suffix = Mix(suffix ^ hash)
	}
	return suffix
}

// Scale is the function of that name in base.h.
func (r Ratio) Scale(x uint64) uint64 {
	hi, _ := bits.Mul64(x, r.Fraction)
	return x*r.Whole + hi
}

// View reads memory as C would: as an array of another type.
func View[To, From any](memory []From) []To {
	count := uintptr(len(memory)) * reflect.TypeFor[From]().Size() / reflect.TypeFor[To]().Size()
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(memory))), count)
}
