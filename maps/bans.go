package maps

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// MaxBans is how many bans made by hand may hold at once.
const MaxBans = 1_000_000

// Forever is the length of a ban with no end.
const Forever time.Duration = -1

const (
	bansPrefix = "banned_"
	noEnd      = math.MaxUint64
	bannedFlag = 1 << bpf.BannedBit
)

// A hash map's buckets are allocated up front, so the map is made anew as it
// outgrows each of these sizes.
var banMapSizes = []int{1 << 12, 1 << 16, MaxBans}

// Ban is a ban that holds.
type Ban struct {
	Source netip.Prefix `json:"source"`
	Rule   string       `json:"rule,omitempty"` // the rule that made it, and that it covers; empty for the whole host
	Until  time.Time    `json:"until,omitzero"` // zero for no end
}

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

// Ban bans sources from the whole host. No ban is shortened.
func (m *Maps) Ban(sources []netip.Prefix, length time.Duration) error {
	until := uint64(noEnd)
	if length != Forever {
		until = m.clock.Now() + uint64(length)
	}
	changes := make(map[uint64]uint64, len(sources))
	for _, source := range sources {
		changes[toSource(source.Addr())] = until
	}
	return m.changeBans(changes)
}

// Unban lifts the sources' bans, those made by rules too.
func (m *Maps) Unban(g *Generation, sources []netip.Prefix) error {
	changes := make(map[uint64]uint64, len(sources))
	for _, source := range sources {
		changes[toSource(source.Addr())] = 0
	}
	return errors.Join(m.changeBans(changes), m.eachOffender(g, func(_ string, o *bpf.Offender) {
		if _, ok := changes[atomic.LoadUint64(&o.Source)]; ok {
			atomic.StoreUint64(&o.State, 0)
		}
	}))
}

// changeBans gives sources new ends, where zero lifts the ban, and sweeps the
// bans that have expired.
func (m *Maps) changeBans(changes map[uint64]uint64) error {
	banned, err := m.openBans()
	if err != nil {
		return err
	}
	defer banned.Close()
	var kept, changed banBatch
	var gone []uint64
	now := m.clock.Now()
	err = eachEntry(banned, func(source, until uint64) {
		switch change, ok := changes[source]; {
		case ok && change > until: // lengthened below
		case ok && change == 0, until <= now:
			gone = append(gone, source)
		default:
			kept.add(source, until)
			delete(changes, source)
		}
	})
	if err != nil {
		return err
	}
	for source, until := range changes {
		if until != 0 {
			changed.add(source, until)
		}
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

func (m *Maps) eachOffender(g *Generation, visit func(rule string, o *bpf.Offender)) (err error) {
	for _, rule := range g.Policy.Rules {
		if rule.Ban == nil {
			continue
		}
		err = errors.Join(err, m.withTable(g.Tables[banKey(rule.Name)], func(words []uint64) error {
			offenders := view[bpf.Offender](words)
			for i := range offenders {
				visit(rule.Name, &offenders[i])
			}
			return nil
		}))
	}
	return err
}

// EachBan visits the bans that hold, in no order.
func (m *Maps) EachBan(g *Generation, visit func(Ban)) error {
	banned, err := m.openBans()
	if err != nil {
		return err
	}
	defer banned.Close()
	now, offset := m.clock.Now(), m.clock.UnixOffset()
	report := func(source uint64, rule string, until uint64) {
		if until == noEnd {
			visit(Ban{Source: fromSource(source)})
		} else if until > now {
			visit(Ban{fromSource(source), rule, time.Unix(0, int64(until+offset))})
		}
	}
	return errors.Join(
		eachEntry(banned, func(source, until uint64) { report(source, "", until) }),
		m.eachOffender(g, func(rule string, o *bpf.Offender) {
			if state := atomic.LoadUint64(&o.State); state&bannedFlag != 0 {
				report(atomic.LoadUint64(&o.Source), rule, state&^bannedFlag)
			}
		}))
}

// IsBanned reports whether a ban made by hand covers an address.
func (m *Maps) IsBanned(addr netip.Addr) bool {
	banned, err := m.openBans()
	if err != nil || banned == nil {
		return false
	}
	defer banned.Close()
	var until uint64
	return banned.Lookup(toSource(addr), &until) == nil && until > m.clock.Now()
}
