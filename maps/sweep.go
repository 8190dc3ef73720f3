package maps

import (
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
)

// sweep removes whatever the last commit does not name.
func (m *Maps) sweep() error {
	keep := map[string]bool{}
	manifest, err := m.Manifest()
	if err == nil {
		keep = manifest.names()
	} else if !errors.Is(err, errNoPolicy) {
		return err
	}
	pinned, err := m.store.Names(chunkPrefix)
	var group errgroup.Group
	group.SetLimit(slotChangesAtOnce)
	for _, name := range pinned {
		var number uint32
		if _, err := fmt.Sscanf(name, chunkPrefix+"%d", &number); err == nil && !keep[name] {
			group.Go(func() error { return clearSlot(m.Chunks, number) })
		}
	}
	if err := errors.Join(err, group.Wait()); err != nil {
		return err
	}
	return errors.Join(RemoveAll(m.store, chunkPrefix, keep), RemoveAll(m.store, listPrefix, keep),
		RemoveAll(m.store, manifestPrefix, keep))
}

// names returns what a manifest needs of the store.
func (m *Manifest) names() map[string]bool {
	names := map[string]bool{manifestName(m.Serial): true}
	for _, g := range m.generations() {
		for _, t := range g.Tables {
			for number, last := t.Chunks(); number <= last; number++ {
				names[chunkName(number)] = true
			}
		}
		for _, list := range g.Policy.StoredLists() {
			names[listPrefix+list.Digest] = true
		}
	}
	return names
}
