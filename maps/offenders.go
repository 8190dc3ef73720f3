package maps

import (
	"errors"
	"net/netip"
	"sync/atomic"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps/compiler"
	"github.com/xdplimit/xdplimit/policy"
)

const bannedFlag = 1 << bpf.BannedBit

// eachRuleBan visits the bans that rules have made, some of which may have ended.
// A ban from observing does not count once its rule is enforced.
func (m *Maps) eachRuleBan(g *Generation, visit func(rule string, source netip.Prefix, until uint64)) error {
	return m.eachOffender(g, func(rule *policy.Rule, o *bpf.Offender) {
		state := atomic.LoadUint64(&o.State)
		if state&bannedFlag != 0 && (o.Observed == 0 || g.Policy.ModeOf(rule) == policy.Observe) {
			visit(rule.Name, offenderPrefix(o), state&^bannedFlag)
		}
	})
}

// liftRuleBans clears the bans and the strikes of the sources that lifts picks.
func (m *Maps) liftRuleBans(g *Generation, lifts func(netip.Prefix) bool) error {
	return m.eachOffender(g, func(_ *policy.Rule, o *bpf.Offender) {
		if atomic.LoadUint64(&o.State) != 0 && lifts(offenderPrefix(o)) {
			atomic.StoreUint64(&o.State, 0)
		}
	})
}

func offenderPrefix(o *bpf.Offender) netip.Prefix {
	return netip.PrefixFrom(o.Address.Addr(o.IPv6 != 0), int(o.Bits))
}

func (m *Maps) eachOffender(g *Generation, visit func(*policy.Rule, *bpf.Offender)) (err error) {
	for i := range g.Policy.Rules {
		rule := &g.Policy.Rules[i]
		err = errors.Join(err, m.withTable(g.Tables[compiler.BansKey(rule.Name)], func(words []uint64) error {
			offenders := bpf.View[bpf.Offender](words)
			for i := range offenders {
				visit(rule, &offenders[i])
			}
			return nil
		}))
	}
	return err
}
