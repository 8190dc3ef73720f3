package suggest

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/replay"
	"github.com/xdplimit/xdplimit/policy"
)

// The capturing host is guessed from this many packets at the start.
const guessFrom = 20_000

// FromCapture surveys a capture, without the packets that the host itself sent.
// With no local addresses it guesses them.
func FromCapture(ctx context.Context, capture io.Reader, local []netipx.IPRange) (*Survey, error) {
	s := new(Survey)
	var waiting []packet
	flush := func() {
		if len(local) == 0 {
			local = guessLocal(waiting)
		}
		for _, p := range waiting {
			if !slices.ContainsFunc(local, func(r netipx.IPRange) bool { return r.Contains(p.Source) }) {
				s.Add(p)
			}
		}
		waiting = waiting[:0]
	}
	err := replay.Frames(ctx, capture, func(sample *control.Sample) {
		if sample.Source.IsValid() {
			waiting = append(waiting, packet{sample.Time, sample.Flow, 1})
		}
		if len(waiting) == guessFrom {
			flush()
		}
	})
	flush()
	for _, r := range local {
		s.local = append(s.local, policy.FormatRange(r))
	}
	return s, err
}

// guessLocal picks the destination that takes part in most packets, and again among
// the rest, since a host has several. Of two that talk only to each other, it picks the server.
func guessLocal(packets []packet) (local []netipx.IPRange) {
	const most = 8
	type part struct{ packets, serving int }
	rest := slices.DeleteFunc(slices.Clone(packets), func(p packet) bool { return !p.Destination.IsGlobalUnicast() })
	for fewest := len(rest) / 100; len(rest) > fewest && len(local) < most; {
		parts := map[netip.Addr]part{}
		for _, p := range rest {
			parts[p.Destination] = part{parts[p.Destination].packets + 1, parts[p.Destination].serving + cmp.Compare(p.SourcePort, p.Port)}
		}
		for _, p := range rest {
			if sender, receives := parts[p.Source]; receives {
				parts[p.Source] = part{sender.packets + 1, sender.serving}
			}
		}
		best := slices.MaxFunc(slices.Collect(maps.Keys(parts)), func(a, b netip.Addr) int {
			return cmp.Or(parts[a].packets-parts[b].packets, parts[a].serving-parts[b].serving, b.Compare(a))
		})
		local = append(local, netipx.IPRangeFrom(best, best))
		rest = slices.DeleteFunc(rest, func(p packet) bool { return p.Source == best || p.Destination == best })
	}
	return local
}
