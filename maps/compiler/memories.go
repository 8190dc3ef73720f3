package compiler

import (
	"fmt"
	"slices"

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
	blocks := (sets + bpf.BlockSets - 1) / bpf.BlockSets
	t := NewTable{Table: Table{Shape: fmt.Sprint(sets), Lines: blocks * bpf.BlockLines, Hashed: sets, Seed: p.seed(MemoriesKey)}}
	if p.reuse(MemoriesKey, t.Shape) {
		return
	}
	for _, g := range slices.Backward(p.earlier) {
		if old, ok := g.Tables[MemoriesKey]; ok {
			t.From, t.Seed = old, old.Seed
			t.Fill = func(words, from []uint64, now uint64) {
				MemoriesIn(words, sets).copy(MemoriesIn(from, old.Hashed), now)
			}
		}
	}
	p.create(MemoriesKey, t)
}

// Memories is a table of the sources that the host remembers. See memory.h.
type Memories struct {
	blocks []bpf.MemoryBlock
	sets   int
}

// MemoriesIn returns the table that has so many sets in these words.
func MemoriesIn(words []uint64, sets uint32) Memories {
	return Memories{bpf.View[bpf.MemoryBlock](words), int(sets)}
}

func (m Memories) set(place int) (*bpf.Tags, *bpf.MemorySet) {
	block := &m.blocks[place/bpf.BlockSets]
	return &block.Tags[place%bpf.BlockSets], &block.Sets[place%bpf.BlockSets]
}

func (m Memories) copy(from Memories, now uint64) {
	from.Each(now, func(place int, tag uint16, memory bpf.Memory) { m.Add(place, from.sets, tag, memory) })
}

// Each visits the memories that are worth carrying over.
func (m Memories) Each(now uint64, visit func(place int, tag uint16, memory bpf.Memory)) {
	nowMs := bpf.Milliseconds(now)
	for place := range m.sets {
		tags, set := m.set(place)
		for way, memory := range set.Entries {
			if memory.Flags&^bpf.SeenInCalm != 0 && int32(nowMs-memory.SeenMs) <= bpf.CalmMemoryMs {
				visit(place, tags.Of[way], memory)
			}
		}
	}
}

// Add takes over a memory that had one of so many places in another table with
// the same seed. A memory does not hold its whole hash, so it goes into each set
// that the hash may pick. The spare copies expire, or are pushed out.
func (m Memories) Add(place, places int, tag uint16, memory bpf.Memory) {
	for i := place * m.sets / places; i <= ((place+1)*m.sets-1)/places; i++ {
		tags, set := m.set(i)
		way := slices.IndexFunc(set.Entries[:], func(m bpf.Memory) bool { return m == bpf.Memory{} })
		if way >= 0 && !slices.Contains(tags.Of[:way], tag) {
			tags.Of[way], set.Entries[way] = tag, memory
		}
	}
}
