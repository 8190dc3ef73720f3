package traffic

import "github.com/xdplimit/xdplimit/internal/sketch"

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
	sketch.Trim(h, heaviestKept, func(l *load) *uint64 { return &l.credit })
}

func (h heaviest[K]) merge(other heaviest[K]) {
	for key, l := range other {
		h[key] = h[key].plus(l)
	}
}
