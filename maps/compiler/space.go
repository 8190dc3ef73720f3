package compiler

import (
	"cmp"
	"slices"

	"github.com/xdplimit/xdplimit/bpf"
)

// The first lines of the space are set aside.
const (
	// FirstHoldLine is where the holds' buckets begin, after the line that means no table.
	FirstHoldLine   = 1
	firstSingleLine = FirstHoldLine + bpf.MaxHolds
	firstFreeLine   = bpf.TicketTable + 1<<bpf.TicketIndexBits/bpf.TicketsPerLine
	endOfSpace      = bpf.MaxChunks * bpf.ChunkLines
)

// space hands out runs of lines.
type space struct {
	taken      []run // in order
	overflowed bool
}

type run struct{ first, end uint64 }

func newSpace(generations []*Generation) (s space) {
	for _, g := range generations {
		for _, t := range g.Tables {
			s.taken = append(s.taken, run{uint64(t.First), uint64(t.First + t.Lines)})
		}
	}
	slices.SortFunc(s.taken, func(a, b run) int { return cmp.Compare(a.first, b.first) })
	return s
}

// take returns the first gap that is long enough. A table of one line goes into
// the first chunk, which the program reaches without a lookup. Others begin
// where a set can or, if they are whole blocks, where a block can.
func (s *space) take(lines uint32) uint32 {
	first, align := uint64(firstFreeLine), uint64(bpf.SetLines)
	if lines == 1 {
		first, align = firstSingleLine, 1
	} else if lines%bpf.BlockLines == 0 {
		align = bpf.BlockLines
	}
	i := 0
	for ; i < len(s.taken) && s.taken[i].first < first+uint64(lines); i++ {
		first = max(first, (s.taken[i].end+align-1)/align*align)
	}
	s.taken = slices.Insert(s.taken, i, run{first, first + uint64(lines)})
	s.overflowed = s.overflowed || first+uint64(lines) > endOfSpace
	return uint32(first)
}
