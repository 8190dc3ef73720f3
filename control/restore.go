package control

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control/guard"
	"github.com/xdplimit/xdplimit/control/history"
	"github.com/xdplimit/xdplimit/policy"
)

// Restored is what RestoreBans did.
type Restored struct {
	Bans    int
	Refused []string // the harm that the bans which were left out would do
}

// RestoreBans brings back the bans of an earlier boot, through the guard. It does so once for a limiter, and then returns nil.
func (l Plumbing) RestoreBans() (restored *Restored, err error) {
	if l.keeping().Waiting == 0 {
		return nil, nil
	}
	err = l.locked(func() error {
		saved, err := l.History().Now()
		if err != nil {
			return err
		}
		if !l.keeping().Started {
			saved.Suspend()
		}
		restored = &Restored{}
		safe, leftOut, err := l.guardRestored(saved.Waiting, restored)
		bans := remaining(safe, time.Now())
		if err == nil {
			err = l.maps.AddBans(bans)
		}
		if restored.Bans = len(bans); err != nil {
			return err
		}
		refused, err := l.restoreRuleBans(restored)
		if err != nil {
			return err
		}
		l.record(func(k *keeping, _ history.Store) (history.Record, error) {
			k.Waiting = 0
			return history.Record{Kind: history.Restore, Count: restored.Bans, Bans: append(leftOut, refused...)}, nil
		})
		return nil
	})
	return restored, err
}

// restoreRuleBans gives each rule that still bans its own, for no longer than it would ban now.
func (l Plumbing) restoreRuleBans(restored *Restored) (leftOut []history.Ban, err error) {
	saved, _ := l.History().SavedRuleBans() // adopt has told of what cannot be read
	if len(saved) == 0 {
		return nil, nil
	}
	live, err := l.live()
	if err != nil {
		return nil, err
	}
	if saved, leftOut, err = l.guardRestored(saved, restored); err != nil {
		return nil, err
	}
	byRule := map[*policy.Rule][]Ban{}
	for _, b := range saved {
		if rule := live.Policy.Rule(b.Made.Rule); rule != nil && rule.Ban != nil {
			if latest := b.Made.Time.Add(rule.Ban.For + time.Second); b.Until.After(latest) { // a record spans a second
				b.Until = latest
			}
			if b.HoldsAt(time.Now()) {
				byRule[rule], restored.Bans = append(byRule[rule], Ban{Source: b.Source, Until: b.Until}), restored.Bans+1
			}
		}
	}
	for rule, bans := range byRule {
		err = errors.Join(err, l.maps.AddRuleBans(live.Generation, rule, bans))
	}
	return leftOut, err
}

// guardRestored leaves out the bans that would cut off a protected peer: one that they covered when they were made, or one that there is now.
func (l *Limiter) guardRestored(saved []history.Ban, restored *Restored) (safe, leftOut []history.Ban, err error) {
	p, err := l.Policy()
	if err != nil {
		return nil, nil, err
	}
	leaveOut := func(cutsOff func(history.Ban) bool) {
		saved = slices.DeleteFunc(saved, func(b history.Ban) bool {
			if !cutsOff(b) {
				return false
			}
			leftOut = append(leftOut, b)
			return true
		})
	}
	leaveOut(func(b history.Ban) bool { return b.Protected.IsValid() && !isAllowed(p, b.Protected) })
	for _, b := range leftOut {
		restored.Refused = append(restored.Refused,
			fmt.Sprintf("a ban of %s would cut off %s, which had an SSH session or was the gateway or Redis", b.Source, b.Protected))
	}
	for {
		sources := make([]netip.Prefix, len(saved))
		for i := range saved {
			sources[i] = saved[i].Source
		}
		_, err = l.guardBan(sources, Options{})
		refusal, refused := errors.AsType[*guard.Refusal](err)
		if !refused {
			return saved, leftOut, err
		}
		restored.Refused = append(restored.Refused, refusal.Harm())
		leaveOut(func(b history.Ban) bool { return refusal.Protected.IsIn(b.Source) })
	}
}

func isAllowed(p *policy.Policy, addr netip.Addr) bool {
	entry, _ := p.Allow.Find(addr) // a list that cannot be read allows nobody
	return entry != nil
}

func remaining(saved []history.Ban, now time.Time) []NewBan {
	bans := make([]NewBan, 0, len(saved))
	for _, b := range saved {
		if b.Until.IsZero() {
			bans = append(bans, NewBan{Source: b.Source, Tag: b.Tag, Length: Forever})
		} else if b.HoldsAt(now) {
			bans = append(bans, NewBan{Source: b.Source, Tag: b.Tag, Length: b.Until.Sub(now)})
		}
	}
	return bans
}
