package maps

import (
	"errors"
	"net/netip"
	"sync/atomic"

	"github.com/xdplimit/xdplimit/bpf"
)

const bannedFlag = 1 << bpf.BannedBit

// eachRuleBan visits the bans that rules have made, some of which may have ended.
func (m *Maps) eachRuleBan(g *Generation, visit func(rule string, source netip.Prefix, until uint64)) error {
	return m.eachOffender(g, func(rule string, o *bpf.Offender) {
		if state := atomic.LoadUint64(&o.State); state&bannedFlag != 0 {
			visit(rule, fromSource(atomic.LoadUint64(&o.Source)), state&^bannedFlag)
		}
	})
}

// liftRuleBans clears the bans and the strikes of the sources that lifts picks.
func (m *Maps) liftRuleBans(g *Generation, lifts func(netip.Prefix) bool) error {
	return m.eachOffender(g, func(_ string, o *bpf.Offender) {
		if atomic.LoadUint64(&o.State) != 0 && lifts(fromSource(atomic.LoadUint64(&o.Source))) {
			atomic.StoreUint64(&o.State, 0)
		}
	})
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
