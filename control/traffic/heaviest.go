package traffic

import "slices"

// heaviestKept is how many keys a heaviest holds.
const heaviestKept = 1 << 13

// heaviest counts the keys that matter among any number, in fixed memory, by
// the method of Misra and Gries. It never counts too much, and misses at most
// 2/heaviestKept of all packets for any one key.
type heaviest[K comparable] map[K]load

// load is what has been seen of one key.
type load struct {
	packets, bytes, dropped uint64
	// variance is that of packets, as an estimate made from samples.
	variance float64
	// credit is the key's claim to its place: its packets, less what evictions took.
	credit uint64
}

func (l load) plus(more load) load {
	return load{l.packets + more.packets, l.bytes + more.bytes, l.dropped + more.dropped, l.variance + more.variance, l.credit + more.credit}
}

func (h heaviest[K]) add(key K, more load) {
	h[key] = h[key].plus(more)
	if len(h) >= heaviestKept {
		h.evict()
	}
}

// evict takes the median credit from every key, which frees half of the places.
func (h heaviest[K]) evict() {
	credits := make([]uint64, 0, len(h))
	for _, l := range h {
		credits = append(credits, l.credit)
	}
	slices.Sort(credits)
	median := credits[len(credits)/2]
	for key, l := range h {
		if l.credit <= median {
			delete(h, key)
			continue
		}
		l.credit -= median
		h[key] = l
	}
}
