package maps

import (
	"iter"
	"math/bits"

	"github.com/xdplimit/xdplimit/bpf"
)

// A filter has 16 to 32 bits for each that is set, so that at most 6% of
// unlisted addresses go on to a search. IPv4's stops at a bit for each /24.
const (
	filterSpareBits   = 4
	minFilterBits     = 16
	maxIPv4FilterBits = 24
	maxCellsPerRange  = 16
)

// listed yields the high halves of the first and last address of each range
// that is on some list.
func listed(bounds []bound) iter.Seq2[uint64, uint64] {
	return func(yield func(first, last uint64) bool) {
		for i, b := range bounds {
			last := ^uint64(0)
			if i+1 < len(bounds) {
				if last = bounds[i+1].at.Hi; bounds[i+1].at.Lo == 0 {
					last--
				}
			}
			if b.listing != 0 && !yield(b.at.Hi, last) {
				return
			}
		}
	}
}

// ipv6Cells yields each range's prefixes at the finest level where they are few.
func ipv6Cells(bounds []bound) iter.Seq2[int, uint64] {
	return func(yield func(level int, prefix uint64) bool) {
		for first, last := range listed(bounds) {
			level := bpf.IPv6Levels - 1
			for ; level > 0 && last-first >= maxCellsPerRange; level-- {
				first, last = first>>16, last>>16
			}
			for n := range last - first + 1 {
				if !yield(level, first+n) {
					return
				}
			}
		}
	}
}

func filterBits(set int) uint32 {
	return uint32(max(bits.Len(uint(set))+filterSpareBits, minFilterBits))
}

// layOut places the parts that lists.h describes, each at the start of a line.
func (merged *mergedLists) layOut() (index bpf.ListIndex, lines uint32) {
	place := func(words int) uint32 {
		start := lines * bpf.LineWords
		lines += linesFor(words)
		return start
	}
	if merged.ipv4 != nil {
		index.IPv4FilterBits = min(filterBits(len(merged.ipv4)), maxIPv4FilterBits)
		place(1 << index.IPv4FilterBits / 64)
		index.IPv4Directory = place(1 << (index.IPv4FilterBits - bpf.DirectoryShift))
		index.IPv4Bounds = place(len(merged.ipv4))
	}
	if merged.ipv6 != nil {
		cells := 0
		for level := range ipv6Cells(merged.ipv6) {
			index.IPv6Levels |= 1 << level
			cells++
		}
		index.IPv6FilterBits, index.IPv6Count = filterBits(cells), uint32(len(merged.ipv6))
		index.IPv6Filter = place(1 << index.IPv6FilterBits / 64)
		index.IPv6Bounds = place(len(merged.ipv6) * bpf.IPv6BoundWords)
	}
	index.Listings = place(len(merged.listings) * bpf.LineWords)
	return index, lines
}

func (merged *mergedLists) write(words []uint64, index bpf.ListIndex) {
	if merged.ipv4 != nil {
		writeIPv4(words, index, merged.ipv4)
	}
	writeIPv6(words, index, merged.ipv6)
	for i, listing := range merged.listings {
		view[bpf.Listing](words[int(index.Listings)+i*bpf.LineWords:])[0] = listing
	}
}

func writeIPv4(words []uint64, index bpf.ListIndex, bounds []bound) {
	shift := 64 - index.IPv4FilterBits
	for first, last := range listed(bounds) {
		for bit := first >> shift; bit <= last>>shift; bit++ {
			words[bit/64] |= 1 << (bit % 64)
		}
	}
	for i, b := range bounds {
		words[int(index.IPv4Bounds)+i] = b.at.Hi | uint64(b.listing)
	}
	// A block's bounds run from the one that covers its start.
	shift += bpf.DirectoryShift
	last := 0
	for block := range uint64(1) << (64 - shift) {
		if last+1 < len(bounds) && bounds[last+1].at.Hi == block<<shift {
			last++
		}
		first := last
		for last+1 < len(bounds) && bounds[last+1].at.Hi>>shift == block {
			last++
		}
		words[uint64(index.IPv4Directory)+block] = uint64(first)<<32 | uint64(last-first+1)
	}
}

func writeIPv6(words []uint64, index bpf.ListIndex, bounds []bound) {
	for level, prefix := range ipv6Cells(bounds) {
		bit := mix(prefix+uint64(level)) >> (64 - index.IPv6FilterBits)
		words[uint64(index.IPv6Filter)+bit/64] |= 1 << (bit % 64)
	}
	for i, b := range bounds {
		copy(words[int(index.IPv6Bounds)+i*bpf.IPv6BoundWords:], []uint64{b.at.Hi, b.at.Lo, uint64(b.listing)})
	}
}

// mix is the function of that name in base.h.
func mix(x uint64) uint64 {
	x *= 0x9e3779b97f4a7c15
	x ^= x >> 32
	return x * 0xd6e8feb86659fd93
}
