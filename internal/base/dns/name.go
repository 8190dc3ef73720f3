// Package dns holds what rules see of DNS: names, types, and the question of a query.
package dns

import (
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// The protocol's port and limits.
const (
	Port         = 53
	longestLabel = 63
	LongestName  = 255 // on the wire
	MostLabels   = 127
)

// Name is a name's labels as they are on the wire, in lower case and without the
// last, empty one. The zero value is the root.
type Name string

// Labels yields each label with its length byte, the leftmost first.
func (n Name) Labels() iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := n; rest != "" && yield(string(rest[:1+rest[0]])); {
			rest = rest.Parent()
		}
	}
}

// Parent takes off the first label. The root is its own parent.
func (n Name) Parent() Name {
	if n == "" {
		return n
	}
	return n[1+n[0]:]
}

// Depth returns how many labels the name has.
func (n Name) Depth() (depth int) {
	for range n.Labels() {
		depth++
	}
	return depth
}

// Suffix returns the last labels, or the whole name if it has no more.
func (n Name) Suffix(labels int) Name {
	for range n.Depth() - labels {
		n = n.Parent()
	}
	return n
}

func isPlain(c byte) bool {
	return 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '_'
}

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

// String writes any byte but a letter, digit, hyphen or underscore as a zone file
// may, like \027. So the text is safe to print, whoever sent the name.
func (n Name) String() string {
	if n == "" {
		return "."
	}
	var text []byte
	for label := range n.Labels() {
		for _, c := range []byte(label[1:]) {
			if isPlain(c) {
				text = append(text, c)
			} else {
				text = fmt.Appendf(text, `\%03d`, c)
			}
		}
		text = append(text, '.')
	}
	if _, err := netip.ParseAddr(string(text[:len(text)-1])); err == nil {
		return string(text) // the dot tells it from an address
	}
	return string(text[:len(text)-1])
}

// MarshalText is String.
func (n Name) MarshalText() ([]byte, error) { return []byte(n.String()), nil }

// UnmarshalText is ParseName.
func (n *Name) UnmarshalText(text []byte) (err error) {
	*n, err = ParseName(string(text))
	return err
}

var errTooLong = errors.New("is too long: a name has at most 253 characters, and 63 in a label")

// ParseName reads a name in any letter case and script, with or without the last
// dot. Its error is the end of a sentence that starts with the text.
func ParseName(text string) (Name, error) {
	switch _, err := netip.ParseAddr(text); {
	case text == ".":
		return "", nil
	case len(text) > 4*LongestName:
		return "", errTooLong
	case err == nil:
		return "", errors.New("is an address, not a name: write it like example.com")
	case strings.HasPrefix(text, "*") || strings.HasPrefix(text, "."):
		return "", errors.New("starts with a wildcard or a dot: leave that out, since a name also matches all below it")
	case strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }):
		if text, err = idna.Lookup.ToASCII(text); err != nil {
			return "", errors.New("is not a valid international name: write it as xn--")
		}
	}
	var wire []byte
	for label := range strings.SplitSeq(strings.TrimSuffix(text, "."), ".") {
		var err error
		if wire, err = appendLabel(wire, label); err != nil {
			return "", err
		}
	}
	return Name(wire), nil
}

func appendLabel(wire []byte, text string) ([]byte, error) {
	start := len(wire)
	for wire = append(wire, 0); text != ""; text = text[1:] {
		c := lower(text[0])
		if code, err := escaped(text); err == nil {
			c, text = lower(code), text[3:]
		} else if !isPlain(c) {
			return nil, fmt.Errorf(`is not a name, for it holds %q: write it like example.com, and such a byte as \%03d`, c, c)
		}
		wire = append(wire, c)
	}
	switch size := len(wire) - start - 1; {
	case size == 0:
		return nil, errors.New("has an empty label: write it like example.com")
	case size > longestLabel || len(wire) >= LongestName:
		return nil, errTooLong
	default:
		wire[start] = byte(size)
		return wire, nil
	}
}

func escaped(text string) (byte, error) {
	if len(text) < len(`\000`) || text[0] != '\\' {
		return 0, strconv.ErrSyntax
	}
	code, err := strconv.ParseUint(text[1:4], 10, 8)
	return byte(code), err
}
