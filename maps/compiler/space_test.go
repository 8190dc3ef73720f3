package compiler

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/xdplimit/xdplimit/bpf"
)

// Tables come and go as in a long series of commits, in which two generations are in use.
func TestTablesNeverOverlapAndSpaceIsReused(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const tables, largest = 12, 3 * bpf.ChunkLines
	var inUse []*Generation
	for range 500 {
		s, g := newSpace(inUse), &Generation{Tables: map[string]Table{}}
		for i := range tables {
			key := fmt.Sprint(i)
			if len(inUse) > 0 && random.IntN(2) == 0 {
				g.Tables[key] = inUse[0].Tables[key]
				continue
			}
			lines := []uint32{1, 2, 3, 2 + random.Uint32N(largest)}[random.IntN(4)]
			table := Table{First: s.take(lines), Lines: lines}
			expectFree(t, table, append(inUse, g))
			switch end := table.First + lines; {
			case lines == 1 && (table.First < firstSingleLine || end > bpf.ChunkLines):
				t.Fatalf("%+v is not among the single lines of the first chunk", table)
			case lines > 1 && (table.First < firstFreeLine || table.First%bpf.SetLines != 0):
				t.Fatalf("%+v does not begin where a set can", table)
			case end > firstFreeLine+3*tables*largest:
				t.Fatalf("%+v lies beyond what three generations can need", table)
			}
			g.Tables[key] = table
		}
		inUse = append([]*Generation{g}, inUse[:min(len(inUse), 1)]...)
	}
}

func expectFree(t *testing.T, table Table, generations []*Generation) {
	t.Helper()
	for _, g := range generations {
		for _, other := range g.Tables {
			if table.First < other.First+other.Lines && other.First < table.First+table.Lines {
				t.Fatalf("%+v overlaps %+v", table, other)
			}
		}
	}
}

func TestSpaceOverflowsOnlyPastItsEnd(t *testing.T) {
	var s space
	if s.take(endOfSpace - firstFreeLine); s.overflowed {
		t.Error("a table that just fits has overflowed")
	}
	if s.take(1); s.overflowed {
		t.Error("a single line has overflowed, though the first chunk is empty")
	}
	if s.take(2); !s.overflowed {
		t.Error("a table beyond the end has not overflowed")
	}
}
