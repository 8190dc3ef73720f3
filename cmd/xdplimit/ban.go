package main

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/internal/page"
)

func init() {
	register(groupBlock, newBanCommand)
	register(groupBlock, newUnbanCommand)
}

// banJSON is what "ban --json" prints.
type banJSON struct {
	Sources []netip.Prefix `json:"sources"`
	Tag     string         `json:"tag,omitempty"`
	Until   time.Time      `json:"until,omitzero"` // at least; zero for no end
}

func newBanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ban ADDR...",
		Short: "Drop all that sources send, for a time",
		Long: `Ban addresses, prefixes or ranges from the whole host. A lone IPv6 address means
its /64. A ban ends by itself, is never shortened, and outlasts "apply".

A source has one ban for each tag, and stays banned until the last of them ends.

--file also takes what "bans --json" printed, and restores each ban's end and
tag, unless --for or --tag replaces them.`,
		Example: `  xdplimit ban 203.0.113.9 --for 1h
  xdplimit ban 198.51.100.0/24 --for -1 --tag scanners`,
	}
	request, asJSON := banFlags(cmd), jsonFlag(cmd)
	var options control.Options
	forceFlag(cmd, &options.Force)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := request.read(args); err != nil {
			return err
		}
		return withLimiter(cmd, func(l *control.Limiter) error {
			result := banJSON{Sources: request.sources, Tag: request.tag}
			if length := request.shortest(); length != control.Forever {
				result.Until = time.Now().Add(length)
			}
			if err := l.AddBans(request.bans, options); err != nil {
				return err
			}
			err := printResult(cmd, *asJSON, result, request.describeBan())
			if p, err := l.Policy(); err == nil {
				noteAllowed(cmd, p, request.entries)
				noteObserving(cmd, p)
			}
			return err
		})
	}
	return cmd
}

// unbanJSON is what "unban --json" prints.
type unbanJSON struct {
	Sources []netip.Prefix `json:"sources"`
	Tag     string         `json:"tag,omitempty"`
	Lifted  int            `json:"lifted"`
	Remain  []control.Ban  `json:"still_banned_by"`
}

func newUnbanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unban ADDR...",
		Short: "Lift the bans of sources",
		Long: `Lift the bans that lie within addresses, prefixes or ranges: those of every tag,
and automatic ones too. Lifting an absent ban succeeds.`,
		Example: `  xdplimit unban 203.0.113.9
  xdplimit unban 198.51.100.0/24 --tag scanners
  xdplimit unban --all`,
	}
	request, asJSON := unbanFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := request.read(args); err != nil {
			return err
		}
		return withLimiter(cmd, func(l *control.Limiter) (err error) {
			result := unbanJSON{Sources: request.sources, Tag: request.tag}
			if result.Lifted, err = l.LiftBans(request.sources, request.tag); err != nil {
				return err
			}
			if result.Remain, err = remainingBans(l, request); err != nil {
				return err
			}
			defer noteRemainingBans(cmd, "xdplimit", result.Remain)
			return printResult(cmd, *asJSON, result, result.describe(request))
		})
	}
	return cmd
}

func (r unbanJSON) describe(request *banRequest) string {
	if len(r.Remain) > 0 || request.tag != "" || request.all {
		return request.describe() + ": lifted " + page.Plural(r.Lifted, "ban")
	}
	return request.describe() + ": no longer banned"
}

// remainingBans returns the bans that still cover the first sources of an unban.
func remainingBans(l *control.Limiter, request *banRequest) ([]control.Ban, error) {
	const mostChecked = 10
	remain := []control.Ban{}
	for _, source := range request.sources[:min(len(request.sources), mostChecked)] {
		bans, err := l.BansCovering(source)
		if err != nil {
			return nil, err
		}
		for _, ban := range bans {
			if !slices.ContainsFunc(remain, func(b control.Ban) bool { return b.Source == ban.Source && b.Tag == ban.Tag }) {
				remain = append(remain, ban)
			}
		}
	}
	return remain, nil
}

func noteRemainingBans(cmd *cobra.Command, command string, bans []control.Ban) {
	for _, ban := range bans {
		say(cmd, "The ban of %s%s is still in force: \"%s unban %[1]s\" lifts it.", printable.Source(ban.Source), describeTag(ban.Tag), command)
	}
}

func printResult(cmd *cobra.Command, asJSON bool, data any, line string) error {
	if asJSON {
		return printJSON(cmd, data)
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), line)
	return err
}
