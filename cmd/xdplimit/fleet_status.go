package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control/fleet"
	"github.com/xdplimit/xdplimit/control/page"
	"github.com/xdplimit/xdplimit/policy"
)

func newFleetStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each host, its policy, and its demand and share",
		Long: `Show each host heard in the last hour, with its policy and whether that is the
fleet's. Then show how each shared limit is divided, and the limits of the
heaviest sources.`,
		Args: takes(0, 0),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return withFleet(cmd, func(ctx context.Context, f *fleet.Fleet) error {
			status, err := f.Status(ctx)
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(cmd, status)
			}
			printFleet(cmd.OutOrStdout(), status)
			return nil
		})
	}
	return cmd
}

func printFleet(out io.Writer, s *fleet.Status) {
	colour := page.PaletteFor(out)
	fmt.Fprintf(out, "%s %s, %s\n", colour.Bold("fleet:"), page.Safe(s.Fleet), page.Plural(len(s.Hosts), "host"))
	fmt.Fprintln(out, "  policy:", cmp.Or(s.Policy, "none, so each host has its own"))
	if p := s.Pending; p != nil {
		fmt.Fprintln(out, colour.Yellow(fmt.Sprintf("  pending: %s, undone in %s without \"xdplimit fleet confirm\"",
			p.Policy, formatSeconds(p.SecondsLeft))))
	}
	if s.Bans > 0 {
		fmt.Fprintln(out, "  bans:", page.Count(s.Bans))
	}
	if len(s.Hosts) == 0 {
		return
	}
	rows := [][]string{{"host", "heard", "policy", "state"}}
	for _, h := range s.Hosts {
		rows = append(rows, []string{page.Safe(h.Name), formatSeconds(h.Heard) + " ago", page.Safe(h.Policy), hostState(h)})
	}
	fmt.Fprintln(out)
	page.Table(out, "  ", rows)
	for _, b := range sharedBuckets(s.Hosts) {
		b.print(out, colour)
	}
}

func formatSeconds(seconds float64) string {
	return page.Span(time.Duration(seconds * float64(time.Second)))
}

func hostState(h fleet.Host) string {
	switch {
	case h.Silent:
		return "silent"
	case h.Refusal != "":
		return "refused: " + page.OneLine(h.Refusal)
	case h.Drifted:
		return "drifted"
	}
	return "ok"
}

// sharedBucket is one limit, or one source's, across the hosts.
type sharedBucket struct {
	total fleet.Share
	rows  [][]string
}

// sharedBuckets returns the common buckets, then the few heaviest sources.
func sharedBuckets(hosts []fleet.Host) []*sharedBucket {
	const mostSources = 5
	byName := map[fleet.Share]*sharedBucket{}
	for _, h := range hosts {
		if h.Silent {
			continue
		}
		for _, s := range h.Shares {
			name := fleet.Share{Limit: s.Limit, Source: s.Source, Rate: s.Rate}
			b := cmp.Or(byName[name], &sharedBucket{total: name})
			b.total.Demand, b.total.Admitted = b.total.Demand+s.Demand, b.total.Admitted+s.Admitted
			b.rows = append(b.rows, []string{page.Safe(h.Name), b.rate(s.Demand), b.rate(s.Admitted), page.Count(100*s.Fraction) + "%"})
			byName[name] = b
		}
	}
	var common, sources []*sharedBucket
	for _, b := range slices.SortedFunc(maps.Values(byName), func(a, b *sharedBucket) int { return cmp.Compare(a.title(), b.title()) }) {
		if b.total.Source.IsValid() {
			sources = append(sources, b)
		} else {
			common = append(common, b)
		}
	}
	slices.SortStableFunc(sources, func(a, b *sharedBucket) int {
		return cmp.Compare(b.total.Demand/b.total.Rate, a.total.Demand/a.total.Rate)
	})
	return append(common, sources[:min(len(sources), mostSources)]...)
}

func (b *sharedBucket) rate(perSecond float64) string {
	if b.total.Limit.Unit == policy.Bytes {
		return page.BitRate(perSecond)
	}
	return page.Count(perSecond) + "/s"
}

func (b *sharedBucket) title() string {
	title := "capacity"
	if id := b.total.Limit; id.Per != policy.PerHost {
		title = "rule " + id.Rule
	}
	if b.total.Source.IsValid() {
		title += fmt.Sprintf(", %s %s", b.total.Limit.Per, describeSource(b.total.Source))
	}
	return page.Safe(title) + ": " + b.rate(b.total.Rate)
}

func (b *sharedBucket) print(out io.Writer, colour page.Palette) {
	fmt.Fprintf(out, "\n%s\n", colour.Bold(b.title()))
	page.Table(out, "  ", slices.Concat(
		[][]string{{"host", "demand", "admitted", "share"}}, b.rows,
		[][]string{{"all", b.rate(b.total.Demand), b.rate(b.total.Admitted)}},
	))
}
