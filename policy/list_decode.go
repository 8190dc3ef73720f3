package policy

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/lists"
)

// decoder turns the nodes of a policy file into a Policy.
type decoder struct {
	Loader
	feeds   map[Feed]*Addresses // each is read once
	entries int
	names   int
}

var partSection = section{"in an item of allow, deny, from or to", "- file: drop.txt", []string{
	"file", "url", "host", "every", "select", "except", "entries",
}}

func (d *decoder) list(target *List) field { return d.listOf(target, d.address) }

// allowList is stricter than list, since nobody would notice that a mistyped prefix lets millions past every limit.
func (d *decoder) allowList(target *List) field {
	return d.listOf(target, func(text string) (netipx.IPRange, error) {
		if entry, err := ParseRange(text); errors.Is(err, lists.ErrVastPrefix) && (d.MayAllow == nil || !d.MayAllow(entry)) {
			return entry, err
		}
		return d.address(text)
	})
}

func (d *decoder) listOf(target *List, parse func(string) (netipx.IPRange, error)) field {
	return func(key string, n *node) error {
		var inline []netipx.IPRange
		address := values(&inline, parse)
		err := items(func(key string, item *node) error {
			if item.kind == mapping {
				return d.part(item, target)
			}
			return address(key, item)
		})(key, n)
		if err != nil {
			return err
		}
		return cmp.Or(d.count(len(inline)), target.Add(inline))
	}
}

// entry only warns of a prefix that looks mistyped, because stored policy files may have one.
func (d *decoder) entry(text string) (netipx.IPRange, error) {
	entry, err := ParseRange(text)
	if !errors.Is(err, lists.ErrVastPrefix) {
		return entry, err
	}
	if d.Warn != nil {
		d.Warn(err)
	}
	return entry, nil
}

func (d *decoder) address(text string) (netipx.IPRange, error) {
	entry, err := d.entry(text)
	if err != nil && CheckURL(text) == nil {
		err = errors.New("has a URL in place of an address: put \"url:\" before it")
	} else if err != nil && d.seemsFile(text) {
		err = fmt.Errorf("%s is a file, not an address: write %s", quote(text), quote("- file: "+text))
	} else if _, notHost := parseHost(text); err != nil && notHost == nil && strings.Contains(text, ".") {
		err = fmt.Errorf("%w; for a host name, write %s", err, quote("- host: "+text))
	}
	return entry, err
}

func (d *decoder) seemsFile(text string) bool {
	return isRegular(text) || isRegular(filepath.Join(d.BaseDir, text)) || slices.Contains([]string{".txt", ".csv", ".json", ".gz"}, filepath.Ext(text))
}

// part reads an item that names a file, a URL or a host, or holds a block of entries.
func (d *decoder) part(n *node, list *List) error {
	var part Part
	var entries *string
	var host string
	err := partSection.decode(n, map[string]field{
		"file":    value(&part.File, d.absolute),
		"url":     value(&part.URL, verbatim),
		"host":    value(&host, parseHost),
		"every":   value(&part.Every, parseEvery),
		"select":  selection(&part.Select),
		"except":  values(&part.Except, d.entry),
		"entries": value(&entries, optional(verbatim)),
	})
	if err != nil {
		return err
	}
	switch part.Except = lists.Merge(part.Except); {
	case host != "" && !part.Feed().IsZero():
		return errors.New("this item has a host beside a file or a url: give each an item of its own")
	case host != "":
		part.URL, part.Every = host, cmp.Or(part.Every, hostEvery)
	case part.URL != "":
		part.Every = cmp.Or(part.Every, DefaultEvery)
	}
	if err := part.checkFeed(); err != nil {
		return err
	}
	read, err := d.entriesOf(part.Feed(), entries)
	if err != nil {
		return err
	}
	if err := part.Fill(read); err != nil {
		return err
	}
	return cmp.Or(d.count(part.Addresses.Count), list.Put(part))
}

// parseEvery refuses a bare number. Hours that were taken for seconds would have a publisher ban the host.
func parseEvery(text string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		return 0, fmt.Errorf("%s has no unit: write it like 30m or 6h", quote(text))
	}
	return parseStoredDuration(text)
}

func (d *decoder) absolute(path string) (string, error) {
	switch {
	case strings.HasPrefix(path, "https://") || strings.HasPrefix(path, "http://"):
		return "", errors.New("is given a URL: write \"url:\" in its place")
	case path == "" || filepath.IsAbs(path):
		return path, nil
	}
	return filepath.Abs(filepath.Join(d.BaseDir, path))
}

// entriesOf reads a feed. Entries that are given beside it, as Format prints them,
// stand in for it, unless it is a file that has had a good change since they were saved.
func (d *decoder) entriesOf(feed Feed, given *string) (*Addresses, error) {
	switch {
	case given == nil && feed.IsZero():
		return nil, errors.New("this item names no list: give it a file, a url or a host")
	case given == nil:
		return d.read(feed)
	}
	saved := NewAddresses(nil)
	if *given != "" || feed.IsZero() {
		var err error
		if saved, err = lists.Read(strings.NewReader(*given), "entries", ""); err != nil {
			return nil, err
		}
	}
	if info, err := os.Stat(feed.File); err == nil && !d.written.IsZero() && info.ModTime().After(d.written) {
		if read, err := feed.ReadFile(); err == nil && lists.CheckChange(saved, read) == nil {
			return read, nil
		}
	}
	return saved, nil
}

func (d *decoder) read(feed Feed) (read *Addresses, err error) {
	if read = d.feeds[feed]; read != nil {
		return read, nil
	}
	if d.Read != nil {
		read, err = d.Read(feed)
	} else {
		read, err = feed.ReadFile()
	}
	if d.feeds == nil {
		d.feeds = map[Feed]*Addresses{}
	}
	d.feeds[feed] = read
	return read, err
}

// count stops the reading of lists as soon as they are too long.
func (d *decoder) count(entries int) error {
	if d.entries += entries; d.entries > maxListEntries {
		return errTooManyEntries
	}
	return nil
}
