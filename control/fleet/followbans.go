package fleet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"runtime/debug"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/lifeline"
)

// banState is a host's copy of the fleet's bans.
type banState struct {
	known  map[netip.Prefix]ban
	lost   map[netip.Prefix]bool // of known, those that Redis lacks
	cursor cursor
	head   string

	handledBefore stamp // by an earlier run of the agent
	prunedAt      time.Time
}

func (fo *follower) followBans(ctx context.Context, head string) error {
	s := &fo.bans
	s.prune()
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
		if len(news.bans) > MaxBans/10 {
			defer debug.FreeOSMemory() // an idle agent would hold on to it for minutes
		}
	}
	return fo.restoreBans(ctx)
}

func (s *banState) prune() {
	if time.Since(s.prunedAt) < time.Minute {
		return
	}
	s.prunedAt = time.Now()
	now := time.Since(processStart)
	maps.DeleteFunc(s.known, func(_ netip.Prefix, b ban) bool { return b.kept < now })
	maps.DeleteFunc(s.lost, func(source netip.Prefix, _ bool) bool { return s.known[source].stamp == 0 })
}

func (s *banState) take(news *banNews) {
	if news.whole {
		s.lost = map[netip.Prefix]bool{}
		for source := range s.known {
			s.lost[source] = true
		}
	}
	for source, b := range news.bans {
		if b.stamp >= s.known[source].stamp {
			s.known[source] = b
			delete(s.lost, source)
		} else {
			s.lost[source] = true
		}
	}
	s.cursor, s.head = news.next, news.head
}

func (fo *follower) restoreBans(ctx context.Context) error {
	s := &fo.bans
	if len(s.lost) == 0 {
		return nil
	}
	var latest stamp
	for source := range s.lost {
		latest = max(latest, s.known[source].stamp)
	}
	if turn, err := fo.fleet.takeTurn(ctx, "bans", latest); !turn {
		return err
	}
	fo.log.Warn("Redis has lost bans of the fleet: putting them back", "count", len(s.lost))
	err := fo.fleet.restoreBans(ctx, slices.Collect(maps.Keys(s.lost)), s.known)
	if err == nil {
		s.lost = map[netip.Prefix]bool{}
	}
	return err
}

// applyBans carries out what this host has not seen. It leaves alone what it
// has, so a ban that was lifted here by hand stays lifted.
func (fo *follower) applyBans(bans map[netip.Prefix]ban) error {
	var lift, impose []netip.Prefix
	latest := fo.note.BanStamp
	for source, b := range bans {
		handled := max(fo.bans.known[source].stamp, fo.bans.handledBefore)
		if b.stamp <= handled {
			continue
		}
		latest = max(latest, b.stamp)
		// An unban from before the host joined was not meant for its own bans.
		if b.lifted > max(handled, fo.note.Joined) {
			lift = append(lift, source)
		}
		if b.left() > 0 {
			impose = append(impose, source)
		}
	}
	if len(lift) > 0 {
		if err := fo.limiter.Unban(lift); err != nil {
			return err
		}
	}
	for _, group := range groupBans(impose, bans) {
		if err := fo.impose(group, bans); err != nil {
			return err
		}
	}
	if len(lift)+len(impose) > 0 {
		fo.log.Debug("applied the fleet's bans", "banned", len(impose), "lifted", len(lift))
	}
	fo.note.BanStamp = latest
	return nil
}

// groupBans gathers bans that end within a hundredth of each other, the longest
// first, so that a host that joins late needs no call for each.
func groupBans(sources []netip.Prefix, bans map[netip.Prefix]ban) (groups [][]netip.Prefix) {
	slices.SortFunc(sources, func(a, b netip.Prefix) int { return cmp.Compare(bans[b].ends, bans[a].ends) })
	open := map[bool]int{} // by whether forced: one more than the index of the group being filled
	for _, source := range sources {
		b := bans[source]
		if n := open[b.forced]; n == 0 || bans[groups[n-1][0]].ends-b.ends > b.left()/100 {
			groups = append(groups, nil)
			open[b.forced] = len(groups)
		}
		group := &groups[open[b.forced]-1]
		*group = append(*group, source)
	}
	return groups
}

// impose bans a group, but for the sources that the lock-out guard protects.
func (fo *follower) impose(group []netip.Prefix, bans map[netip.Prefix]ban) error {
	first := bans[group[0]]
	length := first.left()
	if length > endless/2 {
		length = control.Forever
	} else if length <= 0 {
		return nil
	}
	for len(group) > 0 {
		err := fo.limiter.Ban(group, length, control.Options{Force: first.forced, Unattended: true})
		if !isFinal(err) {
			return err
		}
		refused := group
		group = nil
		if refusal, ok := errors.AsType[*lifeline.Refusal](err); ok {
			peer := refusal.Lifeline.Peer.Addr().WithZone("")
			if i := slices.IndexFunc(refused, func(source netip.Prefix) bool { return source.Contains(peer) }); i >= 0 {
				refused, group = refused[i:i+1], slices.Concat(refused[:i], refused[i+1:])
			}
		}
		fo.log.Error("refused a ban of the fleet", "error", err)
		if p, at := &fo.note.Progress.Bans, bans[refused[0]].stamp; at > p.RefusedAt {
			p.RefusedAt, p.Refusal = at, refusalText(err)
		}
	}
	return nil
}
