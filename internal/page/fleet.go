package page

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/internal/integrations/fleet"
	"github.com/xdplimit/xdplimit/policy"
)

// Fleet writes the page of "fleet status".
func Fleet(out io.Writer, s *fleet.Status) {
	colour := PaletteFor(out)
	fmt.Fprintf(out, "%s %s, %s\n", colour.Bold("fleet:"), Safe(s.Fleet), Plural(len(s.Hosts), "host"))
	fmt.Fprintln(out, "  policy:", cmp.Or(s.Policy, "none, so each host has its own"))
	if p := s.Pending; p != nil {
		fmt.Fprintln(out, colour.Yellow(fmt.Sprintf("  pending: %s, rolled back in %s without \"xdplimit fleet confirm\"",
			p.Policy, spanOfSeconds(p.SecondsLeft))))
	}
	if s.Bans > 0 {
		fmt.Fprintln(out, "  bans:", Count(s.Bans))
	}
	if len(s.Hosts) == 0 {
		return
	}
	rows := [][]string{{"host", "heard", "policy", "state"}}
	for _, h := range s.Hosts {
		rows = append(rows, []string{Safe(h.Name), spanOfSeconds(h.Heard) + " ago", Safe(h.Policy), fleetHostState(h)})
	}
	fmt.Fprintln(out)
	table(out, "  ", rows)
	for _, b := range fleetBuckets(s.Hosts) {
		b.print(out, colour)
	}
}

func spanOfSeconds(seconds float64) string {
	return Span(time.Duration(seconds * float64(time.Second)))
}

func fleetHostState(h fleet.Host) string {
	switch {
	case h.Silent:
		return "silent"
	case h.Refusal != "":
		return "refused: " + OneLine(h.Refusal)
	case h.Drifted:
		return "drifted"
	}
	return "ok"
}

// fleetBucket is one limit, or one source's, across the hosts.
type fleetBucket struct {
	total fleet.Share
	rows  [][]string
}

// fleetBuckets returns the common buckets, then the few heaviest sources.
func fleetBuckets(hosts []fleet.Host) []*fleetBucket {
	const mostSources = 5
	byName := map[fleet.Share]*fleetBucket{}
	for _, h := range hosts {
		if h.Silent {
			continue
		}
		for _, s := range h.Shares {
			name := fleet.Share{Limit: s.Limit, Source: s.Source, Rate: s.Rate}
			b := cmp.Or(byName[name], &fleetBucket{total: name})
			b.total.Demand, b.total.Admitted = b.total.Demand+s.Demand, b.total.Admitted+s.Admitted
			b.rows = append(b.rows, []string{Safe(h.Name), b.rate(s.Demand), b.rate(s.Admitted), Count(100*s.Fraction) + "%"})
			byName[name] = b
		}
	}
	var common, sources []*fleetBucket
	for _, b := range slices.SortedFunc(maps.Values(byName), func(a, b *fleetBucket) int { return cmp.Compare(a.title(), b.title()) }) {
		if b.total.Source.IsValid() {
			sources = append(sources, b)
		} else {
			common = append(common, b)
		}
	}
	slices.SortStableFunc(sources, func(a, b *fleetBucket) int {
		return cmp.Compare(b.total.Demand/b.total.Rate, a.total.Demand/a.total.Rate)
	})
	return append(common, sources[:min(len(sources), mostSources)]...)
}

func (b *fleetBucket) rate(perSecond float64) string {
	if b.total.Limit.Unit == policy.Bytes {
		return bitRate(perSecond)
	}
	return Count(perSecond) + "/s"
}

func (b *fleetBucket) title() string {
	title := "capacity"
	if id := b.total.Limit; id.Per != policy.PerHost {
		title = "rule " + id.Rule
	}
	if b.total.Source.IsValid() {
		title += fmt.Sprintf(", %s %s", b.total.Limit.Per, printable.Source(b.total.Source))
	}
	return Safe(title) + ": " + b.rate(b.total.Rate)
}

func (b *fleetBucket) print(out io.Writer, colour Palette) {
	fmt.Fprintf(out, "\n%s\n", colour.Bold(b.title()))
	table(out, "  ", slices.Concat(
		[][]string{{"host", "demand", "admitted", "share"}}, b.rows,
		[][]string{{"all", b.rate(b.total.Demand), b.rate(b.total.Admitted)}},
	))
}
