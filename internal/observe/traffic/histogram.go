package traffic

import (
	"maps"
	"slices"
)

// Histogram says how often each figure occurred.
type Histogram map[uint64]uint64

// Total returns how many figures it holds.
func (h Histogram) Total() (total uint64) {
	for _, count := range h {
		total += count
	}
	return total
}

// Spread returns the least figures that half, 99% and all of them do not exceed.
func (h Histogram) Spread() (s Spread) {
	total, below := h.Total(), uint64(0)
	for _, figure := range slices.Sorted(maps.Keys(h)) {
		if below*2 < total {
			s.Median = figure
		}
		if below*100 < total*99 {
			s.P99 = figure
		}
		s.Peak = figure
		below += h[figure]
	}
	return s
}
