package lists

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

var (
	nftPart    = regexp.MustCompile(`((?:"[^"]*"|[^{},;#])*)([{},;]|#.*|$)`) // a statement or an element, and what ends it
	nftDepths  = map[string]int{"{": 1, "}": -1}
	nftOptions = []string{"", "timeout", "expires", "counter", "comment"}
)

// nftBlock is the state of reading what "nft list" prints, or an "add element" or "define".
type nftBlock struct {
	*reader
	set      string
	ignored  bool // the set holds no addresses
	elements bool // inside the braces around them
}

// nftables reads lines until the braces that the current one opens are closed.
func (r *reader) nftables([]string) error {
	b, depth := nftBlock{reader: r}, 0
	for more := true; more; more = r.next() {
		if r.cut {
			return errLongLine
		}
		for _, part := range nftPart.FindAllStringSubmatch(r.line, -1) {
			if err := cmp.Or(b.take(strings.TrimSpace(part[1]), part[2] == "{"), r.spend(1)); err != nil {
				return err
			}
			depth, b.elements = depth+nftDepths[part[2]], b.elements && part[2] != "}"
		}
		if depth <= 0 {
			return nil
		}
	}
	return errors.New("a brace is never closed: check that the file is whole")
}

func (b *nftBlock) take(part string, opens bool) error {
	words := strings.Fields(strings.ReplaceAll(part, "=", " "))
	switch verb := strings.ToLower(firstWord(strings.Join(words, " "))); {
	case verb == "", b.elements && b.ignored:
	case b.elements:
		return b.element(part)
	case opens && verb == "elements":
		b.elements = true
	case opens && slices.Contains([]string{"set", "map", "add", "define"}, verb):
		b.set, b.ignored, b.elements = words[len(words)-1], false, verb == "add" || verb == "define"
	case verb == "type" || verb == "typeof":
		b.ignored = !slices.ContainsFunc(words, func(word string) bool { return strings.HasSuffix(strings.ToLower(word), "addr") })
	case len(b.wanted) == 0 && slices.ContainsFunc(words, isEntry):
		return fmt.Errorf("%s has an address outside any set: name a set with \"select\"", text.Quote(part))
	}
	return nil
}

func (b *nftBlock) element(part string) error {
	written, rest := cutEntry(part)
	entry, err := ParseRange(written)
	switch w, selected := b.inSet(b.set); {
	case !selected:
		return nil
	case !slices.Contains(nftOptions, strings.ToLower(firstWord(rest))):
		return fmt.Errorf("%s is more than an address: select a set of addresses alone", text.Quote(part))
	case err == nil:
		b.keeper(w)(entry)
	}
	return err
}
