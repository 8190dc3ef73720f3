package maps

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync/atomic"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps/compiler"
)

// Lasting names the maps that one build of the program hands on to the next.
// The others are derived: they are compiled from the manifest, or soon fill again.
var Lasting = append([]string{
	"bans", "chunks", "counters", "direct_ban_filter", "direct_connections", "direct_datagrams",
	"direct_first_chunk", "direct_own_macs", "direct_root", "programs", "shares",
}, newlyLasting...)

// newlyLasting are those that an earlier build of this layout may lack. They then start empty.
var newlyLasting = []string{"direct_vouch_bits", "direct_vouch_filter", "vouches"}

// Renew opens the lasting maps, makes the derived ones anew, and compiles the
// manifest into them. It changes nothing in the store, or for the running program.
func Renew(store Store, clock Clock) (*Maps, error) {
	m := &Maps{store: store, clock: clock}
	spec, err := m.objectSpec()
	if err != nil {
		return nil, err
	}
	lasting := map[string]*ebpf.Map{}
	for _, name := range Lasting {
		kept, err := store.Get(name)
		if errors.Is(err, fs.ErrNotExist) && slices.Contains(newlyLasting, name) {
			continue
		} else if err != nil {
			return nil, err
		}
		defer kept.Close()
		lasting[name], m.kept = kept, append(m.kept, name)
	}
	spec.Maps["direct_connections"].ValueSize = lasting["direct_connections"].ValueSize()
	if err := spec.LoadAndAssign(&m.Maps, &ebpf.CollectionOptions{MapReplacements: lasting}); err != nil {
		return nil, fmt.Errorf("create maps: %w", err)
	}
	manifest, err := m.Manifest()
	if err == nil {
		err = errors.Join(m.recompile(manifest), m.drawCookieKey())
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// StoreDerived puts the maps that Renew made in place of the old ones.
func (m *Maps) StoreDerived() error {
	for name, field := range m.fields() {
		if slices.Contains(m.kept, name) {
			continue
		}
		if err := m.store.Put(name, *field); err != nil {
			return err
		}
	}
	return nil
}

// recompile writes a manifest's generations so that their clocks and deadline run on as they were.
func (m *Maps) recompile(manifest *Manifest) error {
	t := m.takeover(manifest, manifest.generations())
	if manifest.Fallback != nil {
		t.At = min(t.At, manifest.Deadline)
	}
	return withValue(m.DirectGenerationPairs, func(pairs *[2]bpf.Generations) error {
		compilePair(&pairs[manifest.Serial%2], manifest, t)
		return nil
	})
}

// Import is the first commit of maps that take over from another layout. The
// manifest's generations need only their settings, and the store has their lists.
// Each is planned anew, the one in force first, and then handed to adjust with
// the tables that it does not share with the one before.
func (m *Maps) Import(manifest *Manifest, adjust func(g *Generation, own []string)) error {
	generations := manifest.generations()
	if manifest.Fallback != nil && m.clock.Now() >= manifest.Deadline {
		slices.Reverse(generations)
	}
	for i, g := range generations {
		if err := g.Policy.FetchListsFrom(m.PackedList); err != nil {
			return err
		}
		planned, created, err := compiler.Plan(g.Setting, machine(m.clock), generations[:i], nil)
		if err == nil {
			err = checkMemory(created)
		}
		if err != nil {
			return err
		}
		*g = *planned
		adjust(g, keysOf(g, created))
		if err := m.install(created); err != nil {
			return err
		}
	}
	manifest.Serial = 1
	if err := m.recompile(manifest); err != nil {
		return err
	}
	if err := PutJSON(m.store, manifestName(manifest.Serial), manifest); err != nil {
		return err
	}
	return withValue(m.DirectRoot, func(root *bpf.Root) error {
		atomic.StoreUint64(&root.Serial, manifest.Serial)
		return nil
	})
}

func keysOf(g *Generation, tables []compiler.NewTable) (keys []string) {
	for key, t := range g.Tables {
		if slices.ContainsFunc(tables, func(created compiler.NewTable) bool { return created.First == t.First }) {
			keys = append(keys, key)
		}
	}
	return keys
}

// EditTable lends out a table's words, to fill them with what another layout had.
func (m *Maps) EditTable(t compiler.Table, edit func(words []uint64) error) error {
	return m.withTable(t, edit)
}

// carriedName holds what the program of another layout had counted, by row.
// The rows themselves cannot take it, since the new program is counting in them.
const carriedName = "carried_counts"

// CarryCounts adds what read returns to the counters for good, in place of any
// earlier call's. It reads once the packets that are being judged have been counted.
func (m *Maps) CarryCounts(read func() (map[uint16]bpf.Row, error)) error {
	if err := m.awaitPackets(); err != nil {
		return err
	}
	rows, err := read()
	if err != nil {
		return err
	}
	return PutJSON(m.store, carriedName, rows)
}

func (m *Maps) carriedRow(index uint16) (bpf.Row, error) {
	if rows := m.carried.Load(); rows != nil {
		return (*rows)[index], nil
	}
	var rows map[uint16]bpf.Row
	if err := GetJSON(m.store, carriedName, &rows); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return bpf.Row{}, err
	}
	m.carried.Store(&rows)
	return rows[index], nil
}
