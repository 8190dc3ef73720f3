package maps

import (
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps/compiler"
	"github.com/xdplimit/xdplimit/policy"
)

const bannedFlag = 1 << bpf.BannedBit

// eachRuleBan visits the bans that rules have made, some of which may have ended.
// A ban from observing does not count once its rule is enforced. It needs no lock:
// it copies entries in batches, and uses a batch only if the table is still the rule's.
func (m *Maps) eachRuleBan(g *Generation, visit func(rule string, source netip.Prefix, until uint64)) error {
	const batch = 4096
	var banned []bpf.Offender
	return m.withOffenders(g, func(rule *policy.Rule, offenders []bpf.Offender) error {
		key, observes := compiler.BansKey(rule.Name), g.Policy.ModeOf(rule) == policy.Observe
		for part := range slices.Chunk(offenders, batch) {
			banned = appendBanned(banned[:0], part, observes)
			if len(banned) == 0 {
				continue
			}
			if err := m.checkInUse(key, g.Tables[key]); err != nil {
				return err
			}
			for i := range banned {
				visit(rule.Name, offenderPrefix(&banned[i]), banned[i].State&^bannedFlag)
			}
		}
		return nil
	})
}

func appendBanned(banned, offenders []bpf.Offender, withObserved bool) []bpf.Offender {
	for i := range offenders {
		o := &offenders[i]
		if state := atomic.LoadUint64(&o.State); state&bannedFlag != 0 && (o.Observed == 0 || withObserved) {
			banned = append(banned, *o)
			banned[len(banned)-1].State = state
		}
	}
	return banned
}

// liftRuleBans clears the bans and the strikes of the sources that lifts picks.
func (m *Maps) liftRuleBans(g *Generation, lifts func(netip.Prefix) bool) error {
	return m.withOffenders(g, func(_ *policy.Rule, offenders []bpf.Offender) error {
		for i := range offenders {
			if o := &offenders[i]; atomic.LoadUint64(&o.State) != 0 && lifts(offenderPrefix(o)) {
				atomic.StoreUint64(&o.State, 0)
			}
		}
		return nil
	})
}

func offenderPrefix(o *bpf.Offender) netip.Prefix {
	return netip.PrefixFrom(o.Address.Addr(o.IPv6 != 0), int(o.Bits))
}

// withOffenders lends out each rule's table of offenders, which is empty for a rule that does not ban.
func (m *Maps) withOffenders(g *Generation, use func(*policy.Rule, []bpf.Offender) error) (err error) {
	for i := range g.Policy.Rules {
		rule := &g.Policy.Rules[i]
		err = errors.Join(err, m.withTable(g.Tables[compiler.BansKey(rule.Name)], func(words []uint64) error {
			return use(rule, bpf.View[bpf.Offender](words))
		}))
	}
	return err
}
