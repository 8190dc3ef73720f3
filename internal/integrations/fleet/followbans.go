package fleet

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"runtime/debug"
	"slices"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/guard"
)

// banState is how far a host has followed the fleet's bans.
type banState struct {
	copy   *banCopy
	lost   map[banKey]bool // of the copy, those that Redis lacks
	cursor cursor
	head   string

	handledBefore stamp // by an earlier run of the agent
}

func (fo *follower) followBans(ctx context.Context, head string) error {
	s := &fo.bans
	s.copy.prune()
	if head == "" || head != s.head {
		news, err := fo.fleet.readBans(ctx, s.cursor)
		if err != nil {
			return err
		}
		if err := fo.applyBans(news.bans); err != nil {
			return err
		}
		s.take(news)
		fo.note.Progress.Bans.Position = news.next.position
		if len(news.bans) > maxBans/10 {
			defer debug.FreeOSMemory() // an idle agent would hold on to it for minutes
		}
	}
	return errors.Join(s.copy.save(), fo.restoreBans(ctx))
}

// take adds news to the copy, and notes the entries of which Redis has an older version or none.
func (s *banState) take(news *banNews) {
	if news.whole {
		s.lost = map[banKey]bool{}
		for key := range s.copy.bans {
			s.lost[key] = true
		}
	}
	for key, b := range news.bans {
		known := s.copy.bans[key].stamp
		if b.stamp > known {
			s.copy.put(key, b)
		}
		if b.stamp < known {
			s.lost[key] = true
		} else {
			delete(s.lost, key)
		}
	}
	s.cursor, s.head = news.next, news.head
}

func (fo *follower) restoreBans(ctx context.Context) error {
	s := &fo.bans
	var latest stamp
	for key := range s.lost {
		if b, ok := s.copy.bans[key]; ok {
			latest = max(latest, b.stamp)
		} else {
			delete(s.lost, key) // it has expired since
		}
	}
	if len(s.lost) == 0 {
		return nil
	}
	if turn, err := fo.fleet.takeTurn(ctx, "bans", latest); !turn {
		return err
	}
	fo.log.Warn("Redis has lost bans of the fleet: putting them back", "count", len(s.lost))
	err := fo.fleet.restoreBans(ctx, slices.Collect(maps.Keys(s.lost)), s.copy.bans)
	if err == nil {
		s.lost = map[banKey]bool{}
	}
	return err
}

// handled returns the stamp of the last change to a key that this host has carried out.
func (fo *follower) handled(key banKey) stamp {
	return max(fo.bans.copy.bans[key].stamp, fo.bans.handledBefore)
}

// applyBans carries out the changes that are new to this host. It repeats no
// others, so a ban that was lifted here by hand stays lifted.
func (fo *follower) applyBans(news map[banKey]ban) error {
	var lift, late []banKey
	impose, latest := map[banKey]ban{}, fo.note.BanStamp
	for key, b := range news {
		handled := fo.handled(key)
		if b.stamp <= handled {
			continue
		}
		latest, impose[key] = max(latest, b.stamp), b
		// An unban from before the host joined was not meant for its own bans.
		if b.lifted > max(handled, fo.note.Joined) {
			lift = append(lift, key)
			if b.lifted < fo.note.BanStamp {
				late = append(late, key)
			}
		}
	}
	maps.Copy(impose, fo.bansAfter(late, news))
	if err := fo.lift(lift); err != nil {
		return err
	}
	if err := errors.Join(fo.impose(impose, false), fo.impose(impose, true)); err != nil {
		return err
	}
	if len(impose) > 0 {
		fo.log.Debug("applied the fleet's bans", "changes", len(impose), "unbans", len(lift))
	}
	fo.note.BanStamp = latest
	return nil
}

// bansAfter returns the bans that lie within unbans that arrived late, as after a
// loss in Redis, and that were made after them. They must be made again.
func (fo *follower) bansAfter(late []banKey, news map[banKey]ban) map[banKey]ban {
	if len(late) == 0 {
		return nil
	}
	earliest, within := fo.note.BanStamp, prefixesOf(late)
	for _, key := range late {
		earliest = min(earliest, news[key].lifted)
	}
	bans := maps.Clone(fo.bans.copy.bans)
	for key, b := range news {
		if b.stamp > bans[key].stamp {
			bans[key] = b
		}
	}
	maps.DeleteFunc(bans, func(key banKey, b ban) bool { return b.stamp <= earliest || !within.Hold(key.source) })
	return bans
}

func (fo *follower) lift(keys []banKey) error {
	byTag := map[string][]netip.Prefix{}
	for _, key := range keys {
		byTag[key.tag] = append(byTag[key.tag], key.source)
	}
	for tag, prefixes := range byTag {
		if _, err := fo.limiter.LiftBans(prefixes, tag); err != nil {
			return err
		}
	}
	return nil
}

// impose makes the bans that hold and were forced, or those that were not. It
// leaves out those that the lock-out guard refuses, and reports them.
func (fo *follower) impose(bans map[banKey]ban, forced bool) error {
	var wanted []control.NewBan
	for key, b := range bans {
		length := b.left()
		if b.forced != forced || length <= 0 {
			continue
		}
		if length > endless/2 {
			length = control.Forever
		}
		wanted = append(wanted, control.NewBan{Source: key.source, Tag: key.tag, Length: length})
	}
	for len(wanted) > 0 {
		err := fo.limiter.AddBans(wanted, control.Options{Force: forced, UntilReboot: true})
		if !isFinal(err) {
			return err
		}
		fo.log.Error("refused a ban of the fleet", "error", err)
		refused := refusedBy(err, wanted)
		wanted = slices.DeleteFunc(wanted, func(b control.NewBan) bool {
			if p, at := &fo.note.Progress.Bans, bans[banKey{b.Source, b.Tag}].stamp; refused(b) && at > p.RefusedAt {
				p.RefusedAt, p.Refusal = at, refusalText(err)
			}
			return refused(b)
		})
	}
	return nil
}

// refusedBy picks the bans that an error is about, which is always at least one.
func refusedBy(err error, bans []control.NewBan) func(control.NewBan) bool {
	if refusal, ok := errors.AsType[*guard.Refusal](err); ok {
		cutsOff := func(b control.NewBan) bool { return refusal.Protected.IsIn(b.Source) }
		if slices.ContainsFunc(bans, cutsOff) {
			return cutsOff
		}
	}
	return func(control.NewBan) bool { return true }
}
