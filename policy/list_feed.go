package policy

import (
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/xdplimit/xdplimit/internal/base/secret"
	"github.com/xdplimit/xdplimit/policy/lists"
)

// DefaultEvery is the time between fetches of a URL that gives none.
const DefaultEvery = time.Hour

// Feed is the file or URL from which the entries of a part can be read again. It is zero for inline entries.
type Feed struct {
	File, URL string
	Select    lists.Selection
}

// Feed returns where the part's entries came from.
func (p Part) Feed() Feed { return Feed{p.File, p.URL, p.Select} }

// IsZero reports whether the feed names no file and no URL.
func (f Feed) IsZero() bool { return f.File == "" && f.URL == "" }

// Location is the file's path or the URL, which may hold a secret.
func (f Feed) Location() string { return f.File + f.URL }

// Name is fit for a log, since it has none of a URL's secrets.
func (f Feed) Name() string {
	if host := f.Host(); host != "" {
		return host
	} else if f.URL != "" {
		return secret.Name(f.URL)
	}
	return f.File
}

// String is the name, and what is selected.
func (f Feed) String() string { return f.Name() + when(f.Select != "", " ("+f.Select.String()+")") }

// CheckURL refuses what cannot be fetched. It does not repeat the URL, which may hold a password.
func CheckURL(text string) error {
	if u, err := url.Parse(text); err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http" {
		return Invalidf("this url cannot be fetched: write it like https://example.com/drop.txt, or name a file")
	}
	return nil
}

// ReadFile reads a feed that is a regular file.
func (f Feed) ReadFile() (*Addresses, error) {
	if f.File == "" {
		return nil, Invalidf("%s is not fetched here: name a file", f)
	}
	info, err := os.Stat(f.File)
	if err != nil {
		return nil, fileError(f.File, err)
	}
	if !info.Mode().IsRegular() { // opening a pipe may never return
		return nil, Invalidf("%s is not a regular file: name a file that holds a list", f.File)
	}
	return readList(f.File, f.Select)
}

func readList(path string, selected lists.Selection) (*Addresses, error) {
	file, name, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return invalid(lists.Read(file, name, selected))
}

// LoadList reads the selected rows of a list file. What comes from a pipe or the
// standard input cannot be read again, so it has no File and counts as inline.
func LoadList(path string, selected lists.Selection) (part Part, err error) {
	if isRegular(path) {
		if part.File, err = filepath.Abs(path); err != nil {
			return part, err
		}
		part.Select = selected
	}
	part.Addresses, err = readList(path, selected)
	return part, err
}

// FeedParts returns the parts that came from a file or a URL, to read or to change.
func (p *Policy) FeedParts() (parts []*Part) {
	for _, list := range p.Lists() {
		for i := range list {
			if !list[i].Feed().IsZero() {
				parts = append(parts, &list[i])
			}
		}
	}
	return parts
}

// Fill gives the part what was read from its feed, less its exceptions.
func (p *Part) Fill(read *Addresses) error {
	if read == nil {
		return errors.New("a list was not read")
	}
	left, err := read.Without(p.Except)
	if err == nil {
		p.Addresses = left
	}
	return err
}

// WrittenHash is Hash without the entries that files and URLs gave, so a
// refresh of those leaves it as it is.
func (p *Policy) WrittenHash() string {
	written := p.Clone()
	for _, part := range written.FeedParts() {
		part.Addresses = nil
	}
	return written.Hash()
}
