package lists

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

var (
	nftStart = regexp.MustCompile(`(?i)^((table|set|add\s+element)\s[\w\s.-]+|(define\s+\w+|elements)\s*=\s*)\{`)
	nftToken = regexp.MustCompile(`"[^"]*"|#.*|[{},;=]|[^\s{},;="#]+`)
)

func startsNftables(line string) bool {
	return startsWithWord(line, "table", "set", "add", "define", "elements") && strings.Contains(line, "{") && nftStart.MatchString(line)
}

// nftBlock is the state of reading what "nft list" prints, or an "add element" or "define".
type nftBlock struct {
	*reader
	depth    int
	words    []string // of the statement or element so far
	set      string
	ignored  bool // the set holds no addresses
	elements bool // inside the braces around them
}

// nftables reads lines until the braces that the current one opens are closed.
func (r *reader) nftables(string) error {
	b := nftBlock{reader: r}
	for more := true; more; more = r.next() {
		if r.cut {
			return errLongLine
		}
		for _, token := range append(nftToken.FindAllString(r.line, -1), "\n") {
			if err := b.take(token); err != nil {
				return err
			}
		}
		if b.depth <= 0 {
			return nil
		}
		if r.entries.count() > MaxEntries {
			return ErrTooManyEntries
		}
	}
	return errors.New("a brace is never closed: check that the file is whole")
}

func (b *nftBlock) take(token string) (err error) {
	switch {
	case token[0] == '#':
		return nil
	case !slices.Contains([]string{"{", "}", ",", ";", "\n"}, token):
		b.words = append(b.words, token)
		return nil
	case len(b.words) == 0:
	case b.elements:
		err = b.element()
	default:
		err = b.statement(token == "{")
	}
	switch b.words = b.words[:0]; token {
	case "{":
		b.depth++
	case "}":
		b.depth, b.elements = b.depth-1, false
	}
	return err
}

func (b *nftBlock) statement(opens bool) error {
	verb, last := strings.ToLower(b.words[0]), b.words[len(b.words)-1]
	switch {
	case opens && (verb == "set" || verb == "map"):
		b.set, b.ignored = last, false
	case opens && verb == "add":
		b.set, b.elements = last, true
	case opens && verb == "define" && len(b.words) > 1:
		b.set, b.elements = b.words[1], true
	case opens && verb == "elements":
		b.elements = true
	case verb == "type" || verb == "typeof":
		b.ignored = !slices.ContainsFunc(b.words, func(word string) bool { return strings.HasSuffix(strings.ToLower(word), "addr") })
	case b.wanted == "" && slices.ContainsFunc(b.words, isEntry):
		return fmt.Errorf("%s has an address outside any set: name a set with \"select\"", text.Quote(strings.Join(b.words, " ")))
	}
	return nil
}

func (b *nftBlock) element() error {
	if b.ignored || !b.inSet(b.set) {
		return nil
	}
	written, used := joinRange(b.words)
	if used < len(b.words) && !slices.Contains([]string{"timeout", "expires", "counter", "comment"}, strings.ToLower(b.words[used])) {
		return fmt.Errorf("%s is more than an address: select a set of addresses alone", text.Quote(strings.Join(b.words, " ")))
	}
	entry, err := ParseRange(written)
	if err == nil {
		b.entries.add(entry)
	}
	return err
}
