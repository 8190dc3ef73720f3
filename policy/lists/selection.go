package lists

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// selection keeps the entries that were asked for. A file divides its entries in
// two ways. Sets, such as those of ipset or a registry's countries, are separate
// lists, and one must be selected. Labels, such as a cloud's services, only
// describe entries, and with nothing selected all are taken.
type selection struct {
	wanted  string
	entries builder
	sets    names
	labels  names

	spared, unspared bool // whether a row has a word of sparing, and whether one has none
	// A bit for each column in which a row has a word such as "ok", and for each that a row leaves empty.
	allowing, empty uint64
}

// names keeps the first few hundred names that it is given, for messages.
type names map[string]bool

func (n *names) add(name string) {
	const most = 300
	if *n == nil {
		*n = names{}
	}
	if len(*n) < most && !(*n)[name] {
		(*n)[strings.Clone(name)] = true
	}
}

func (n names) String() string {
	const mostShown = 12
	sorted := slices.Sorted(maps.Keys(n))
	var shown []string
	for _, name := range sorted[:min(len(sorted), mostShown)] {
		shown = append(shown, text.Quote(name))
	}
	if len(sorted) > mostShown {
		shown = append(shown, "and more")
	}
	return strings.Join(shown, ", ")
}

// inSet notes that a set has an entry, and reports whether that is wanted.
func (s *selection) inSet(name string) bool {
	s.sets.add(name)
	return s.wanted == "" || strings.EqualFold(name, s.wanted)
}

// isLabel reports whether a label is the one that is selected.
func (s *selection) isLabel(label string) bool {
	if s.wanted == "" || label == "" {
		return false
	}
	if !isNumber(label) && !strings.ContainsAny(label, ":/") && !isMistyped(label) {
		s.labels.add(label)
	}
	return strings.EqualFold(label, s.wanted)
}

// addRow takes an entry with the other words or cells of its row.
func (s *selection) addRow(entry netipx.IPRange, labels []string) {
	verdict := s.noteVerdict(labels)
	if s.wanted == "" || strings.EqualFold(verdict, s.wanted) || slices.ContainsFunc(labels, s.isLabel) {
		s.entries.add(entry)
	}
}

// verdicts are the words with which a row puts its entry on one side or the other.
var verdicts = map[string]string{
	"allow": "allow", "allowed": "allow", "accept": "allow", "permit": "allow", "whitelist": "allow", "allowlist": "allow", "ok": "allow",
	"deny": "deny", "denied": "deny", "drop": "deny", "reject": "deny", "block": "deny", "blocked": "deny",
	"blacklist": "deny", "blocklist": "deny", "blacklisted": "deny", "ban": "deny", "banned": "deny",
	"whitelisted": "allow", "pass": "allow", "unban": "allow", "dunno": "allow",
}

// sparing are the verdicts that set a row apart even from rows that have none.
var sparing = []string{"allow", "permit", "whitelist", "whitelisted", "allowlist", "except", "exception", "exempt", "exclude"}

// noteSide takes the cells of a row, or the first word of its remark.
func (s *selection) noteSide(words []string) {
	spared := slices.ContainsFunc(words, func(word string) bool { return slices.Contains(sparing, strings.ToLower(word)) })
	s.spared, s.unspared = s.spared || spared, s.unspared || !spared && !slices.ContainsFunc(words, isAllowing)
	for column, word := range words {
		if word == "" {
			s.empty |= 1 << column
		} else if isAllowing(word) {
			s.allowing |= 1 << column
		}
	}
}

func isAllowing(word string) bool { return verdicts[strings.ToLower(word)] == "allow" }

// noteVerdict makes two sets of a file that has rows of both sides.
func (s *selection) noteVerdict(labels []string) string {
	for _, label := range labels {
		if verdict := verdicts[strings.ToLower(label)]; verdict != "" {
			s.sets.add(verdict)
			return verdict
		}
	}
	return ""
}

// familyMark is what tells bad_v4 from bad_v6. ipset and nftables need a set for
// each family, so those two are one list.
var familyMark = regexp.MustCompile(`[-_.]?(ip|inet)?v?[46]($|[-_.])`)

// check returns an error that follows the list's name.
func (s *selection) check() error {
	distinct := names{}
	for name := range s.sets {
		distinct.add(strings.Trim(familyMark.ReplaceAllString(strings.ToLower(name), "$2"), "-_."))
	}
	switch {
	case s.wanted == "" && len(distinct) > 1:
		return fmt.Errorf("holds separate lists (%s): name one with \"select\"", s.sets)
	case s.wanted == "" && (s.spared && s.unspared || s.allowing&s.empty != 0):
		return errors.New("marks some rows as allowed or excepted, and not others: put those under \"except\", or put # before a remark")
	case s.wanted == "" || s.entries.count() > 0:
		return nil
	}
	choices := names{}
	maps.Copy(choices, s.labels)
	if maps.Copy(choices, s.sets); len(choices) > 0 {
		return fmt.Errorf("has no entries for %s: select one of %s", text.Quote(s.wanted), choices)
	}
	return fmt.Errorf("has no entries for %s, and nothing to select by: remove \"select\"", text.Quote(s.wanted))
}
