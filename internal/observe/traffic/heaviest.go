package traffic

import "slices"

// heaviestKept is how many keys a heaviest holds.
const heaviestKept = 1 << 13

// heaviest counts the keys that matter among any number, in fixed memory, by
// the method of Misra and Gries. It never counts too much, and misses at most
// 2/heaviestKept of all packets for any one key. The zero value is empty.
//
// A replay adds every packet to several, so a known key costs one lookup and a trim walks no map.
type heaviest[K comparable] struct {
	entries []entry[K]
	places  map[K]int32 // in entries
	last    int32       // the latest key's place, since destinations and ports mostly repeat
}

type entry[K comparable] struct {
	key K
	load
}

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

func (h *heaviest[K]) add(key K, more load) {
	if h.put(key, more); len(h.entries) >= heaviestKept {
		h.trim()
	}
}

func (h *heaviest[K]) put(key K, more load) {
	if int(h.last) >= len(h.entries) || h.entries[h.last].key != key {
		h.last = h.place(key)
	}
	e := &h.entries[h.last]
	e.load = e.plus(more)
}

// place returns where a key's entry is, and makes one if there is none.
func (h *heaviest[K]) place(key K) int32 {
	at, known := h.places[key]
	if known {
		return at
	}
	if h.places == nil {
		h.places = map[K]int32{}
	}
	at = int32(len(h.entries))
	h.places[key], h.entries = at, append(h.entries, entry[K]{key: key})
	return at
}

func (h *heaviest[K]) of(key K) load {
	if at, known := h.places[key]; known {
		return h.entries[at].load
	}
	return load{}
}

// trim takes the median credit from every key, and removes those that have none left.
func (h *heaviest[K]) trim() {
	all, credits := h.entries, make([]uint64, len(h.entries))
	for i := range all {
		credits[i] = all[i].credit
	}
	slices.Sort(credits)
	median := credits[len(credits)/2]
	h.reset()
	for _, e := range all {
		if e.credit > median {
			e.credit -= median
			h.put(e.key, e.load)
		}
	}
}

// reset empties it, and keeps its memory.
func (h *heaviest[K]) reset() {
	h.entries = h.entries[:0]
	clear(h.places)
}

func (h *heaviest[K]) merge(other heaviest[K]) {
	for _, e := range other.entries {
		h.put(e.key, e.load)
	}
}
