package compiler

import (
	"iter"
	"math/bits"

	"github.com/xdplimit/xdplimit/bpf"
)

// A filter has a word for every four to eight keys, and then some 3% of unlisted
// addresses get past it. A sparser one costs more in cache misses than it saves.
const (
	keysPerWordBits  = 3
	minFilterBits    = 10
	maxCellsPerRange = 16
	// Wide ranges fill only their own words, so more than this would gain nothing.
	maxSubnetKeys = 1<<20 - 1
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

// isSubnets says whether an IPv4 range goes into the filter by /24s or by addresses.
func isSubnets(first, last uint64) bool { return (last-first)>>32 >= maxCellsPerRange }

func countIPv4Keys(bounds []bound) (addresses, subnets int) {
	for first, last := range listed(bounds) {
		if isSubnets(first, last) {
			subnets += int(last>>40-first>>40) + 1
		} else {
			addresses += int((last-first)>>32) + 1
		}
	}
	return addresses, subnets
}

func filterBits(keys int) uint32 {
	return uint32(max(bits.Len(uint(keys))-keysPerWordBits, minFilterBits))
}

// keyBits returns the bits that word_has of lists.h tests.
func keyBits(hash uint64) uint64 {
	return 1<<(hash>>58) | 1<<(hash>>52&63) | 1<<(hash>>46&63) | 1<<(hash>>8&63)
}

// layOut places the parts that lists.h describes, each at the start of a line.
func (merged *mergedLists) layOut() (index bpf.ListIndex, lines uint32) {
	place := func(words int) uint32 {
		start := lines * bpf.LineWords
		lines += linesFor(words)
		return start
	}
	if merged.ipv4 != nil {
		addresses, subnets := countIPv4Keys(merged.ipv4)
		index.IPv4FilterBits = filterBits(max(addresses, min(addresses+subnets, maxSubnetKeys)))
		index.IPv4HasSubnets = bpf.Flag[uint32](1, subnets > 0)
		place(bpf.ListFilters << index.IPv4FilterBits)
		index.IPv4Directory = place(1 << index.IPv4FilterBits)
		index.IPv4Bounds = place(len(merged.ipv4))
	}
	if merged.ipv6 != nil {
		cells := 0
		for level := range ipv6Cells(merged.ipv6) {
			index.IPv6Levels |= 1 << level
			cells++
		}
		index.IPv6FilterBits, index.IPv6Count = filterBits(cells), uint32(len(merged.ipv6))
		index.IPv6Filter = place(bpf.ListFilters << index.IPv6FilterBits)
		index.IPv6Bounds = place(len(merged.ipv6) * bpf.IPv6BoundWords)
	}
	for family, bounds := range [][]bound{merged.ipv4, merged.ipv6} {
		index.BlockMasks[family], index.ClearBlocks[family] = clearBlocks(bounds)
	}
	index.Listings = place(len(merged.listings) * bpf.LineWords)
	return index, lines
}

// clearBlocks cuts the addresses into the smallest blocks of which few have a listed
// address. It returns the blocks' mask, and the bits that may_be_listed tests. If the
// blocks are many at every size it returns no bits, and every address is looked up.
func clearBlocks(bounds []bound) (mask uint64, bits [1 << bpf.BlockHashBits / 64]uint64) {
	const mostBlocks = 1 << bpf.BlockHashBits / 2
	for shift := 16; shift < 64; shift += 8 {
		if blocks := listedBlocks(bounds, shift, mostBlocks); len(blocks) <= mostBlocks {
			for i := range bits {
				bits[i] = ^uint64(0)
			}
			for _, block := range blocks {
				hash := block << shift * bpf.GoldenRatio >> (64 - bpf.BlockHashBits)
				bits[hash/64] &^= 1 << (hash % 64)
			}
			return ^uint64(0) << shift, bits
		}
	}
	return 0, bits
}

// listedBlocks stops once it has found more than most.
func listedBlocks(bounds []bound, shift, most int) (blocks []uint64) {
	for first, last := range listed(bounds) {
		for block := first >> shift; block <= last>>shift; block++ {
			if len(blocks) > most {
				return blocks
			}
			if len(blocks) == 0 || blocks[len(blocks)-1] != block {
				blocks = append(blocks, block)
			}
		}
	}
	return blocks
}

func (merged *mergedLists) write(words []uint64, index bpf.ListIndex) {
	if merged.ipv4 != nil {
		writeIPv4(words, index, merged.ipv4)
	}
	writeIPv6(words, index, merged.ipv6)
	for i, listing := range merged.listings {
		bpf.View[bpf.Listing](words[int(index.Listings)+i*bpf.LineWords:])[0] = listing
	}
}

func writeIPv4(words []uint64, index bpf.ListIndex, bounds []bound) {
	shift := 64 - index.IPv4FilterBits
	add := func(address, key uint64) {
		for filter := range uint64(bpf.ListFilters) {
			key = bpf.Mix(key)
			words[filter<<index.IPv4FilterBits+address>>shift] |= keyBits(key)
		}
	}
	for first, last := range listed(bounds) {
		if isSubnets(first, last) {
			for subnet := first >> 40; subnet <= last>>40; subnet++ {
				add(subnet<<40, subnet)
			}
			continue
		}
		for address := first >> 32; address <= last>>32; address++ {
			add(address<<32, address<<32)
		}
	}
	for i, b := range bounds {
		words[int(index.IPv4Bounds)+i] = b.at.Hi | uint64(b.listing)
	}
	// A block's bounds run from the one that covers its start.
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
		hash, bits := prefix+uint64(level), index.IPv6FilterBits
		for filter := range uint32(bpf.ListFilters) {
			hash = bpf.Mix(hash)
			words[index.IPv6Filter+filter<<bits+uint32(hash>>14)>>(32-bits)] |= keyBits(hash)
		}
	}
	for i, b := range bounds {
		copy(words[int(index.IPv6Bounds)+i*bpf.IPv6BoundWords:], []uint64{b.at.Hi, b.at.Lo, uint64(b.listing)})
	}
}
