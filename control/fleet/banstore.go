package fleet

import (
	"cmp"
	"context"
	_ "embed" // for the script
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/maps"
)

const (
	// MaxBans is how many sources a fleet can ban. Every agent holds them all in memory.
	MaxBans = 50_000

	// keepUnban is how long a host may be away and still hear of an unban.
	keepUnban = 24 * time.Hour

	// endless is the stored length of a ban with no end.
	endless = 100 * 365 * 24 * time.Hour

	// banPage is how many bans one call handles, since every exchange waits for it.
	banPage = 500
)

//go:embed lua/bans.lua
var bansLua string

var bansScript = newScript(bansLua, "bans", "banlog", "banexpiry", "banendings")

func (f *Fleet) runBans(ctx context.Context, operation string, args ...any) ([]string, error) {
	return f.run(ctx, bansScript, append([]any{operation, keepUnban.Microseconds()}, args...)...)
}

// A ban is the latest word on one source. An unban is one that has ended.
type ban struct {
	stamp  stamp
	lifted stamp         // of the last unban, or zero
	ends   time.Duration // since processStart
	kept   time.Duration // until when Redis holds it
	forced bool
}

// processStart anchors bans to the monotonic clock, in a third of a time.Time's space.
var processStart = time.Now()

func (b ban) left() time.Duration { return b.ends - time.Since(processStart) }

// A cursor is a place in one log of bans.
type cursor struct {
	log      string // its first position
	position stamp
}

// banNews is what follows a cursor.
type banNews struct {
	bans  map[netip.Prefix]ban
	whole bool // the cursor was of no use, so these are all that Redis has
	head  string
	next  cursor
}

func (f *Fleet) readBans(ctx context.Context, from cursor) (*banNews, error) {
	news := &banNews{bans: map[netip.Prefix]ban{}, next: from}
	for {
		fields, err := f.runBans(ctx, "read", int64(news.next.position), banPage)
		if err != nil {
			return nil, err
		}
		if len(fields) < 3 {
			return nil, errDamaged
		}
		news.head = fields[0]
		_, log, _ := strings.Cut(news.head, " ")
		if log != news.next.log || stampOf(news.head) < news.next.position {
			news = &banNews{bans: map[netip.Prefix]ban{}, whole: true, next: cursor{log: log}}
			continue
		}
		for entry := range slices.Chunk(fields[3:], 2) {
			if source, b, ok := parseBan(entry, stampOf(fields[1])); ok {
				news.bans[source] = b
			}
		}
		reached := stampOf(fields[2])
		if reached == stampOf(news.head) {
			news.next.position = reached
			return news, nil
		}
		if reached <= news.next.position || len(news.bans) > 4*MaxBans {
			return nil, errDamaged
		}
		news.next.position = reached
	}
}

// parseBan reads a source and its entry, which Redis sent at its own time now.
func parseBan(entry []string, now stamp) (source netip.Prefix, b ban, ok bool) {
	if len(entry) != 2 {
		return source, b, false
	}
	source, err := netip.ParsePrefix(entry[0])
	if err != nil || source != maps.SourceOf(source.Addr()) {
		return source, b, false
	}
	var ends stamp
	if _, err := fmt.Sscanf(entry[1], "%d %d %d %t", &b.stamp, &b.lifted, &ends, &b.forced); err != nil {
		return source, b, false
	}
	here := time.Since(processStart)
	b.ends = here + min(max(ends, now), now+stamp(endless.Microseconds())).since(now)
	b.kept = max(b.ends, here+b.lifted.since(now)+keepUnban)
	return source, b, true
}

func (f *Fleet) countBans(ctx context.Context) (int, error) {
	fields, err := f.runBans(ctx, "holding")
	if err != nil {
		return 0, err
	}
	return int(integer(fields[0])), nil
}

func appendSources(args []any, sources []netip.Prefix) []any {
	for _, source := range sources {
		args = append(args, source.String())
	}
	return args
}

// checkRoom refuses sources that would take the fleet past MaxBans.
func (f *Fleet) checkRoom(ctx context.Context, sources []netip.Prefix) error {
	var added int64
	for page := range slices.Chunk(sources, banPage) {
		fields, err := f.runBans(ctx, "count", appendSources(nil, page)...)
		if err != nil {
			return err
		}
		if added += integer(fields[1]); added > 0 && integer(fields[0])+added > MaxBans {
			return fmt.Errorf("a fleet holds at most %d bans, counting a day's unbans: deny long lists in the policy instead", MaxBans)
		}
	}
	return nil
}

// writeBans returns the positions in the log before and after.
func (f *Fleet) writeBans(ctx context.Context, operation string, sources []netip.Prefix, args ...any) (before, last stamp, err error) {
	for page := range slices.Chunk(sources, banPage) {
		fields, err := f.runBans(ctx, operation, appendSources(slices.Clip(args), page)...)
		if err != nil && before != 0 {
			err = fmt.Errorf("only part of the change was sent, so run it again: %w", err)
		}
		if err != nil {
			return 0, 0, err
		}
		before, last = cmp.Or(before, stampOf(fields[0])), stampOf(fields[1])
	}
	return before, last, nil
}

func (f *Fleet) restoreBans(ctx context.Context, sources []netip.Prefix, bans map[netip.Prefix]ban) error {
	for page := range slices.Chunk(sources, banPage) {
		var args []any
		for _, source := range page {
			b := bans[source]
			args = append(args, source.String(), int64(b.stamp), int64(b.lifted), b.left().Microseconds(), b.forced)
		}
		if _, err := f.runBans(ctx, "restore", args...); err != nil {
			return err
		}
	}
	return nil
}
