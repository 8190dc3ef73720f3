package fleet

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// AddBans bans prefixes on every host. It shortens no ban.
func (f *Fleet) AddBans(ctx context.Context, bans []control.NewBan, o Options) (*Change, error) {
	keys, err := banKeys(bans)
	if err != nil {
		return nil, err
	}
	if err := f.checkRoom(ctx, keys); err != nil {
		return nil, err
	}
	lengths := map[banKey]time.Duration{}
	for _, b := range bans {
		if b.Length == control.Forever || b.Length > endless {
			b.Length = endless
		}
		key := banKey{b.Source.Masked(), b.Tag}
		lengths[key] = max(lengths[key], b.Length)
	}
	return f.changeBans(ctx, "ban", keys, func(key banKey) []any { return []any{key.String(), lengths[key].Microseconds(), o.Force} })
}

// Unban lifts the bans within the prefixes on every host, whether the fleet, the
// host or a rule made them. With a tag it lifts only those that have it. It also
// returns a few of the fleet's bans that still cover one of the prefixes.
func (f *Fleet) Unban(ctx context.Context, prefixes []netip.Prefix, tag string) (*Change, []control.Ban, error) {
	keys, err := banKeys(maps.NewBans(prefixes, tag, control.Forever))
	if err != nil {
		return nil, nil, err
	}
	stored, err := f.readBans(ctx, cursor{})
	if err != nil {
		return nil, nil, err
	}
	// The keys given reach the hosts' own bans. Each of the fleet's bans within
	// them must end too, or a host that joins later would apply it.
	var remain []control.Ban
	within := prefixesOf(keys)
	for key, b := range stored.bans {
		switch {
		case b.left() <= 0:
		case within.Hold(key.source) && (tag == "" || tag == key.tag):
			keys = append(keys, key)
		case len(remain) < mostRemaining && key.coversOneOf(prefixes[:min(len(prefixes), mostRemaining)]):
			remain = append(remain, control.Ban{Source: key.source, Tag: key.tag})
		}
	}
	change, err := f.changeBans(ctx, "unban", distinct(keys), func(key banKey) []any { return []any{key.String()} })
	return change, remain, err
}

const mostRemaining = 10

func (k banKey) coversOneOf(prefixes []netip.Prefix) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return k.source.Bits() <= p.Bits() && k.source.Contains(p.Addr()) })
}

func prefixesOf(keys []banKey) maps.Prefixes {
	sources := make([]netip.Prefix, len(keys))
	for i, key := range keys {
		sources[i] = key.source
	}
	return maps.Outermost(sources)
}

func banKeys(bans []control.NewBan) ([]banKey, error) {
	keys := make([]banKey, len(bans))
	for i, b := range bans {
		if err := control.CheckBan(b); err != nil {
			return nil, err
		}
		keys[i] = banKey{b.Source.Masked(), b.Tag}
	}
	if keys = distinct(keys); len(keys) > maxBans {
		return nil, policy.Invalidf("%d sources are too many for a fleet: give at most %d, or deny them in the policy", len(keys), maxBans)
	}
	return keys, nil
}

func distinct(keys []banKey) []banKey {
	slices.SortFunc(keys, func(a, b banKey) int { return cmp.Or(a.source.Compare(b.source), cmp.Compare(a.tag, b.tag)) })
	return slices.Compact(keys)
}

func (f *Fleet) changeBans(ctx context.Context, operation string, keys []banKey, argsOf func(banKey) []any) (*Change, error) {
	before, last, err := f.writeBans(ctx, operation, keys, argsOf)
	if err != nil {
		return nil, err
	}
	return &Change{fleet: f, handled: func(p progress) (done bool, refusal string) {
		if before < p.Bans.RefusedAt && p.Bans.RefusedAt <= last {
			refusal = p.Bans.Refusal
		}
		return p.Bans.Position >= last, refusal
	}}, nil
}
