package fleet

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/control"
)

const (
	allBansNote    = "fleet_bans"
	recentBansNote = "fleet_recent_bans"

	// mostRecentBans is how many changes gather before all bans are written again.
	mostRecentBans = 500
)

// banCopy is a host's copy of the fleet's bans and unbans, from which it refills an
// emptied Redis. The copy is pinned, so that it outlasts the agent. It is in two
// notes, all bans and the changes since, so that one change need not write them all.
type banCopy struct {
	limiter *control.Limiter
	host    string

	bans     map[banKey]ban
	recent   map[banKey]bool
	unsaved  bool
	prunedAt time.Time
}

// banNote is the stored form of a banCopy.
type banNote struct {
	Host  string `json:"host"`  // a host gets a new ID in each fleet, so this tells a copy of another
	Lines string `json:"lines"` // one for each ban: its fields, a tab, and its key
}

const banLine = "%d %d %d %d %t"

// loadBanCopy skips what it cannot read, since Redis normally has it all.
func loadBanCopy(limiter *control.Limiter, host string) *banCopy {
	c := &banCopy{limiter: limiter, host: host, bans: map[banKey]ban{}, recent: map[banKey]bool{}}
	for _, name := range []string{allBansNote, recentBansNote} {
		var note banNote
		if limiter.Plumbing().ReadNote(name, &note) != nil || note.Host != host {
			continue
		}
		for line := range strings.SplitSeq(note.Lines, "\n") {
			var b ban
			fields, text, _ := strings.Cut(line, "\t")
			key, ok := parseBanKey(text)
			if _, err := fmt.Sscanf(fields, banLine, &b.stamp, &b.lifted, &b.ends, &b.kept, &b.forced); err != nil || !ok || b.stamp <= c.bans[key].stamp {
				continue
			}
			if c.bans[key] = b; name == recentBansNote {
				c.recent[key] = true
			}
		}
	}
	return c
}

func (c *banCopy) put(key banKey, b ban) {
	c.bans[key], c.recent[key], c.unsaved = b, true, true
}

func (c *banCopy) save() error {
	if !c.unsaved {
		return nil
	}
	if len(c.recent) > mostRecentBans {
		if err := c.write(allBansNote, maps.Keys(c.bans)); err != nil {
			return err
		}
		c.recent = map[banKey]bool{}
	}
	err := c.write(recentBansNote, maps.Keys(c.recent))
	c.unsaved = err != nil
	return err
}

func (c *banCopy) write(name string, keys iter.Seq[banKey]) error {
	var lines strings.Builder
	for key := range keys {
		if b, ok := c.bans[key]; ok {
			fmt.Fprintf(&lines, banLine+"\t%s\n", b.stamp, b.lifted, b.ends, b.kept, b.forced, key)
		}
	}
	return c.limiter.Plumbing().WriteNote(name, banNote{c.host, lines.String()})
}

// prune drops, once a minute, what Redis drops: entries that have expired, and
// the oldest unbans if there are too many.
func (c *banCopy) prune() {
	if time.Since(c.prunedAt) < time.Minute && len(c.bans) <= maxEntries+maxBans {
		return
	}
	c.prunedAt = time.Now()
	now := uptime()
	maps.DeleteFunc(c.bans, func(_ banKey, b ban) bool { return b.kept < now })
	if len(c.bans) <= maxEntries {
		return
	}
	ended := slices.DeleteFunc(slices.Collect(maps.Keys(c.bans)), func(key banKey) bool { return c.bans[key].ends > now })
	slices.SortFunc(ended, func(a, b banKey) int { return cmp.Compare(c.bans[a].stamp, c.bans[b].stamp) })
	for _, key := range ended[:min(len(c.bans)-maxEntries, len(ended))] {
		delete(c.bans, key)
	}
}
