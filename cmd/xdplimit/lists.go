package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/internal/integrations/feeds"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/policy"
)

func init() {
	register(groupBlock, func() *cobra.Command {
		return newListCommand("allow", "Let sources past every limit, ban and deny entry",
			func(p *policy.Policy) *policy.List { return &p.Allow })
	})
	register(groupBlock, func() *cobra.Command {
		return newListCommand("deny", "Drop all that sources send", func(p *policy.Policy) *policy.List { return &p.Deny })
	})
}

func newListCommand(name, short string, listOf func(*policy.Policy) *policy.List) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name + " [ADDR...]",
		Short: short,
		Long: fmt.Sprintf(`Edit the %s list of the live policy. ADDR is an address, a prefix or a range.

The agent reads a file again when it changes, and so does naming it again. A
broken or empty file changes nothing. --remove also cuts an address out of a
larger entry, and keeps it out when that entry's file or URL is read again.`, name),
		Example: fmt.Sprintf(`  xdplimit %s 198.51.100.0/24 2001:db8:1::/48
  xdplimit %[1]s --file list.txt
  xdplimit %[1]s --remove 198.51.100.7`, name),
	}
	var e listEdit
	cmd.Flags().StringArrayVar(&e.files, "file", nil, "read entries from `FILE`, or from the standard input with \"-\"")
	cmd.Flags().StringArrayVar(&e.urls, "url", nil, "fetch entries from `URL`, as the agent then does every hour")
	cmd.Flags().StringSliceVar(&e.selected, "select", nil, "take only the sets, countries or services with these `NAMES`, such as DE,FR or country=DE,FR")
	cmd.Flags().BoolVar(&e.remove, "remove", false, "remove the addresses, or all that came from the file or URL")
	e.change = changeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := e.read(args); err != nil {
			return err
		}
		for i := 0; i < len(e.parts) && !e.remove; i++ { // what comes from a pipe is merged before the policy is checked
			if err := e.parts[i].Addresses.CheckUse(name == "deny"); err != nil {
				return policy.Invalidf("%s %w", cmp.Or(e.parts[i].Feed().Name(), "the list"), err)
			}
		}
		lists := newListReader(cmd)
		outcome, err := e.edit(func(p *policy.Policy) error { return e.apply(listOf(p), lists) })
		if err != nil {
			return err
		}
		if e.keep(lists); name == "deny" && !e.remove {
			noteAllowed(cmd, outcome.After, e.entries)
		}
		return nil
	}
	return cmd
}

// listEdit is what allow and deny were told to do.
type listEdit struct {
	*change
	files, urls []string
	selected    []string
	remove      bool

	entries []netipx.IPRange
	parts   []policy.Part // of each file and URL
	errs    []error       // of each, if it is being removed
}

// read does the slow part before the limiter is locked. A file that is being
// removed need not be readable any more.
func (e *listEdit) read(args []string) (err error) {
	switch lists := len(e.files) + len(e.urls); {
	case len(args)+lists == 0:
		return policy.Invalidf("name an address, or a list with --file; \"xdplimit policy\" prints the live lists")
	case len(e.selected) > 0 && lists == 0:
		return policy.Invalidf("--select picks from a list: add --file or --url")
	case slices.ContainsFunc(slices.Concat(args, e.files), isURL):
		return policy.Invalidf("a URL is given as an address or a file: put --url before it")
	}
	if e.entries, err = parseEntries(args); err != nil {
		return err
	}
	selected, err := policy.ParseSelection(e.selected)
	if err != nil {
		return err
	}
	for _, file := range e.files {
		part, err := policy.LoadList(file, selected)
		if err != nil && !e.remove {
			return err
		} else if err != nil {
			part.File, _ = filepath.Abs(file) // without it the file is not found, and err is told
			part.Select = selected
		}
		e.parts, e.errs = append(e.parts, part), append(e.errs, err)
	}
	for _, url := range e.urls {
		part := policy.Part{URL: url, Select: selected, Every: policy.DefaultEvery}
		if err = policy.CheckURL(url); err == nil && !e.remove {
			part.Addresses, err = newListReader(e.cmd).Read(e.cmd.Context(), part.Feed())
		}
		if err != nil {
			return err
		}
		e.parts, e.errs = append(e.parts, part), append(e.errs, policy.Invalidf("%s is not on the list: \"xdplimit policy\" prints it", part.Feed()))
	}
	return nil
}

func (e *listEdit) apply(list *policy.List, lists *feeds.Reader) error {
	if e.remove {
		return e.removeFrom(list)
	}
	for _, part := range e.parts {
		if err := e.put(list, part); err != nil {
			return err
		}
		if !part.Feed().IsZero() {
			lists.Accept(part.Feed(), part.Addresses)
		}
	}
	return list.Add(e.entries)
}

// put refreshes a part that the list has already, so that its exceptions stay.
func (e *listEdit) put(list *policy.List, part policy.Part) error {
	if list.From(part.Feed()) == nil {
		return list.Put(part)
	}
	_, doubt, err := feeds.CopiesIn(stateDir(e.cmd)).Refresh(&policy.Policy{Deny: *list}, part.Feed(), part.Addresses)
	return errors.Join(err, e.judge(doubt, page.IsTerminal(os.Stderr))) // a timer has none
}

func (e *listEdit) removeFrom(list *policy.List) error {
	unwanted := e.entries
	for i, part := range e.parts {
		if list.RemoveFeed(part.Feed()) {
			continue
		}
		if e.errs[i] != nil {
			return e.errs[i]
		}
		entries, err := policy.List{part}.Entries()
		if err != nil {
			return err
		}
		unwanted = append(unwanted, entries...)
	}
	return list.Remove(unwanted)
}

// parseEntries reads arguments, with or without commas between them.
func parseEntries(args []string) ([]netipx.IPRange, error) {
	var entries []netipx.IPRange
	for _, arg := range args {
		for text := range strings.SplitSeq(strings.TrimSuffix(arg, ","), ",") {
			entry, err := policy.ParseRange(text)
			if err != nil {
				return nil, suggestFile(arg, err)
			}
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

func isURL(text string) bool { return strings.Contains(text, "://") }

// suggestFile rewords the error for an argument that is no address but a file.
func suggestFile(arg string, err error) error {
	if info, statErr := os.Stat(arg); arg == policy.Stdin || statErr == nil && !info.IsDir() {
		return policy.Invalidf("%q is a file, not an address: put --file before it", arg)
	}
	return err
}

// noteAllowed says so if what was just denied or banned passes all the same.
func noteAllowed(cmd *cobra.Command, p *policy.Policy, entries []netipx.IPRange) {
	const mostChecked = 10 // each walks the whole list
	for _, entry := range entries[:min(len(entries), mostChecked)] {
		allowed, err := p.Allow.Find(entry.From())
		if err == nil && allowed != nil && allowed.Range.Contains(entry.To()) {
			say(cmd, "%s still passes, since it is on the allow list: \"xdplimit allow --remove %[1]s\" takes it off.",
				policy.FormatRange(entry))
		}
	}
}
