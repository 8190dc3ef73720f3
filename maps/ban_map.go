package maps

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// banSet is where bans are kept, or vouches.
type banSet struct {
	outer, summary *ebpf.Map
	fine           *ebpf.Map // a second filter; may be nil
	pinPrefix      string
	noun           string // also the name of outer
	whenFull       string // the remedy
}

// A hash map's buckets are allocated up front, so the map is made anew at
// another of these sizes as the number of bans grows and shrinks.
var banMapSizes = []int{1 << 12, 1 << 16, MaxBans}

func banMapKey(source netip.Prefix, place int) bpf.BanKey {
	return bpf.BanKey{
		Prefix: bpf.AddressOf(source.Masked().Addr()), Length: uint16(source.Bits()),
		IPv6: banFamily(source.Addr()), Place: uint32(place),
	}
}

func bannedPrefix(key bpf.BanKey) netip.Prefix {
	return netip.PrefixFrom(key.Prefix.Addr(key.IPv6 != 0), int(key.Length))
}

// banMap is the open map of bans by hand, at one moment, with the changes that
// are yet to be written.
//
// A ban that ends or is lifted stays in the hash and the filter until a sweep.
// Only a sweep walks over all bans, and it waits until the hash is full or
// about half of its bans have ended, so its cost is spread over many changes.
type banMap struct {
	banSet
	maps   *Maps
	hash   *ebpf.Map // nil while there are no bans
	filter *banFilter
	now    uint64

	changes banBatch
	added   int
}

func (m *Maps) withBans(use func(*banMap) error) error {
	return m.withSet(banSet{m.Bans, m.DirectBanFilter, nil, "banned_", "bans", "use a deny list"}, use)
}

func (m *Maps) withSet(set banSet, use func(*banMap) error) (err error) {
	b := &banMap{banSet: set, maps: m, now: m.clock.Now()}
	if b.filter, err = set.readFilter(); err != nil {
		return err
	}
	if b.hash, err = b.open(); err != nil {
		return err
	}
	err = use(b)
	return errors.Join(err, b.hash.Close())
}

