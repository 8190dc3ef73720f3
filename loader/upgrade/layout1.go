package upgrade

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/maps/compiler"
	"github.com/xdplimit/xdplimit/policy"
)

const (
	layout1Pin = "layout_1"
	ranksKey   = "ranks" // of the table that has become compiler.MemoriesKey
)

// layout1 is the pinned state of layout 1.
type layout1 struct {
	pins     maps.Pins
	manifest manifest1
}

type manifest1 struct {
	Current  *generation1 `json:"current"`
	Fallback *generation1 `json:"fallback"`
	Deadline uint64       `json:"deadline"`
	Rows     []maps.Row   `json:"rows"`
}

type generation1 struct {
	maps.Setting
	Tables map[string]table1 `json:"tables"`
	Limits []compiler.Limit  `json:"limits"`
}

// table1 was a map of its own, pinned under the number of its slot.
type table1 struct {
	Slot   uint32 `json:"slot"`
	Hashed uint32 `json:"hashed"`
	Seed   uint64 `json:"seed"`
	ID     uint32 `json:"id"`
}

func openLayout1(pins maps.Pins) (*layout1, error) {
	old := &layout1{pins: pins}
	id, err := old.innerID("root")
	if err == nil {
		err = maps.GetJSON(pins, fmt.Sprint("manifest_", id), &old.manifest)
	}
	if err == nil && old.manifest.Current == nil {
		err = errors.New("its manifest holds no policy")
	}
	return old, err
}

func (old *layout1) withMap(name string, use func(*ebpf.Map) error) error {
	m, err := old.pins.Get(name)
	if err != nil {
		return err
	}
	defer m.Close()
	return use(m)
}

// innerID returns the ID of the map in an outer map's only slot, which is in the name of its pin.
func (old *layout1) innerID(outer string) (id uint32, err error) {
	err = old.withMap(outer, func(m *ebpf.Map) error { return m.Lookup(uint32(0), &id) })
	return id, err
}

// program returns the ID of the old XDP program, or 0.
func (old *layout1) program() ebpf.ProgramID {
	program, err := ebpf.LoadPinnedProgram(old.pins.Path("program_xdp"), nil)
	if err != nil {
		return 0
	}
	defer program.Close()
	info, err := program.Info()
	if err != nil {
		return 0
	}
	id, _ := info.ID()
	return id
}

// importInto carries over all that only commands change, and that so stands still under the lock.
func (old *layout1) importInto(m *maps.Maps, findHost func(*policy.Policy) maps.Host) error {
	was := map[*maps.Generation]*generation1{}
	renew := func(g1 *generation1) *maps.Generation {
		if g1 == nil {
			return nil
		}
		g := &maps.Generation{Setting: g1.Setting}
		g.Host, was[g] = findHost(g.Policy), g1
		return g
	}
	manifest := &maps.Manifest{
		Current: renew(old.manifest.Current), Fallback: renew(old.manifest.Fallback),
		Deadline: old.manifest.Deadline, Rows: old.manifest.Rows,
	}
	var first *maps.Generation
	err := m.Import(manifest, func(g *maps.Generation, own []string) {
		was[g].lendSeedsAndClocks(g, own, first)
		first = g
	})
	if err != nil {
		return err
	}
	return errors.Join(old.copyBans(m), old.copyShares(m))
}

// lendSeedsAndClocks makes the old tables' words mean the same in the new ones. A
// table that g shares with the generation planned before it has that one's clock.
func (g1 *generation1) lendSeedsAndClocks(g *maps.Generation, own []string, before *maps.Generation) {
	for _, key := range own {
		if old, ok := g1.table(key); ok {
			table := g.Tables[key]
			table.Seed, table.ID = old.Seed, old.ID
			g.Tables[key] = table
		}
	}
	for i, limit := range g.Limits {
		if slices.Contains(own, compiler.LimitKey(limit.ID)) {
			g.Limits[i] = g1.Limits[i]
		} else {
			g.Limits[i] = before.Limits[slices.IndexFunc(before.Limits, func(l compiler.Limit) bool { return l.ID == limit.ID })]
		}
	}
}

// table returns the table that had the job of the one with this key.
func (g1 *generation1) table(key string) (table1, bool) {
	switch key {
	case compiler.MemoriesKey:
		key = ranksKey
	case compiler.SourcesKey, compiler.DestinationsKey: // these are compiled anew from the lists
		return table1{}, false
	}
	t, ok := g1.Tables[key]
	return t, ok
}

func (old *layout1) copyBans(m *maps.Maps) error {
	id, err := old.innerID("bans")
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return old.withMap(fmt.Sprint("banned_", id), m.AdoptLayout1Bans)
}

func (old *layout1) copyShares(m *maps.Maps) error {
	return old.withMap("shares", func(shares *ebpf.Map) error {
		var key bpf.ShareKey
		var share bpf.Share
		entries := shares.Iterate()
		for entries.Next(&key, &share) {
			if err := m.Shares.Put(&key, &share); err != nil {
				return err
			}
		}
		// An old agent sets shares without the lock, and the new one will set them again.
		if err := entries.Err(); !errors.Is(err, ebpf.ErrIterationAborted) {
			return err
		}
		return nil
	})
}
