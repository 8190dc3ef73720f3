package main

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/page"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// banRequest is what ban and unban were told to do, on one host or in a fleet.
type banRequest struct {
	files  []string
	tag    string
	length time.Duration // of a ban
	all    bool          // of an unban

	missing string // the error for no sources

	entries []netipx.IPRange // as given
	sources []netip.Prefix   // what they mean
}

func banFlags(cmd *cobra.Command) *banRequest {
	r := &banRequest{length: 10 * time.Minute, missing: "name an address, or a list with --file"}
	r.addFlags(cmd, "give the ban the tag `NAME`, so that it can be lifted apart from others")
	parsedVar(cmd.Flags(), &r.length, parseBanLength, "for",
		"ban for `TIME`, such as 30s, 2h or 7d; a number is seconds, and -1 no end (default 10m)")
	return r
}

func unbanFlags(cmd *cobra.Command) *banRequest {
	r := &banRequest{missing: "name an address or a list with --file, or give --all"}
	r.addFlags(cmd, "lift only the bans with the tag `NAME`")
	cmd.Flags().BoolVar(&r.all, "all", false, "lift the bans of every source")
	return r
}

func (r *banRequest) addFlags(cmd *cobra.Command, tagUsage string) {
	cmd.Flags().StringArrayVar(&r.files, "file", nil, "read sources from `FILE`, or from the standard input with \"-\"")
	parsedVar(cmd.Flags(), &r.tag, func(tag string) (string, error) { return tag, control.CheckTag(tag) }, "tag", tagUsage)
}

func parseBanLength(text string) (time.Duration, error) {
	if text == "-1" {
		return control.Forever, nil
	}
	length, err := policy.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%w; -1 is no end", err)
	}
	return length, nil
}

// read finds the sources in the arguments and the files.
func (r *banRequest) read(args []string) error {
	switch named := len(args)+len(r.files) > 0; {
	case r.all && named:
		return policy.Invalidf("--all lifts the bans of every source: leave it out, or name no source")
	case r.all:
		r.sources = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}
		return nil
	case !named:
		return policy.Invalidf("%s", r.missing)
	}
	for _, arg := range args {
		for text := range strings.SplitSeq(strings.TrimSuffix(arg, ","), ",") {
			entry, err := policy.ParseRange(text)
			if err != nil {
				return suggestFile(arg, err)
			}
			r.add(entry, strings.Contains(text, "/"))
		}
	}
	for _, file := range r.files {
		part, err := policy.LoadList(file)
		if err == nil {
			err = part.Addresses.Each(func(entry netipx.IPRange) { r.add(entry, false) })
		}
		if err != nil {
			return err
		}
	}
	if len(r.sources) > maps.MaxBans {
		return policy.Invalidf("that is more than the %d bans that can hold at once: use a deny list", maps.MaxBans)
	}
	return nil
}

// add takes a lone address for its source, which for IPv6 is usually a /64, unless it is exact.
func (r *banRequest) add(entry netipx.IPRange, exact bool) {
	if len(r.sources) > maps.MaxBans {
		return
	}
	r.entries = append(r.entries, entry)
	if addr := entry.From().Unmap(); entry.From() != entry.To() || exact && addr.Is6() {
		r.sources = entry.AppendPrefixes(r.sources)
	} else {
		r.sources = append(r.sources, maps.SourceOf(addr))
	}
}

func (r *banRequest) describe() string {
	const mostNamed = 5
	switch {
	case r.all:
		return "all sources" + describeTag(r.tag)
	case len(r.sources) > mostNamed:
		return page.Plural(len(r.sources), "source") + describeTag(r.tag)
	}
	return page.Join(r.sources, page.Source) + describeTag(r.tag)
}

func describeTag(tag string) string {
	if tag == "" {
		return ""
	}
	return " (tag " + tag + ")"
}

// describeBan says "at least", since an earlier ban may last longer.
func (r *banRequest) describeBan() string {
	if r.length == control.Forever {
		return r.describe() + ": banned with no end"
	}
	return r.describe() + ": banned for at least " + policy.FormatDuration(r.length)
}
