package maps

import (
	"net/netip"

	"github.com/xdplimit/xdplimit/bpf"
)

// banFilter is struct ban_filter of host_bans.h.
type banFilter struct {
	bpf.BanFilter
	narrow  []uint64 // the sources that were added since it was read or made
	wasRead bool
}

func (s banSet) readFilter() (*banFilter, error) {
	f := &banFilter{wasRead: true}
	return f, s.summary.Lookup(uint32(0), &f.BanFilter)
}

// writeFilter is not atomic, and need not be: the bits of a ban that holds
// are set in the old filter and in the new.
func (s banSet) writeFilter(f *banFilter) error {
	if s.fine != nil {
		if err := WithBytes(s.fine, f.writeFine); err != nil {
			return err
		}
	}
	return s.summary.Put(uint32(0), &f.BanFilter)
}

// writeFine adds to the bits, or replaces them if the filter was made anew.
func (f *banFilter) writeFine(memory []byte) error {
	live := bpf.View[uint64](memory)
	bits := live
	if !f.wasRead {
		bits = make([]uint64, len(live))
	}
	for _, source := range f.narrow {
		setBanBit(bits, bpf.Mix(source)>>(64-bpf.FineBanBits))
	}
	if !f.wasRead {
		copy(live, bits)
	}
	return nil
}

// add makes may_be_covered true for every address of a ban.
func (f *banFilter) add(key bpf.BanKey, until uint64) {
	f.Until = max(f.Until, until)
	setBanBit(f.Lengths[key.IPv6][:], uint64(128-key.Length))
	if key.Length >= 32<<key.IPv6 { // within an IPv4 address or an IPv6 /64
		setBanBit(f.Narrow[:], key.Prefix.Hi*bpf.GoldenRatio>>(64-bpf.NarrowBanBits))
		f.narrow = append(f.narrow, key.Prefix.Hi)
		return
	}
	f.HasWide = 1
	const shift = 64 - bpf.WideBanBits
	first, last := key.Prefix.Hi, key.Prefix.Hi|^bpf.Mask(int(key.Length)).Hi
	switch wide := f.Wide[key.IPv6][:]; {
	case key.IPv6 == 0:
		for bit := first >> shift; bit <= last>>shift; bit++ {
			setBanBit(wide, bit)
		}
	case key.Length > 32-bpf.WideBanBits:
		for network := first >> 32; network <= last>>32; network++ {
			setBanBit(wide, network*bpf.GoldenRatio>>shift)
		}
	default: // it has as many /32s as the filter has bits
		for i := range wide {
			wide[i] = ^uint64(0)
		}
	}
}

func setBanBit(words []uint64, bit uint64) { words[bit/64] |= 1 << (bit % 64) }

// hasLength reports whether a ban in the family of addr may have a prefix of that length.
func (f *banFilter) hasLength(addr netip.Addr, length int) bool {
	bit := 128 - length
	return f.Lengths[banFamily(addr)][bit/64]>>(bit%64)&1 != 0
}

// hasLonger reports whether a ban may lie strictly inside the prefix.
func (f *banFilter) hasLonger(prefix netip.Prefix) bool {
	for length := prefix.Bits() + 1; length <= prefix.Addr().BitLen(); length++ {
		if f.hasLength(prefix.Addr(), length) {
			return true
		}
	}
	return false
}

func banFamily(addr netip.Addr) uint16 {
	if addr.Is4() {
		return 0
	}
	return 1
}
