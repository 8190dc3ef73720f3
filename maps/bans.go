package maps

import (
	"errors"
	"math"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
)

// MaxBans is how many bans made by hand may hold at once.
const MaxBans = 1_000_000

// Forever is the length of a ban with no end.
const Forever time.Duration = -1

// The ends of a ban that are not times.
const (
	lifted = 0
	noEnd  = math.MaxUint64
)

const bannedFlag = 1 << bpf.BannedBit

// Ban is a ban that holds.
type Ban struct {
	Source netip.Prefix `json:"source"`
	Rule   string       `json:"rule,omitempty"` // the rule that made it, and that it covers; empty for the whole host
	Until  time.Time    `json:"until,omitzero"` // zero for no end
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
		changes[toSource(source.Addr())] = lifted
	}
	return errors.Join(m.changeBans(changes), m.eachOffender(g, func(_ string, o *bpf.Offender) {
		if _, ok := changes[atomic.LoadUint64(&o.Source)]; ok {
			atomic.StoreUint64(&o.State, 0)
		}
	}))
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

// IsBanned reports whether a ban made by hand covers an address. If bans cannot be read it
// says no, which leaves the guard protecting the address.
func (m *Maps) IsBanned(addr netip.Addr) bool {
	banned, err := m.openBans()
	if err != nil || banned == nil {
		return false
	}
	defer banned.Close()
	var until uint64
	return banned.Lookup(toSource(addr), &until) == nil && until > m.clock.Now()
}
