package compiler

import (
	"fmt"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// sourcesPerSet leaves 0.1% of the sources without a memory, when they fall on
// the sets as Poisson's law says.
const sourcesPerSet = 2.1

// remembered returns how many sources the host remembers. A rule may ask for
// more than the default, but only capacity, which is the whole host's, for fewer.
func remembered(p *policy.Policy) int {
	most := 0
	for _, l := range p.Capacity {
		most = max(most, l.Sources)
	}
	if most == 0 {
		most = policy.DefaultSources
	}
	for _, l := range AllLimits(p) {
		most = max(most, l.Sources)
	}
	return most
}

// planMemories carries memories over to a table of another size. That tends to
// happen under a flood, when no source could become known again.
func (p *planner) planMemories() {
	sets := uint32(float64(remembered(p.planned.Policy))/sourcesPerSet) + 1
	t := NewTable{Table: Table{Shape: fmt.Sprint(sets), Lines: sets * bpf.SetLines, Hashed: sets, Seed: p.seed(MemoriesKey)}}
	if p.reuse(MemoriesKey, t.Shape) {
		return
	}
	for _, g := range slices.Backward(p.earlier) {
		if old, ok := g.Tables[MemoriesKey]; ok {
			t.From, t.Seed, t.Fill = old, old.Seed, copyMemories
		}
	}
	p.create(MemoriesKey, t)
}

func copyMemories(words, from []uint64, now uint64) {
	sets, oldSets := bpf.View[bpf.MemorySet](words), bpf.View[bpf.MemorySet](from)
	nowMs := uint32(now / uint64(time.Millisecond))
	for i := range oldSets {
		for way, memory := range oldSets[i].Entries {
			if memory.Flags&^bpf.SeenInCalm != 0 && int32(nowMs-memory.SeenMs) <= bpf.CalmMemoryMs {
				AddMemory(sets, i, len(oldSets), oldSets[i].Tags.Of[way], memory)
			}
		}
	}
}

// AddMemory takes over a memory that had one of so many places in another table
// with the same seed. A memory does not hold its whole hash, so it goes into each
// set that the hash may pick. The spare copies expire, or are pushed out.
func AddMemory(sets []bpf.MemorySet, place, places int, tag uint16, memory bpf.Memory) {
	for i := place * len(sets) / places; i <= ((place+1)*len(sets)-1)/places; i++ {
		set := &sets[i]
		way := slices.IndexFunc(set.Entries[:], func(m bpf.Memory) bool { return m.Flags == 0 })
		if way >= 0 && !slices.Contains(set.Tags.Of[:way], tag) {
			set.Tags.Of[way], set.Entries[way] = tag, memory
		}
	}
}
