package maps

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
)

// sweep removes whatever the last commit does not name.
func (m *Maps) sweep() error {
	keep := map[string]bool{}
	manifest, err := m.Manifest()
	if err == nil {
		keep = manifest.names()
	} else if !errors.Is(err, ErrNoPolicy) {
		return err
	}
	tables, err := m.store.Names(tablePrefix)
	var group errgroup.Group
	group.SetLimit(slotChangesAtOnce)
	for _, name := range tables {
		var slot uint32
		if _, err := fmt.Sscanf(name, tablePrefix+"%d", &slot); err == nil && !keep[name] {
			group.Go(func() error { return clearSlot(m.Tables, slot) })
		}
	}
	if err := errors.Join(err, group.Wait()); err != nil {
		return err
	}
	return errors.Join(RemoveAll(m.store, tablePrefix, keep), RemoveAll(m.store, listPrefix, keep),
		RemoveAll(m.store, manifestPrefix, keep))
}

// names returns what a manifest needs of the store.
func (m *Manifest) names() map[string]bool {
	names := map[string]bool{manifestName(m.ID): true}
	for _, g := range m.generations() {
		for _, t := range g.Tables {
			names[tableName(t.Slot)] = true
		}
		for _, part := range slices.Concat(g.Policy.Lists()...) {
			names[listPrefix+part.Addresses.Digest] = true
		}
	}
	return names
}
