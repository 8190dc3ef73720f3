package main

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
	"github.com/xdplimit/xdplimit/policy/lists"
)

// banRequest is what ban and unban were told to do, on one host or in a fleet.
type banRequest struct {
	cmd    *cobra.Command
	files  []string
	tag    string
	length time.Duration // of a ban; zero for an unban
	all    bool          // of an unban

	missing string // the error for no sources

	entries []netipx.IPRange // as given
	sources []netip.Prefix   // what they mean
	bans    []control.NewBan // one for each source
}

func banFlags(cmd *cobra.Command) *banRequest {
	r := &banRequest{length: control.UsualBanLength, missing: "name an address, or a list with --file"}
	r.addFlags(cmd, "give the ban the tag `NAME`, so that it can be lifted apart from others")
	parsedVar(cmd.Flags(), &r.length, control.ParseBanLength, "for",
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
	r.cmd = cmd
	cmd.Flags().StringArrayVar(&r.files, "file", nil, "read sources from `FILE`, or from the standard input with \"-\"")
	parsedVar(cmd.Flags(), &r.tag, func(tag string) (string, error) { return tag, control.CheckTag(tag) }, "tag", tagUsage)
}

// read finds the sources in the arguments and the files.
func (r *banRequest) read(args []string) error {
	switch named := len(args)+len(r.files) > 0; {
	case r.all && named:
		return policy.Invalidf("--all lifts the bans of every source: leave it out, or name no source")
	case r.all:
		r.sources = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}
		return nil
	case slices.ContainsFunc(slices.Concat(args, r.files), isURL):
		return policy.Invalidf(`a URL is given as an address or a file: pipe its list into "--file -", or follow it with "xdplimit deny --url"`)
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
		if err := r.readFile(file); err != nil {
			return err
		}
	}
	if len(r.sources) > maps.MaxBans {
		return errTooManyBans
	}
	return nil
}

var errTooManyBans = policy.Invalidf("that is more than the %d bans that can be in force at once: use a deny list", maps.MaxBans)

// readFile reads saved bans, or else any list.
func (r *banRequest) readFile(path string) error {
	file, name, err := policy.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var start bytes.Buffer // a pipe cannot be read twice
	saved, err := readSavedBans(io.TeeReader(file, &start))
	if err == nil {
		r.restore(saved)
		return nil
	} else if !errors.Is(err, errNotSavedBans) {
		return policy.Invalidf("%s: %w", name, err)
	}
	list, err := lists.Read(io.MultiReader(&start, file), name, "")
	if err != nil {
		return &policy.Invalid{Err: err}
	}
	if r.cmd.Name() == "ban" && list.CheckUse(true) != nil {
		return policy.Invalidf("%s has only rows whose verdict is to allow them: check that it is the right list, or give only its addresses", name)
	}
	return list.Each(func(entry netipx.IPRange) { r.add(entry, false) })
}

// restore keeps each ban's end and tag, unless a flag gives another. A rule's ban covers
// only that rule's traffic, so it becomes a ban from the whole host only with --for.
func (r *banRequest) restore(saved []control.Ban) {
	const asGoodAsEndless = 100 * 365 * 24 * time.Hour
	ended, automatic, now := 0, 0, time.Now()
	for _, b := range saved {
		ban := control.NewBan{Source: b.Source, Tag: cmp.Or(r.tag, b.Tag), Length: b.Until.Sub(now)}
		switch {
		case r.length == 0 || r.cmd.Flags().Changed("for"):
			ban.Length = r.length
		case b.Rule != "":
			automatic++
			continue
		case b.Until.IsZero() || ban.Length > asGoodAsEndless:
			ban.Length = control.Forever
		case ban.Length <= 0:
			ended++
			continue
		}
		r.entries, r.sources, r.bans = append(r.entries, netipx.RangeOfPrefix(b.Source)), append(r.sources, b.Source), append(r.bans, ban)
	}
	if ended > 0 {
		say(r.cmd, "Left out, as ended since: %s.", page.Plural(ended, "ban"))
	}
	if automatic > 0 {
		say(r.cmd, "Left out, as made by a rule for its own traffic: %s. With --for, those sources are banned from the whole host.", page.Plural(automatic, "ban"))
	}
}

func (r *banRequest) add(entry netipx.IPRange, exact bool) {
	if len(r.sources) > maps.MaxBans {
		return
	}
	r.entries = append(r.entries, entry)
	r.sources = append(r.sources, control.SourcesIn(entry, exact)...)
	r.bans = append(r.bans, maps.NewBans(r.sources[len(r.bans):], r.tag, r.length)...)
}

func (r *banRequest) describe() string {
	const mostNamed = 5
	switch {
	case r.all:
		return "all sources" + describeTag(r.tag)
	case len(r.sources) > mostNamed || len(r.sources) == 0:
		return page.Plural(len(r.sources), "source") + describeTag(r.tag)
	}
	return page.Join(r.sources, printable.Source) + describeTag(r.tag)
}

func describeTag(tag string) string {
	if tag == "" {
		return ""
	}
	return " (tag " + tag + ")"
}

// shortest returns the length of the ban that ends first.
func (r *banRequest) shortest() time.Duration {
	length := control.Forever
	for _, b := range r.bans {
		if length == control.Forever || b.Length != control.Forever && b.Length < length {
			length = b.Length
		}
	}
	return length
}

// describeBan says "at least", since an earlier ban may last longer.
func (r *banRequest) describeBan() string {
	switch {
	case len(r.bans) == 0 || slices.ContainsFunc(r.bans, func(b control.NewBan) bool { return b.Length != r.length }):
		return r.describe() + ": banned as saved"
	case r.length == control.Forever:
		return r.describe() + ": banned with no end"
	}
	return r.describe() + ": banned for at least " + policy.FormatDuration(r.length)
}
