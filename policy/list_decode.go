package policy

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"go4.org/netipx"
)

// decoder turns the nodes of a policy file into a Policy.
type decoder struct {
	baseDir string
	files   map[string]Part // each is read once
	entries int
}

var partSection = section{"in an item of allow, deny, from or to", "- file: drop.txt", []string{"file", "entries"}}

func (d *decoder) list(target *List) field {
	return func(key string, n *node) error {
		var inline []netipx.IPRange
		address := values(&inline, d.address)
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

func (d *decoder) address(text string) (netipx.IPRange, error) {
	entry, err := ParseRange(text)
	if err != nil && (isRegular(text) || isRegular(filepath.Join(d.baseDir, text))) {
		err = fmt.Errorf("%s is a file, not an address: write %s", quote(text), quote("- file: "+text))
	}
	return entry, err
}

// part reads "file: PATH". With entries beside it, as Format prints for a file
// that has changed, those stand in for the file.
func (d *decoder) part(n *node, list *List) error {
	var path, entries string
	err := partSection.decode(n, map[string]field{"file": value(&path, verbatim), "entries": value(&entries, verbatim)})
	if err != nil {
		return err
	}
	if path != "" && !filepath.IsAbs(path) {
		if path, err = filepath.Abs(filepath.Join(d.baseDir, path)); err != nil {
			return err
		}
	}
	part := Part{File: path}
	switch {
	case n.child("entries") != nil:
		part.Addresses, err = ReadList(strings.NewReader(entries), "entries")
	case path == "":
		err = errors.New("file is empty: write the path of a list")
	default:
		part, err = d.file(path)
	}
	if err != nil {
		return err
	}
	return cmp.Or(d.count(part.Addresses.Count), list.Put(part))
}

func (d *decoder) file(path string) (Part, error) {
	if part, ok := d.files[path]; ok {
		return part, nil
	}
	part, err := loadRegularList(path)
	d.files[path] = part
	return part, err
}

// count stops the reading of lists as soon as they are too long.
func (d *decoder) count(entries int) error {
	if d.entries += entries; d.entries > MaxListEntries {
		return errTooManyEntries
	}
	return nil
}
