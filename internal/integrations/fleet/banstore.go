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

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
)

const (
	// maxBans is how many of a fleet's bans can hold at once. Every agent keeps them all in memory.
	maxBans = 50_000

	// maxEntries also counts unbans. Beyond it, the oldest unbans are forgotten early.
	maxEntries = 3 * maxBans

	// keepUnban is how long a host may be away and still hear of an unban.
	keepUnban = 24 * time.Hour

	// endless is the stored length of a ban with no end.
	endless = 100 * 365 * 24 * time.Hour

	// banPage is how many bans one call handles, since Redis does nothing else meanwhile.
	banPage = 500
)

//go:embed lua/bans.lua
var bansLua string

var bansScript = newScript(bansLua, "bans", "banlog", "banexpiry", "banendings")

func (f *Fleet) runBans(ctx context.Context, operation string, args ...any) ([]string, error) {
	return f.run(ctx, bansScript, append([]any{operation, keepUnban.Microseconds(), maxEntries}, args...)...)
}

// A banKey names an entry of the log: a prefix, and a tag if there is one.
type banKey struct {
	source netip.Prefix
	tag    string
}

// String returns the key as it is stored.
func (k banKey) String() string {
	if k.tag == "" {
		return k.source.String()
	}
	return k.source.String() + " " + k.tag
}

func parseBanKey(text string) (k banKey, ok bool) {
	source, tag, _ := strings.Cut(text, " ")
	prefix, err := netip.ParsePrefix(source)
	k = banKey{prefix.Masked(), tag}
	return k, err == nil && k.String() == text && (tag == "" || control.CheckTag(tag) == nil)
}

// A ban is the latest change to one key. An unban is stored as a ban that has ended.
type ban struct {
	stamp  stamp
	lifted stamp         // of the last unban, or zero
	ends   time.Duration // by uptime
	kept   time.Duration // by uptime: when Redis drops the entry
	forced bool
}

// uptime is a clock that is never set, and that a restarted agent shares with the one before.
func uptime() time.Duration { return time.Duration(maps.SystemClock{}.Now()) }

func (b ban) left() time.Duration { return b.ends - uptime() }

// A cursor is a place in one log of bans.
type cursor struct {
	log      string // its first position
	position stamp
}

// banNews is what follows a cursor.
type banNews struct {
	bans  map[banKey]ban
	whole bool // the cursor was in another log, so these are all the bans that Redis has
	head  string
	next  cursor
}

func (f *Fleet) readBans(ctx context.Context, from cursor) (*banNews, error) {
	news := &banNews{bans: map[banKey]ban{}, next: from}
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
			news = &banNews{bans: map[banKey]ban{}, whole: true, next: cursor{log: log}}
			continue
		}
		for entry := range slices.Chunk(fields[3:], 2) {
			if key, b, ok := parseBan(entry, stampOf(fields[1])); ok {
				news.bans[key] = b
			}
		}
		reached := stampOf(fields[2])
		if reached == stampOf(news.head) {
			news.next.position = reached
			return news, nil
		}
		if reached <= news.next.position || len(news.bans) > maxEntries+maxBans {
			return nil, errDamaged
		}
		news.next.position = reached
	}
}

// parseBan reads a key and its entry, which Redis sent at its own time now.
func parseBan(entry []string, now stamp) (key banKey, b ban, ok bool) {
	if len(entry) != 2 {
		return key, b, false
	}
	if key, ok = parseBanKey(entry[0]); !ok {
		return key, b, false
	}
	var ends stamp
	if _, err := fmt.Sscanf(entry[1], "%d %d %d %t", &b.stamp, &b.lifted, &ends, &b.forced); err != nil {
		return key, b, false
	}
	here := uptime()
	b.ends = here + min(max(ends, now), now+stamp(endless.Microseconds())).since(now)
	b.kept = max(b.ends, here+b.lifted.since(now)+keepUnban)
	return key, b, true
}

func (f *Fleet) countBans(ctx context.Context) (int, error) {
	fields, err := f.runBans(ctx, "holding")
	if err != nil {
		return 0, err
	}
	return int(integer(fields[0])), nil
}

func appendKeys(args []any, keys []banKey) []any {
	for _, key := range keys {
		args = append(args, key.String())
	}
	return args
}

// checkRoom refuses bans that would take the fleet past maxBans.
func (f *Fleet) checkRoom(ctx context.Context, keys []banKey) error {
	var added int64
	for page := range slices.Chunk(keys, banPage) {
		fields, err := f.runBans(ctx, "count", appendKeys(nil, page)...)
		if err != nil {
			return err
		}
		if added += integer(fields[1]); added > 0 && integer(fields[0])+added > maxBans {
			return fmt.Errorf("a fleet holds at most %d bans: lift some, or deny long lists in the policy", maxBans)
		}
	}
	return nil
}

// writeBans returns the positions in the log before and after.
func (f *Fleet) writeBans(ctx context.Context, operation string, keys []banKey, argsOf func(banKey) []any) (before, last stamp, err error) {
	for page := range slices.Chunk(keys, banPage) {
		var args []any
		for _, key := range page {
			args = append(args, argsOf(key)...)
		}
		fields, err := f.runBans(ctx, operation, args...)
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

func (f *Fleet) restoreBans(ctx context.Context, keys []banKey, bans map[banKey]ban) error {
	for page := range slices.Chunk(keys, banPage) {
		var args []any
		for _, key := range page {
			b := bans[key]
			args = append(args, key.String(), int64(b.stamp), int64(b.lifted), b.left().Microseconds(), b.forced)
		}
		if _, err := f.runBans(ctx, "restore", args...); err != nil {
			return err
		}
	}
	return nil
}