func (b *banMap) open() (hash *ebpf.Map, err error) {
	for range maxRereads {
		var id uint32
		if id, err = innerID(b.outer); err != nil || id == 0 {
			return nil, err
		}
		if hash, err = b.maps.store.Get(fmt.Sprint(b.pinPrefix, id)); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return hash, err
}

// each visits the bans that hold.
func (b *banMap) each(visit func(bpf.BanKey, bpf.BanEntry)) error {
	return eachEntry(b.hash, func(key bpf.BanKey, entry bpf.BanEntry) {
		if entry.Until > b.now {
			visit(key, entry)
		}
	})
}

// of returns the bans that hold of exactly this prefix, the longest first.
func (b *banMap) of(source netip.Prefix) (entries []bpf.BanEntry, _ error) {
	for b.hash != nil {
		var entry bpf.BanEntry
		key := banMapKey(source, len(entries))
		if err := b.hash.Lookup(&key, &entry); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
			return nil, err
		}
		if entry.Until <= b.now {
			break
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// edit changes the bans of a prefix. Call it once for each prefix, and then save.
func (b *banMap) edit(source netip.Prefix, change func([]bpf.BanEntry) []bpf.BanEntry) error {
	old, err := b.of(source)
	if err != nil {
		return err
	}
	entries := change(slices.Clone(old))
	slices.SortStableFunc(entries, func(x, y bpf.BanEntry) int { return cmp.Compare(y.Until, x.Until) })
	for place, entry := range entries {
		if place >= len(old) || entry != old[place] {
			b.changes.add(banMapKey(source, place), entry)
		}
	}
	for place := len(entries); place < len(old); place++ {
		b.changes.add(banMapKey(source, place), bpf.BanEntry{})
	}
	b.added += max(len(entries)-len(old), 0)
	return nil
}

// save writes the changes in one system call, so that a kill leaves all or none.
func (b *banMap) save() error {
	if len(b.changes.keys) == 0 {
		return nil
	}
	if b.hash == nil || b.added > 0 && int(b.filter.Entries)+b.added > int(b.hash.MaxEntries()) {
		if err := b.sweep(b.added); err != nil {
			return err
		}
	}
	b.filter.Entries += uint32(b.added)
	for i, key := range b.changes.keys {
		b.filter.add(key, b.changes.entries[i].Until)
	}
	if err := b.writeFilter(b.filter); err != nil {
		return err
	}
	if err := b.changes.put(b.hash); err != nil {
		return err
	}
	if ended, err := b.mostlyEnded(); !ended {
		return err
	}
	return b.sweep(0)
}

// mostlyEnded judges by the first entries of the hash, which are a random sample.
func (b *banMap) mostlyEnded() (bool, error) {
	const sample = 64
	keys, entries := make([]bpf.BanKey, sample), make([]bpf.BanEntry, sample)
	n, err := b.hash.BatchLookup(new(ebpf.MapBatchCursor), keys, entries, nil)
	if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return false, err
	}
	holding := slices.DeleteFunc(entries[:n], func(e bpf.BanEntry) bool { return e.Until <= b.now })
	return 2*len(holding) <= n, nil
}

// sweep removes the bans that have ended, and leaves room for more.
func (b *banMap) sweep(room int) error {
	var ended []bpf.BanKey
	filter := &banFilter{}
	err := eachEntry(b.hash, func(key bpf.BanKey, entry bpf.BanEntry) {
		if entry.Until <= b.now {
			ended = append(ended, key)
			return
		}
		filter.add(key, entry.Until)
		filter.Entries++
	})
	if err != nil {
		return err
	}
	total := int(filter.Entries) + room
	size := banMapSizes[slices.IndexFunc(banMapSizes, func(size int) bool { return 2*total <= size || size == MaxBans })]
	switch {
	case total > MaxBans:
		return policy.Invalidf("that makes %d %s, and at most %d can hold at once: %s", total, b.noun, MaxBans, b.whenFull)
	case total == 0:
		return b.clear()
	case b.hash == nil || size != int(b.hash.MaxEntries()):
		err = b.resize(size)
	case len(ended) > 0:
		_, err = b.hash.BatchDelete(ended, nil)
	}
	if err != nil {
		return err
	}
	b.filter = filter
	return b.writeFilter(filter)
}

// clear removes every ban.
func (b *banMap) clear() error {
	if err := clearSlot(b.outer, 0); err != nil {
		return err
	}
	return errors.Join(b.writeFilter(&banFilter{}), RemoveAll(b.maps.store, b.pinPrefix, nil))
}

// resize moves the bans that hold to a new hash.
func (b *banMap) resize(size int) error {
	var kept banBatch
	if err := b.each(kept.add); err != nil {
		return err
	}
	hash, err := b.maps.newInner(b.noun, uint32(size))
	if err != nil {
		return err
	}
	defer b.hash.Close()
	b.hash = hash
	id, err := idOf(hash)
	if err := errors.Join(err, kept.put(hash)); err != nil {
		return err
	}
	name := fmt.Sprint(b.pinPrefix, id)
	if err := b.maps.store.Put(name, hash); err != nil {
		return err
	}
	if err := b.outer.Put(uint32(0), hash); err != nil {
		return err
	}
	return RemoveAll(b.maps.store, b.pinPrefix, map[string]bool{name: true})
}

type banBatch struct {
	keys    []bpf.BanKey
	entries []bpf.BanEntry
}

func (b *banBatch) add(key bpf.BanKey, entry bpf.BanEntry) {
	b.keys, b.entries = append(b.keys, key), append(b.entries, entry)
}

func (b *banBatch) put(hash *ebpf.Map) error {
	if len(b.keys) == 0 {
		return nil
	}
	if _, err := hash.BatchUpdate(b.keys, b.entries, nil); err != nil {
		return fmt.Errorf("write bans: %w", err)
	}
	return nil
}
