package maps

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
)

// planRanks allows 1.5 known sources a line, which overflows for 2 in 100,000
// and leaves most of the table to those on their way to a rank.
func (p *planner) planRanks(sources int) {
	hashed := uint32(sources*2/3 + 1)
	t := Table{Shape: fmt.Sprint(hashed), Lines: hashed + hashed/bpf.SummariesPerLine + 1, Hashed: hashed}
	if p.reuse(ranksKey, t.Shape) {
		return
	}
	for _, g := range p.earlier {
		if old, ok := g.Tables[ranksKey]; ok {
			p.carryRanks(t, old)
			return
		}
	}
	t.Seed = p.seed(ranksKey)
	p.create(ranksKey, t, nil)
}

// carryRanks resizes the table. That tends to happen under a flood, when no
// source could become known again.
func (p *planner) carryRanks(t, old Table) {
	t.Seed = old.Seed
	p.create(ranksKey, t, func(to []uint64) error {
		return p.maps.withTable(old, func(from []uint64) error {
			copyMemories(to, from, t, old, p.maps.clock.Now())
			return nil
		})
	})
}

func copyMemories(to, from []uint64, t, old Table, now uint64) {
	nowMs := uint32(now / uint64(time.Millisecond))
	for i := range int(old.Hashed) * bpf.LineWords {
		memory := atomic.LoadUint64(&from[i])
		if !hasRank(memory, nowMs) {
			continue
		}
		first, last := overlappingLines(uint64(i/bpf.LineWords), old, t)
		for line := first; line <= last; line++ {
			addMemory(to, t, line, memory)
		}
	}
}

// hasRank reads a memory of ranks.h.
func hasRank(memory uint64, nowMs uint32) bool {
	standing, age := memory>>32&0xf, int32(nowMs-uint32(memory))
	if standing == bpf.Known {
		return age <= bpf.CalmMemoryMs
	}
	return standing >= bpf.Returning && age <= bpf.OverloadMemoryMs
}

// overlappingLines returns where the hashes of an old line fall in a new table. A memory
// does not hold its hash, so it goes into each of them, and the spare copies expire.
func overlappingLines(line uint64, old, t Table) (first, last uint64) {
	from, to := uint64(old.Hashed), uint64(t.Hashed)
	return line * to / from, ((line+1)*to - 1) / from
}

func addMemory(words []uint64, t Table, line, memory uint64) {
	memories := words[line*bpf.LineWords:][:bpf.LineWords]
	place := slices.IndexFunc(memories, func(m uint64) bool {
		return m == 0 || m>>bpf.MemoryTagShift == memory>>bpf.MemoryTagShift
	})
	if place >= 0 && memories[place] == 0 {
		memories[place] = memory
	}
	// A full summary lets every source look. The line's next admission sharpens it.
	view[uint16](words[int(t.Hashed)*bpf.LineWords:])[line] = ^uint16(0)
}
