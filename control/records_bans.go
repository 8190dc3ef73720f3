package control

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/xdplimit/xdplimit/control/guard"
	"github.com/xdplimit/xdplimit/control/history"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

func (l *Limiter) recordBans(bans []NewBan, now time.Time, protected []guard.Protected, o Options) {
	if len(bans) == 0 {
		return
	}
	l.record(func(*keeping, history.Store) (history.Record, error) {
		r := history.Record{Kind: history.Banned, Forced: o.Force, Count: len(bans), Bans: make([]history.Ban, len(bans))}
		for i, b := range bans {
			r.Bans[i] = history.Ban{Source: b.Source.Masked(), Tag: b.Tag, UntilReboot: o.UntilReboot}
			if b.Length != Forever {
				r.Bans[i].Until = now.Add(b.Length)
			}
			noteProtected(&r.Bans[i], protected)
		}
		return r, nil
	})
}

// noteProtected keeps a reboot the way out of a lock-out. A ban has room for one protected peer, so one that covers more is not restored.
func noteProtected(ban *history.Ban, protected []guard.Protected) {
	for _, one := range protected {
		if peer := one.Peer.Addr().WithZone(""); ban.Source.Contains(peer) {
			ban.Protected = cmp.Or(ban.Protected, peer)
			ban.UntilReboot = ban.UntilReboot || ban.Protected != peer
		}
	}
}

// bansByHand returns those that hold, with what only the records know of them.
func (l *Limiter) bansByHand(live *maps.Live, saved *history.State) (bans []history.Ban, err error) {
	marked := map[Ban]history.Ban{}
	for _, ban := range saved.Bans {
		if ban.UntilReboot || ban.Protected.IsValid() {
			marked[Ban{Source: ban.Source, Tag: ban.Tag}] = ban
		}
	}
	err = l.maps.EachBan(live.Generation, func(b Ban) {
		if ban := marked[Ban{Source: b.Source, Tag: b.Tag}]; b.Rule == "" {
			ban.Source, ban.Tag, ban.Until = b.Source, b.Tag, b.Until
			bans = append(bans, ban)
		}
	})
	return bans, err
}

// recordUnban does so even if nothing was lifted, since the history may have bans that the limiter lacks.
func (l *Limiter) recordUnban(prefixes []netip.Prefix, tag string, lifted int) {
	l.record(func(*keeping, history.Store) (history.Record, error) {
		r := history.Record{Kind: history.Lifted, Count: lifted}
		for _, prefix := range maps.Outermost(prefixes) {
			r.Bans = append(r.Bans, history.Ban{Source: prefix, Tag: tag})
		}
		return r, nil
	})
}

// RecordRuleBans adds the bans that rules made between two times to the history.
func (l Plumbing) RecordRuleBans(from, to time.Time) error {
	const mostNamed = 100_000
	live, err := l.live()
	if err != nil {
		return err
	}
	records := map[string]*history.Record{} // one for each rule and second
	named := 0
	err = l.maps.EachRuleBan(live.Generation, func(ban Ban) {
		rule := live.Policy.Rule(ban.Rule)
		if rule.Ban == nil {
			return
		}
		made := ban.Until.Add(-rule.Ban.For)
		if made.Before(from) || !made.Before(to) {
			return
		}
		key := fmt.Sprint(ban.Rule, " ", made.Unix())
		if records[key] == nil {
			records[key] = &history.Record{Time: made, Kind: history.Banned, Rule: ban.Rule}
		}
		r := records[key]
		if r.Count, named = r.Count+1, named+1; named <= mostNamed {
			observed := live.Policy.ModeOf(rule) == policy.Observe // so it must not come back enforced
			r.Bans = append(r.Bans, history.Ban{Source: ban.Source, Until: ban.Until, UntilReboot: observed})
		}
		if made.Before(r.Time) {
			r.Time = made
		}
	})
	store := l.History()
	for _, r := range records {
		err = cmp.Or(err, store.AddRuleBans(*r))
	}
	return err
}
