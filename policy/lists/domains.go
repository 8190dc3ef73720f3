package lists

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// MaxDomains is how many DNS names a policy may have.
const MaxDomains = 100_000

// ErrTooManyDomains is the error for more.
var ErrTooManyDomains = errors.New("a policy may have 100,000 DNS names in all, and this has more: leave out those that are below another")

// Domains is a set of DNS names. Packed, each is its length and then its labels.
type Domains struct{ Stored }

// NewDomains sorts names and keeps one of each.
func NewDomains(names []dns.Name) *Domains {
	var packed []byte
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	for _, name := range names {
		packed = append(append(packed, byte(len(name))), name...)
	}
	return &Domains{store(packed, len(names))}
}

// Names returns them in order.
func (d *Domains) Names() (names []dns.Name, _ error) {
	packed, err := d.Packed()
	for rest := string(packed); rest != ""; {
		end := 1 + int(rest[0])
		if end > len(rest) || !isWireName(rest[1:end]) {
			return nil, fmt.Errorf("list %q: %w", d.Digest, errDamaged)
		}
		names, rest = append(names, dns.Name(rest[1:end])), rest[end:]
	}
	return names, err
}

func isWireName(labels string) bool {
	q, sound := dns.Parse(dns.Question{Name: dns.Name(labels)}.Query(0))
	return sound && string(q.Name) == labels
}

var domainTitles = []string{"domain", "domains", "name", "names", "zone", "zones", "host", "hostname", "fqdn", "qname"}

// ReadDomains reads a name from each line, or the lines of a hosts file. It skips
// comments and a title. Errors start with the input's name and the line.
func ReadDomains(r io.Reader, name string) (*Domains, error) {
	r, _, err := unpack(r)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	in, names := newInput(r), map[dns.Name]bool{}
	for err == nil && in.next() {
		err = addDomains(names, in.line)
	}
	if err = cmp.Or(err, in.err, in.lines.Err()); err != nil {
		return nil, fmt.Errorf("%s: %w", text.Place(name, in.number), err)
	}
	return NewDomains(slices.Collect(maps.Keys(names))), nil
}

func addDomains(names map[dns.Name]bool, line string) error {
	if end := strings.IndexAny(line, "#;"); end >= 0 {
		line = line[:end]
	}
	words := strings.Fields(strings.Trim(line, "\", \t"))
	switch {
	case len(words) == 1 && len(names) == 0 && slices.Contains(domainTitles, strings.ToLower(words[0])):
		return nil
	case len(words) > 1 && isAddress(words[0]):
		words = slices.DeleteFunc(words, isAddress)
	case len(words) > 1:
		return fmt.Errorf("%s is not one name: write a name a line, and start a comment with #", text.Quote(line))
	}
	for _, word := range words {
		name, err := dns.ParseName(word)
		if err != nil {
			return fmt.Errorf("%s %w", text.Quote(word), err)
		}
		if names[name] = true; len(names) > MaxDomains {
			return ErrTooManyDomains
		}
	}
	return nil
}

func isAddress(word string) bool {
	_, err := netip.ParseAddr(word)
	return err == nil
}
