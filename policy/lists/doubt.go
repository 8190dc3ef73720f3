package lists

import (
	"cmp"
	"fmt"
	"math/bits"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// field is a value that stands beside an entry.
type field struct {
	*column
	value  string
	after  *column // in a remark, the word before it, which serves as its name
	prose  bool    // it comes after the first word of a remark
	depth  uint8   // in JSON; a nested value may be about something else, so it is never read as a mask
	phrase bool    // it starts a remark of several words
}

func (f field) name() *column { return cmp.Or(f.after, f.column) }

// row is an entry, and what its fields have said of it so far.
type row struct {
	netipx.IPRange
	hits        uint64  // a bit for each column in which it is selected
	side        verdict // allow or deny, if it says either
	says        verdict // the same, if that is beyond doubt and was not selected
	stance      string  // its verdicts, but for those that only confirm it
	void        bool
	sized, fits uint8 // 1 if it has a number, and one that could be its size
}

// nearest is the last word of a remark that may still be a bound, as in "up to 50".
const nearest = 2

// judge applies the rule for doubt. It is the only place that looks at fields.
func (r *reader) judge(w *row, fields []field) error {
	side, evidence, sideChosen := noVerdict, false, false
	for i, f := range fields {
		if err := r.judgeBound(w, f, f.after == nil || i <= nearest); err != nil {
			return err
		}
		v, stance := verdictOf(f)
		chosen := r.match(w, f, v)
		if stance != "" && !chosen && !strings.Contains(w.stance, stance) {
			w.stance, w.void = strings.TrimSpace(w.stance+" "+stance), w.void || v == void
		}
		if v == allow || v == deny {
			side, sideChosen = max(side, v), sideChosen || chosen
			// A remark may start with any word, and an API calls any answer "ok".
			if !f.phrase && (f.is(roleUnnamed) || !strings.EqualFold(f.value, "ok")) {
				w.says = max(w.says, v)
			}
		}
		evidence = evidence || f.name().is(roleEvidence) || f.is(roleUnnamed) && isSingle(w.IPRange) && isNumber(f.value)
	}
	if w.side = cmp.Or(w.side, side); sideChosen {
		w.says = noVerdict
	}
	if i := slices.IndexFunc(fields, spellsCountry); i >= 0 && !evidence {
		r.countries.add(strings.ToLower(fields[i].value))
		r.inCountry++
	}
	for _, f := range fields {
		isLabel := f.is(roleUnnamed) && isSingle(w.IPRange) && f.value != strings.ToUpper(f.value) // as in "192.0.2.1 db"
		if !evidence && isCountry(f) && !isLabel {                                                 // beside a score or a reason, a country only describes
			r.noteSet(f.column, f.value)
		}
	}
	return r.spend(len(fields))
}

var (
	hexMask     = regexp.MustCompile(`(?i)^(0x)?ff[0-9a-f]{4}[08cef]0$|^0xf{8}$`)
	addressTail = regexp.MustCompile(`(?i)^(\.?(\d{1,3}\.){0,2}[012]?\d?\d|:+[0-9a-f]{1,4})$`)
)

// judgeBound refuses a field that could be a second address or a bound, and notes one that could be a size.
func (r *reader) judgeBound(w *row, f field, near bool) error {
	name, single := f.name(), isSingle(w.IPRange)
	if f.value == "" || name.is(roleRemark) {
		return nil
	}
	if other, ok := addressIn(f.value); ok {
		if other == w.IPRange || f.after == nil && name.is(roleAddress|roleStart|roleEnd) && Holds(w.IPRange, other) {
			return nil
		}
		return fmt.Errorf("%s beside %s could be a mask, an exception, the end of a range or another entry: "+
			"write an entry a line, like 192.0.2.0/24 or 192.0.2.4-192.0.2.9, and put # before a remark or head its column \"note\"",
			text.Quote(f.value), FormatRange(w.IPRange))
	}
	switch {
	case (single && near && name.is(roleJoiner) || f.after != nil && name.asks == allow) && addressTail.MatchString(f.value),
		single && f.after == nil && name.is(roleLength) && !isNumber(f.value),
		single && len(f.value) >= len("ffffff00") && len(f.value) <= len("0xffffff00") && hexMask.MatchString(f.value):
		return fmt.Errorf("%s beside %s could be a mask, an exception or the end of a range: "+
			"write it like 192.0.2.0/24 or 192.0.2.4-192.0.2.9, or put # before a remark", text.Quote(f.value), FormatRange(w.IPRange))
	case single && isNumber(strings.TrimSuffix(f.value, ".0")):
		number, _ := strconv.Atoi(strings.TrimSuffix(f.value, ".0"))
		if number == w.From().BitLen() { // as a length, that would change nothing
			break
		}
		if w.sized = 1; couldBeSize(w.From(), number) {
			w.fits, r.sizes.line, r.sizes.example = 1, r.number, f.value+" beside "+w.From().String()
		}
	}
	return nil
}

// addressIn reports whether a value is an entry, a mistyped one, or an address with a port.
func addressIn(value string) (netipx.IPRange, bool) {
	if strings.Count(value, ".") < 3 && strings.Count(value, ":") < 2 {
		return netipx.IPRange{}, false
	}
	if peer, err := netip.ParseAddrPort(value); err == nil {
		value = peer.Addr().String()
	}
	entry, _ := parseRange(value)
	return entry, entry.IsValid() || isMistyped(value)
}

// sizes counts the single addresses that have a number beside them. "192.0.2.0,24" may be a prefix, and "192.0.2.0,256"
// a count. Scores and ports fit their address in that way only by chance, so numbers are in doubt if half of them do.
type sizes struct {
	rows, fitting int
	line          int // of one that fits
	example       string
}

// couldBeSize reports whether a block of that prefix length, or of that many addresses, could start at an address.
func couldBeSize(addr netip.Addr, number int) bool {
	starts := func(length int) bool {
		prefix, err := addr.Prefix(length)
		return err == nil && prefix.Addr() == addr
	}
	const smallestCount = 16 // small powers of two are common scores, and fit many addresses
	isCount := number >= smallestCount && number%smallestCount == 0
	return starts(number) || isCount && addr.Is4() && starts(max(24, 32-bits.Len(uint(number-1))))
}

// verdictOf returns what a field says of its row. Unless that only confirms the row, stance
// words it for a message. Rows with different stances do not belong in one list.
func verdictOf(f field) (v verdict, stance string) {
	name := f.name()
	if f.value == "" || f.is(roleLabel|roleCountry) || name.asks == noVerdict && !name.is(roleStatus) && isNumber(f.value) {
		return noVerdict, ""
	}
	word := fold(f.value)
	truth, isTruth := truths[word]
	switch v = verdicts[word]; {
	case isTruth && name.asks != noVerdict && !truth:
		v = [...]verdict{inForce: void, deny: void, allow: deny, void: inForce}[name.asks]
	case isTruth && name.asks != noVerdict, name.asks == void && f.after == nil: // as in "removed_at"
		v = name.asks
	case v != noVerdict && name.is(roleNegation):
		v = [...]verdict{inForce: void, deny: allow, allow: noVerdict, void: noVerdict}[v]
	case v == noVerdict && name.is(roleStatus) && (isTruth || !isNumber(word)) && !f.prose,
		v == noVerdict && f.asks != noVerdict && isWord(word), // such as "false" in another language
		v == noVerdict && f.is(roleUnnamed) && !f.prose && !f.phrase && (word == "true" || word == "false" || word == "yes"):
		return noVerdict, f.column.name + "=" + word
	case f.prose && !name.is(roleStatus):
		v = noVerdict
	}
	switch {
	case v != allow && v != void:
		return v, ""
	case !f.is(roleUnnamed) && (isTruth || v == void || f.column == keyColumn):
		return v, f.column.name + "=" + word
	}
	return v, [...]string{allow: "allow", void: word}[v]
}

// withMask applies the first field that is certain to be a mask or a prefix length, and empties it.
func withMask(entry netipx.IPRange, fields []field) (netipx.IPRange, error) {
	for i, f := range fields {
		length, slashed := strings.CutPrefix(f.value, "/")
		named := f.name().is(roleLength) && (f.after == nil || i <= nearest) && (isNumber(length) || netmaskBits[length] != "")
		if f.depth > 0 || !named && (f.name().is(roleRemark) || !isNetmask(length) && (!slashed || !isNumber(length))) {
			continue
		}
		masked, err := ParseRange(entry.From().String() + "/" + length)
		if isSingle(entry) || masked == entry {
			fields[i].value = ""
			return masked, err
		}
	}
	return entry, nil
}
