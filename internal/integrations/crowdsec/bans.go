package crowdsec

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/guard"
)

// tag is that of the bans, so that those of others on the same sources are left alone.
const tag = "crowdsec"

// slack is how far a ban's end may be from its decision's.
const slack = 3 * time.Second

// matchBans makes the bans with the tag end at the wanted times, and lifts all others with
// it. It leaves out those that the guard refuses, and returns why.
func matchBans(l *control.Limiter, wanted map[netip.Prefix]time.Time) (refusals []string, err error) {
	held, err := heldBans(l)
	if err != nil {
		return nil, err
	}
	var tooLong []netip.Prefix
	for source, end := range held {
		if want, ok := wanted[source]; !ok || end.IsZero() || end.Sub(want) > slack {
			tooLong = append(tooLong, source)
		}
	}
	// A ban cannot be shortened, and lifting it lifts those inside it too. So all of them are made again.
	if len(tooLong) > 0 {
		if _, err := l.LiftBans(tooLong, tag); err != nil {
			return nil, err
		}
		if held, err = heldBans(l); err != nil {
			return nil, err
		}
	}
	var bans []control.NewBan
	for source, want := range wanted {
		if left := time.Until(want); left > 0 && want.Sub(held[source]) > slack {
			bans = append(bans, control.NewBan{Source: source, Tag: tag, Length: left})
		}
	}
	return addUnrefused(l, bans)
}

func heldBans(l *control.Limiter) (map[netip.Prefix]time.Time, error) {
	held := map[netip.Prefix]time.Time{}
	return held, l.EachBan(func(b control.Ban) {
		if b.Tag == tag {
			held[b.Source] = b.Until
		}
	})
}

func addUnrefused(l *control.Limiter, bans []control.NewBan) (refusals []string, _ error) {
	for len(bans) > 0 {
		err := l.AddBans(bans, control.Options{})
		refusal, refused := errors.AsType[*guard.Refusal](err)
		if !refused {
			return refusals, err
		}
		refusals = append(refusals, refusal.Harm())
		bans = slices.DeleteFunc(bans, func(b control.NewBan) bool { return refusal.Protected.IsIn(b.Source) })
	}
	return refusals, nil
}
