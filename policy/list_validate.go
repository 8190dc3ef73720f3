package policy

import (
	"cmp"
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/lists"
)

// mostExceptions is low because exceptions are stored in the policy itself, which every command reads.
const mostExceptions = 100_000

var digestPattern = regexp.MustCompile(`^[0-9a-f]{32}$`)

func checkList(key string, list List) error {
	for _, part := range list {
		a := part.Addresses
		switch {
		case a == nil || a.Count < 0 || a.Count == 0 && part.Feed().IsZero() || !digestPattern.MatchString(a.Digest):
			return keyErrorf(key, "%s has a part with no entries: apply the policy again", key)
		case a.Count > maxListEntries:
			return under(key, errTooManyEntries)
		case part.File != "" && !filepath.IsAbs(part.File):
			return keyErrorf(key, "%s names the file %s by a relative path: apply the policy again", key, quote(part.File))
		}
		if err := cmp.Or(part.checkFeed(), part.checkExceptions()); err != nil {
			return under(key, err)
		}
	}
	return nil
}

// checkUse refuses a list whose own rows say the opposite of what it is used for.
func checkUse(key string, list List, denies bool) error {
	for _, part := range list {
		if part.Addresses == nil {
			continue
		}
		if err := part.Addresses.CheckUse(denies); err != nil {
			return keyErrorf(key, "%s: %s %v", key, cmp.Or(part.Feed().Name(), "the list"), err)
		}
	}
	return nil
}

func (p Part) checkFeed() error {
	switch {
	case p.File != "" && p.URL != "":
		return errors.New("this item has both a file and a url: give each an item of its own")
	case p.Feed().IsZero() && (p.Select != "" || len(p.Except) > 0):
		return errors.New("select and except need a file or a url: add one, or remove them")
	case p.URL == "" && p.Every != 0:
		return errors.New("every belongs to a url, and a file is read again when it changes: remove every")
	case p.URL == "":
		return nil
	case p.Every < time.Second:
		return errors.New("every is under a second: write it like 1h")
	case p.Feed().Host() != "" && p.Select != "":
		return errors.New("a host has nothing to select by: remove select")
	case p.Feed().Host() != "":
		return nil
	}
	return CheckURL(p.URL)
}

func (p Part) checkExceptions() error {
	for i, r := range p.Except {
		if !r.IsValid() || i > 0 && !p.Except[i-1].To().Less(r.From()) {
			return errors.New("the exceptions of a list are damaged: apply the policy again")
		}
	}
	return nil
}

var errTooManyEntries = errors.New("lists may hold 4 million entries in all, and these have more: merge addresses into prefixes, or drop a list")

func (p *Policy) checkListEntries() error {
	exceptions := 0
	for _, part := range p.FeedParts() {
		exceptions += len(part.Except)
	}
	switch {
	case slices.Concat(p.Lists()...).Count() > maxListEntries:
		return errTooManyEntries
	case exceptions > mostExceptions:
		return errors.New("lists may have 100,000 exceptions in all, and these have more: take them out of the file, or put them on the allow list")
	}
	return nil
}

// sameParts is the listCover that fetches nothing. It knows a file or a URL by
// its name and not by its entries, so that no refresh makes a policy invalid.
func sameParts(outer, inner List) bool {
	missing := func(part Part) bool {
		return !slices.ContainsFunc(outer, func(o Part) bool {
			return o.Feed() == part.Feed() && slices.Equal(o.Except, part.Except) && o.Addresses.Digest == part.Addresses.Digest
		})
	}
	return len(outer) == 0 || len(inner) > 0 && !slices.ContainsFunc(inner, missing)
}

// byEntries returns the exact listCover, for lists that were just parsed and so
// cannot fail to be fetched. What a URL holds today is no mistake in the policy.
func byEntries() listCover {
	known := map[*Part]lists.Merged{}
	rangesOf := func(list List) lists.Merged {
		if len(list) == 0 {
			return everyAddress
		}
		if known[&list[0]] == nil {
			entries, _ := list.Entries()
			known[&list[0]] = lists.Merge(entries)
		}
		return known[&list[0]]
	}
	unsettled := func(part Part) bool { return part.URL != "" || part.Addresses.Count == 0 }
	return func(outer, inner List) bool {
		if same := sameParts(outer, inner); same || slices.ContainsFunc(slices.Concat(outer, inner), unsettled) {
			return same
		}
		cover := rangesOf(outer)
		return !slices.ContainsFunc(rangesOf(inner), func(r netipx.IPRange) bool { return !cover.Covers(r) })
	}
}

var everyAddress = lists.Merged{
	netipx.MustParseIPRange("0.0.0.0-255.255.255.255"),
	netipx.MustParseIPRange("::-ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"),
}
