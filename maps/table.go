package maps

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/bpf"
)

const (
	tablePrefix = "table_"
	lineBytes   = bpf.LineWords * 8
)

// Table is one of the arrays of table.h.
type Table struct {
	Shape  string         `json:"shape,omitempty"` // all that must stay the same for its contents to keep their meaning
	Slot   uint32         `json:"slot"`
	Lines  uint32         `json:"lines"`
	Hashed uint32         `json:"hashed,omitempty"` // how many of them, from the first, a hash picks from
	Seed   uint64         `json:"seed,omitempty"`
	ID     uint32         `json:"id,omitempty"`    // random, unlike the slot, which is reused
	Index  *bpf.ListIndex `json:"index,omitempty"` // of a list table
}

func (t Table) hashed() bpf.HashedTable {
	return bpf.HashedTable{Seed: t.Seed, Slot: t.Slot, Lines: t.Hashed}
}

func (t Table) bytes() uint64 {
	page := uint64(os.Getpagesize())
	return (uint64(t.Lines)*lineBytes+page-1)/page*page + page // and a page for the kernel's header
}

func tableName(slot uint32) string { return fmt.Sprint(tablePrefix, slot) }

func linesFor(words int) uint32 { return uint32((words + bpf.LineWords - 1) / bpf.LineWords) }

// withWords maps a table into memory for the length of a call. The program may
// be using the words, so those of a live table take atomic operations.
func withWords(table *ebpf.Map, use func(words []uint64) error) error {
	size := int(table.MaxEntries()) * lineBytes
	memory, err := unix.Mmap(table.FD(), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("map a table into memory: %w", err)
	}
	return errors.Join(use(view[uint64](memory)), unix.Munmap(memory))
}

func (m *Maps) withTable(t Table, use func(words []uint64) error) error {
	table, err := m.store.Get(tableName(t.Slot))
	if err != nil {
		return err
	}
	defer table.Close()
	return withWords(table, use)
}

// view reads memory as C would: as an array of another type.
func view[To, From any](memory []From) []To {
	var to To
	var from From
	count := uintptr(len(memory)) * unsafe.Sizeof(from) / unsafe.Sizeof(to)
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(memory))), count)
}

// install creates a table and puts it in its slot, where no generation looks yet.
func (m *Maps) install(t newTable) error {
	table, err := m.newInner("tables", t.Lines)
	if err != nil {
		return err
	}
	defer table.Close()
	if t.fill != nil {
		if err := withWords(table, t.fill); err != nil {
			return err
		}
	}
	// The pin comes first and goes last, so the pins tell which slots are in use.
	m.pinning.Lock()
	err = m.store.Put(tableName(t.Slot), table)
	m.pinning.Unlock()
	if err != nil {
		return err
	}
	return m.Tables.Put(t.Slot, table)
}
