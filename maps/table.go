package maps

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps/compiler"
)

const (
	chunkPrefix = "chunk_"
	lineBytes   = bpf.LineWords * 8
	chunkBytes  = bpf.ChunkLines * lineBytes

	// Each change to a slot waits some 15 ms for packets to finish. Changes made
	// together share the wait.
	slotChangesAtOnce = 256
)

func chunkName(number uint32) string { return fmt.Sprint(chunkPrefix, number) }

// WithBytes maps an array into memory for the length of a call. The program may be
// using it, so a word that it writes takes atomic operations. ebpf.Memory cannot
// serve: it only copies bytes in and out, and cannot put two maps side by side.
func WithBytes(m *ebpf.Map, use func(values []byte) error) error {
	memory, err := unix.Mmap(m.FD(), 0, int(m.MaxEntries()*m.ValueSize()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("map %s into memory: %w", m, err)
	}
	return errors.Join(use(memory), unix.Munmap(memory))
}

func withValue[T any](m *ebpf.Map, use func(*T) error) error {
	return WithBytes(m, func(value []byte) error { return use(&bpf.View[T](value)[0]) })
}

// withTable is WithBytes for a table. Its chunks are mapped side by side.
func (m *Maps) withTable(t compiler.Table, use func(words []uint64) error) (err error) {
	if t.Lines == 0 {
		return use(nil)
	}
	first, last := t.Chunks()
	memory, err := unix.Mmap(-1, 0, int(last-first+1)*chunkBytes, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return fmt.Errorf("map a table into memory: %w", err)
	}
	defer func() { err = errors.Join(err, unix.Munmap(memory)) }()
	for number := first; number <= last; number++ {
		if err := m.mapChunk(number, &memory[int(number-first)*chunkBytes]); err != nil {
			return err
		}
	}
	return use(bpf.View[uint64](memory[t.First%bpf.ChunkLines*lineBytes:][:int(t.Lines)*lineBytes]))
}

// checkInUse is for a reader without the lock, after it has read a table. Once a
// commit has freed the table's lines, the next may give them to another table, so
// what was read may be garbage. The error is then an fs.ErrNotExist.
func (m *Maps) checkInUse(key string, t compiler.Table) error {
	manifest, err := m.Manifest()
	if err != nil {
		return err
	}
	for _, g := range manifest.generations() {
		if now := g.Tables[key]; now.First == t.First && now.Seed == t.Seed {
			return nil
		}
	}
	return fmt.Errorf("the table %q was replaced: %w", key, fs.ErrNotExist)
}

func (m *Maps) mapChunk(number uint32, at *byte) (err error) {
	chunk := m.DirectFirstChunk
	if number > 0 {
		if chunk, err = m.store.Get(chunkName(number)); err != nil {
			return err
		}
		defer chunk.Close()
	}
	_, err = unix.MmapPtr(chunk.FD(), 0, unsafe.Pointer(at), chunkBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED)
	return err
}

// chunksOf returns the chunks that the tables lie in, but for the first, which is always there.
func chunksOf(tables []compiler.NewTable) (numbers []uint32) {
	for _, t := range tables {
		for number, last := t.Chunks(); number <= last; number++ {
			if number > 0 {
				numbers = append(numbers, number)
			}
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// install makes tables, where no generation looks yet. Most of that is the kernel's
// zeroing of new chunks, which all CPUs share, and which is not done a second time.
func (m *Maps) install(tables []compiler.NewTable) error {
	pinned, err := m.store.Names(chunkPrefix)
	if err != nil {
		return err
	}
	used := map[string]bool{chunkName(0): true}
	for _, name := range pinned {
		used[name] = true
	}
	var making, slotting errgroup.Group
	making.SetLimit(runtime.GOMAXPROCS(0))
	slotting.SetLimit(slotChangesAtOnce)
	for _, number := range chunksOf(tables) {
		making.Go(func() error {
			chunk, err := m.pinChunk(number)
			if err == nil {
				slotting.Go(func() error { return errors.Join(m.fillSlot(number, chunk), chunk.Close()) })
			}
			return err
		})
	}
	err = making.Wait()
	for i := 0; err == nil && i < len(tables); i++ {
		err = m.fill(tables[i], used)
	}
	return errors.Join(err, slotting.Wait())
}

// pinChunk makes a chunk unless it exists. The pin comes before the slot and goes
// after it, so the pins tell which slots may be in use.
func (m *Maps) pinChunk(number uint32) (*ebpf.Map, error) {
	if chunk, err := m.store.Get(chunkName(number)); err == nil {
		return chunk, nil
	}
	chunk, err := m.newInner("chunks", 1)
	if err != nil {
		return nil, err
	}
	m.mu.Lock() // a store takes one Put at a time
	defer m.mu.Unlock()
	if err := m.store.Put(chunkName(number), chunk); err != nil {
		return nil, errors.Join(err, chunk.Close())
	}
	return chunk, nil
}

func (m *Maps) fillSlot(number uint32, chunk *ebpf.Map) error {
	var held uint32
	if id, err := idOf(chunk); err == nil && m.Chunks.Lookup(number, &held) == nil && held == id {
		return nil
	}
	return m.Chunks.Put(number, chunk)
}

// fill gives a table its first contents. An earlier table may have lain in a chunk that was used.
func (m *Maps) fill(t compiler.NewTable, used map[string]bool) error {
	dirty := false
	for number, last := t.Chunks(); number <= last; number++ {
		dirty = dirty || used[chunkName(number)]
	}
	if !dirty && t.Fill == nil {
		return nil
	}
	return m.withTable(t.Table, func(words []uint64) error {
		if dirty {
			clear(words)
		}
		if t.Fill == nil {
			return nil
		}
		return m.withTable(t.From, func(from []uint64) error {
			t.Fill(words, from, m.clock.Now())
			return nil
		})
	})
}
