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

// AddRuleBans puts bans in a rule's table, as if the rule had made them.
func (m *Maps) AddRuleBans(g *Generation, rule *policy.Rule, bans []Ban) error {
	offenders, offset := make([]bpf.Offender, len(bans)), m.clock.UnixOffset()
	for i, b := range bans {
		offenders[i] = bpf.Offender{
			Address: bpf.AddressOf(b.Source.Addr()), Bits: uint32(b.Source.Bits()), IPv6: bpf.Flag[uint8](1, b.Source.Addr().Is6()),
			State: bannedFlag | (uint64(b.Until.UnixNano()) - offset),
		}
	}
	return m.AddOffenders(g, rule, offenders)
}

// AddOffenders adds the bans and strikes that a rule's table lacks. The program may be running.
func (m *Maps) AddOffenders(g *Generation, rule *policy.Rule, offenders []bpf.Offender) error {
	if len(offenders) == 0 {
		return nil
	}
	var lastEnd uint64
	table := g.Tables[compiler.BansKey(rule.Name)]
	err := m.withTable(table, func(words []uint64) error {
		for _, o := range offenders {
			o.Observed = bpf.Flag[uint8](1, g.Policy.ModeOf(rule) == policy.Observe)
			addOffender(bpf.View[offenderSet](words), table.Seed, o)
			lastEnd = max(lastEnd, bpf.Flag(o.State&^bannedFlag, o.State&bannedFlag != 0))
		}
		return nil
	})
	return errors.Join(err, m.withTable(g.Tables[compiler.LastBanKey(rule.Name)], func(words []uint64) error {
		if atomic.LoadUint64(&words[0]) < lastEnd {
			atomic.StoreUint64(&words[0], lastEnd)
		}
		return nil
	}))
}

type offenderSet [bpf.OffendersPerSet]bpf.Offender

// addOffender finds its set as offenders_near of bans.h does. A ban is worth more than any strikes.
func addOffender(sets []offenderSet, seed uint64, o bpf.Offender) {
	hash := bpf.Mix((o.Address.Hi ^ seed) + bpf.Mix(o.Address.Lo))
	set := &sets[(hash>>32)*uint64(len(sets))>>32]
	place := &set[0]
	for i := range set {
		if set[i].Address == o.Address && set[i].IPv6 == o.IPv6 {
			place = &set[i]
			break
		}
		if set[i].State < place.State {
			place = &set[i]
		}
	}
	if place.State < o.State {
		*place = o
	}
}
