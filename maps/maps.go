// Package maps is typed access to the BPF maps: a policy goes in as tables and
// a generation, and counters, bans and samples come back.
//
// Functions that change anything expect their caller to hold the limiter's
// lock, unless they say otherwise. Readers need none.
package maps

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/bpf"
)

// Maps is one limiter's state in the kernel.
type Maps struct {
	bpf.Maps
	store Store
	clock Clock
	spec  *ebpf.CollectionSpec
	kept  []string // the maps that Renew took from the store

	mu          sync.Mutex
	manifest    *Manifest // the last one read
	sharesSwept atomic.Uint64
	carried     atomic.Pointer[map[uint16]bpf.Row]
}

// Create makes the maps of a new limiter, which passes everything until its
// first Commit.
func Create(store Store, clock Clock) (*Maps, error) {
	m := &Maps{store: store, clock: clock}
	spec, err := m.objectSpec()
	if err != nil {
		return nil, err
	}
	spec.Maps["direct_connections"].ValueSize = connectionBytes(clock)
	if err := spec.LoadAndAssign(&m.Maps, nil); err != nil {
		return nil, fmt.Errorf("create maps: %w", err)
	}
	root := bpf.Root{Secret: rand.Uint64(), Created: clock.Now()} // ChaCha8, seeded by the kernel
	if clock.Simulated() {
		root.Secret = bpf.Mix(1)
	}
	if err := errors.Join(m.DirectRoot.Put(uint32(0), &root), m.Chunks.Put(uint32(0), m.DirectFirstChunk), m.drawCookieKey()); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	for name, field := range m.fields() {
		if err := store.Put(name, *field); err != nil {
			return nil, errors.Join(err, m.Close())
		}
	}
	return m, nil
}

// drawCookieKey gives cookies a key of their own, since they leave the host. A simulation keeps zeros.
func (m *Maps) drawCookieKey() error {
	if m.clock.Simulated() {
		return nil
	}
	return m.DirectCookieKey.Put(uint32(0), &bpf.SipKey{Words: [2]uint64{rand.Uint64(), rand.Uint64()}})
}

// Open opens the maps that Create put in a store.
func Open(store Store, clock Clock) (*Maps, error) {
	m := &Maps{store: store, clock: clock}
	for name, field := range m.fields() {
		var err error
		if *field, err = store.Get(name); err != nil {
			return nil, errors.Join(err, m.Close())
		}
	}
	return m, nil
}

// fields returns where each map is kept, by its name in the object.
func (m *Maps) fields() map[string]**ebpf.Map {
	named := map[string]**ebpf.Map{}
	for field, value := range reflect.ValueOf(&m.Maps).Elem().Fields() {
		named[field.Tag.Get("ebpf")] = value.Addr().Interface().(**ebpf.Map)
	}
	return named
}

func (m *Maps) readRoot() (root bpf.Root, err error) {
	err = m.DirectRoot.Lookup(uint32(0), &root)
	return root, err
}

// ByName returns the maps under their names in the object, for loading programs.
func (m *Maps) ByName() map[string]*ebpf.Map {
	named := map[string]*ebpf.Map{}
	for name, field := range m.fields() {
		named[name] = *field
	}
	return named
}

func (m *Maps) objectSpec() (*ebpf.CollectionSpec, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var err error
	if m.spec == nil {
		m.spec, err = bpf.Spec()
	}
	return m.spec, err
}

// newInner makes a map that fits a slot of the named outer map.
func (m *Maps) newInner(outer string, entries uint32) (*ebpf.Map, error) {
	spec, err := m.objectSpec()
	if err != nil {
		return nil, err
	}
	inner := spec.Maps[outer].InnerMap.Copy()
	inner.Name, inner.MaxEntries = "xdplimit_"+outer, entries
	created, err := ebpf.NewMap(inner)
	if err != nil {
		return nil, fmt.Errorf("allocate %s: %w", outer, err)
	}
	return created, nil
}

func idOf(m *ebpf.Map) (uint32, error) {
	info, err := m.Info()
	if err != nil {
		return 0, err
	}
	id, _ := info.ID()
	return uint32(id), nil
}

// innerID returns the ID of the map in an outer map's only slot, or 0. Opening
// a map by its ID takes CAP_SYS_ADMIN, so the ID only goes into pins' names.
func innerID(outer *ebpf.Map) (uint32, error) {
	var id uint32
	if err := outer.Lookup(uint32(0), &id); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return 0, err
	}
	return id, nil
}

// clearSlot returns once no packet can still be using the slot's map.
func clearSlot(outer *ebpf.Map, slot uint32) error {
	if err := outer.Delete(slot); !errors.Is(err, ebpf.ErrKeyNotExist) {
		return err
	}
	return nil
}

// eachEntry visits every entry of a hash map.
func eachEntry[K, V any](hash *ebpf.Map, visit func(K, V)) error {
	if hash == nil {
		return nil
	}
	const batch = 4096
	keys, values := make([]K, batch), make([]V, batch)
	var cursor ebpf.MapBatchCursor
	for {
		n, err := hash.BatchLookup(&cursor, keys, values, nil)
		for i := range n {
			visit(keys[i], values[i])
		}
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
