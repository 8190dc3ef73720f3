package main

import (
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupBlock, newVouchCommand) }

// vouchJSON is what "vouch --json" prints.
type vouchJSON struct {
	Sources []netip.Prefix `json:"sources"`
	Tag     string         `json:"tag,omitempty"`
	Until   time.Time      `json:"until,omitzero"` // at least; zero for no end
	Ended   *int           `json:"ended,omitempty"`
}

func newVouchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "vouch ADDR...",
		Short: "Rank sources as known clients, for a time",
		Long: `Rank addresses, prefixes or ranges as known, at every service and at any rate
that their limits allow, so that they go first in a flood. Unlike "allow", it
passes no limit, ban or deny entry. A lone IPv6 address means its /64.

A vouch ends by itself and is never shortened. --remove ends those that lie
within the addresses.`,
		Example: `  xdplimit vouch 203.0.113.9 --for 2h
  xdplimit vouch 203.0.113.9 --remove`,
	}
	request := &banRequest{length: control.UsualVouchLength, missing: "name an address, or a list with --file"}
	request.addFlags(cmd, "give the vouch the tag `NAME`, or remove only those with it")
	parsedVar(cmd.Flags(), &request.length, control.ParseBanLength, "for", "vouch for `TIME`, such as 30m or 7d; -1 is no end (default 1h)")
	remove, asJSON := cmd.Flags().Bool("remove", false, "end the vouches"), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *remove && cmd.Flags().Changed("for") {
			return policy.Invalidf("--remove ends a vouch at once: leave out --for")
		}
		if err := request.read(args); err != nil {
			return err
		}
		return withLimiter(cmd, func(l *control.Limiter) error {
			result, line, err := vouch(l, request, *remove)
			if err != nil {
				return err
			}
			return printResult(cmd, *asJSON, result, request.describe()+": "+line)
		})
	}
	return cmd
}

func vouch(l *control.Limiter, r *banRequest, remove bool) (result vouchJSON, line string, _ error) {
	result, line = vouchJSON{Sources: r.sources, Tag: r.tag}, "vouched for with no end"
	if remove {
		ended, err := l.EndVouches(r.sources, r.tag)
		result.Ended = &ended
		return result, "no longer vouched for: " + page.Plural(ended, "source"), err
	}
	if r.length != control.Forever {
		result.Until, line = time.Now().Add(r.length), "vouched for, for at least "+policy.FormatDuration(r.length)
	}
	return result, line, l.Vouch(r.sources, r.tag, r.length)
}
