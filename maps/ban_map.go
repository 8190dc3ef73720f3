package maps

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/policy"
)

const bansPrefix = "banned_"

// A hash map's buckets are allocated up front, so the map is made anew as it
// outgrows each of these sizes.
var banMapSizes = []int{1 << 12, 1 << 16, MaxBans}

// openBans returns the map of bans made by hand, or nil if there is none.
func (m *Maps) openBans() (banned *ebpf.Map, err error) {
	for range maxRereads {
		var id uint32
		if id, err = innerID(m.Bans); err != nil || id == 0 {
			return nil, err
		}
		if banned, err = m.store.Get(fmt.Sprint(bansPrefix, id)); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return banned, err
}

// changeBans gives sources new ends, and sweeps the bans that have expired.
func (m *Maps) changeBans(changes map[uint64]uint64) error {
	banned, err := m.openBans()
	if err != nil {
		return err
	}
	defer banned.Close()
	kept, changed, gone, err := sortBans(banned, changes, m.clock.Now())
	if err != nil {
		return err
	}
	total := len(kept.sources) + len(changed.sources)
	switch {
	case total > MaxBans:
		return policy.Invalidf("that makes %d bans, and at most %d can hold at once: use a deny list", total, MaxBans)
	case total == 0:
		return errors.Join(clearSlot(m.Bans, 0), RemoveAll(m.store, bansPrefix, nil))
	case banned == nil || total > int(banned.MaxEntries()):
		return m.replaceBans(total, kept, changed)
	}
	if len(gone) > 0 {
		_, err = banned.BatchDelete(gone, nil)
	}
	return errors.Join(err, changed.put(banned))
}

// sortBans says which bans stay as they are, which get a new end, and which go.
// It takes out of changes those that would shorten a ban.
func sortBans(banned *ebpf.Map, changes map[uint64]uint64, now uint64) (kept, changed banBatch, gone []uint64, err error) {
	err = eachEntry(banned, func(source, until uint64) {
		switch change, ok := changes[source]; {
		case ok && change > until: // lengthened below
		case ok && change == lifted, until <= now:
			gone = append(gone, source)
		default:
			kept.add(source, until)
			delete(changes, source)
		}
	})
	for source, until := range changes {
		if until != lifted {
			changed.add(source, until)
		}
	}
	return kept, changed, gone, err
}

type banBatch struct{ sources, ends []uint64 }

func (b *banBatch) add(source, until uint64) {
	b.sources, b.ends = append(b.sources, source), append(b.ends, until)
}

func (b *banBatch) put(banned *ebpf.Map) (err error) {
	if len(b.sources) > 0 {
		_, err = banned.BatchUpdate(b.sources, b.ends, nil)
	}
	return err
}

func (m *Maps) replaceBans(total int, kept, changed banBatch) error {
	size := banMapSizes[slices.IndexFunc(banMapSizes, func(size int) bool { return total <= size })]
	banned, err := m.newInner("bans", uint32(size))
	if err != nil {
		return err
	}
	defer banned.Close()
	id, err := idOf(banned)
	if err := errors.Join(err, kept.put(banned), changed.put(banned)); err != nil {
		return fmt.Errorf("write bans: %w", err)
	}
	name := fmt.Sprint(bansPrefix, id)
	if err := m.store.Put(name, banned); err != nil {
		return err
	}
	if err := m.swapIn(m.Bans, banned); err != nil {
		return err
	}
	return RemoveAll(m.store, bansPrefix, map[string]bool{name: true})
}
