package main

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/spf13/cobra"
	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/page"
	"github.com/xdplimit/xdplimit/policy"
)

func init() {
	register(groupBlock, newBanCommand)
	register(groupBlock, newUnbanCommand)
}

func newBanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ban ADDR...",
		Short: "Drop all that sources send, for a time",
		Long: `Ban IPv4 addresses or IPv6 /64s from the whole host. A ban ends by itself, is
never shortened, and outlasts "apply". For a wider prefix, use "deny".`,
		Example: `  xdplimit ban 203.0.113.9 --for 1h
  xdplimit ban 2001:db8::1 --for -1`,
	}
	length, files := banLengthFlag(cmd), banFileFlag(cmd)
	var options control.Options
	forceFlag(cmd, &options.Force)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		entries, sources, err := readBanSources(args, *files)
		if err != nil {
			return err
		}
		return withLimiter(cmd, func(l *control.Limiter) error {
			if err := l.Ban(sources, *length, options); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s: banned %s\n", describeSources(sources), describeBanLength(*length))
			if p, err := l.Policy(); err == nil {
				noteAllowed(cmd, p, entries)
				noteObserving(cmd, p)
			}
			return nil
		})
	}
	return cmd
}

func newUnbanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unban ADDR...",
		Short: "Lift the bans of sources",
		Long:  "Lift the bans of sources, automatic ones too. Lifting an absent ban succeeds.",
	}
	files := banFileFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, sources, err := readBanSources(args, *files)
		if err != nil {
			return err
		}
		return withLimiter(cmd, func(l *control.Limiter) error {
			if err := l.Unban(sources); err != nil {
				return err
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s: no longer banned\n", describeSources(sources))
			return err
		})
	}
	return cmd
}

// banLengthFlag adds --for to a command.
func banLengthFlag(cmd *cobra.Command) *time.Duration {
	length := 10 * time.Minute
	parse := func(text string) (time.Duration, error) {
		if text == "-1" {
			return control.Forever, nil
		}
		d, err := policy.ParseDuration(text)
		if err != nil {
			return 0, fmt.Errorf("%w; -1 is no end", err)
		}
		return d, nil
	}
	parsedVar(cmd.Flags(), &length, parse, "for",
		"ban for `TIME`, such as 30s, 2h or 7d; a number is seconds, and -1 no end (default 10m)")
	return &length
}

func banFileFlag(cmd *cobra.Command) *[]string {
	return cmd.Flags().StringArray("file", nil, "read sources from `FILE`, or from the standard input with \"-\"")
}

// readBanSources returns the entries as given, and the sources that they mean.
func readBanSources(args, files []string) ([]netipx.IPRange, []netip.Prefix, error) {
	if len(args)+len(files) == 0 {
		return nil, nil, policy.Invalidf("name an address, or a list with --file")
	}
	entries, err := parseEntries(args)
	if err != nil {
		return nil, nil, err
	}
	for _, file := range files {
		part, err := policy.LoadList(file)
		if err == nil {
			err = part.Addresses.Each(func(entry netipx.IPRange) { entries = append(entries, entry) })
		}
		if err != nil {
			return nil, nil, err
		}
	}
	prefixes := make([]netip.Prefix, len(entries))
	for i, entry := range entries {
		var ok bool
		if prefixes[i], ok = entry.Prefix(); !ok {
			return nil, nil, policy.Invalidf("a ban covers one IPv4 address or one IPv6 /64, and %s is a range: use \"xdplimit deny %[1]s\"", entry)
		}
	}
	sources, err := control.BanSources(prefixes)
	return entries, sources, err
}

func describeSources(sources []netip.Prefix) string {
	const mostNamed = 5
	if len(sources) > mostNamed {
		return page.Plural(len(sources), "source")
	}
	return page.Join(sources, describeSource)
}

func describeSource(source netip.Prefix) string {
	return policy.FormatRange(netipx.RangeOfPrefix(source))
}

// describeBanLength says "at least", since an earlier ban may last longer.
func describeBanLength(length time.Duration) string {
	if length == control.Forever {
		return "with no end"
	}
	return "for at least " + policy.FormatDuration(length)
}
