package lists

import (
	"fmt"
	"math/bits"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// sizes watches what stands beside single addresses. Most numbers there are scores
// or ports, and mean nothing here. But "192.0.2.0,24" may be a prefix, "192.0.2.0,256"
// a count, and a second address a mask or the end of a range. Other things fit their
// address in that way only by chance, so a list in which at least half of them do is refused.
type sizes struct {
	scores        bool // a header says that the numbers are
	rows, fitting int

	// These are of the first row that fits.
	line          int
	example, word string
}

func (r *reader) noteSizes(entry netipx.IPRange, words []string) { r.sizes.note(r.input, entry, words) }

func (s *sizes) note(at *input, entry netipx.IPRange, words []string) {
	if !isSingle(entry) || s.scores {
		return
	}
	sized := false
	for _, word := range words {
		word = bare(word)
		isSize, fits := trySize(entry.From(), word)
		if sized = sized || isSize; fits {
			s.noteFit(at, word)
			break
		}
	}
	if sized {
		s.rows++
	}
}

func (s *sizes) noteFit(at *input, word string) {
	if s.fitting++; s.fitting == 1 {
		s.line, s.example, s.word = at.number, at.line, word
	}
}

// bare returns the value in a word such as "mask=24", "(256)" or "+256".
func bare(word string) string {
	return strings.Trim(word[strings.LastIndexByte(word, '=')+1:], `()[]!+\`)
}

var hexMask = regexp.MustCompile(`(?i)^(0x)?ff+[08ce]0*$`)

// trySize reports whether a word has the form of a size, and whether a block of that size could start at an address.
func trySize(addr netip.Addr, word string) (isSize, fits bool) {
	const hexDigits = 8
	if isNumber(word) {
		number, err := strconv.Atoi(word)
		isSize = err == nil && number != addr.BitLen() // as a length that would change nothing
		return isSize, isSize && couldBeSize(addr, number)
	}
	if !strings.ContainsAny(word, ".:") {
		isSize = len(strings.TrimPrefix(strings.ToLower(word), "0x")) == hexDigits && hexMask.MatchString(word)
		return isSize, isSize
	}
	other, err := parseAddr(word)
	if err != nil {
		return false, false
	}
	return true, isNetmask(word) && word != "255.255.255.255" || isBlock(netip.IPv4Unspecified(), other) || isBlock(addr, other)
}

// isBlock reports whether two addresses are the ends of a prefix that has others between them.
// A wildcard mask, such as 0.0.0.255, is the end of one that starts at zero.
func isBlock(first, last netip.Addr) bool {
	prefix, ok := netipx.IPRangeFrom(first, last).Prefix()
	return ok && prefix.Bits() >= 8 && prefix.Bits() <= first.BitLen()-2
}

// couldBeSize reports whether a block of that prefix length, or of that many
// addresses, could start at an address.
func couldBeSize(addr netip.Addr, number int) bool {
	starts := func(length int) bool {
		prefix, err := addr.Prefix(length)
		return err == nil && prefix.Addr() == addr
	}
	const smallestCount = 16 // small powers of two are common scores, and fit many addresses
	isCount := number >= smallestCount && number%smallestCount == 0
	return starts(number) || isCount && addr.Is4() && starts(max(24, 32-bits.Len(uint(number-1))))
}

func (s *sizes) doubt() (line int, err error) {
	switch {
	case s.fitting == 0 || 2*s.fitting < s.rows:
		return 0, nil
	case !isNumber(s.word):
		return s.line, fmt.Errorf("%s in %s could be a mask or the end of a range: write entries like 192.0.2.0/24 or 192.0.2.4-192.0.2.9",
			text.Quote(s.word), text.Quote(s.example))
	}
	return s.line, fmt.Errorf("the number in %s could be a length, a count or a score: "+
		"write entries like 192.0.2.0/24, or head its column \"prefix_length\" or \"score\"", text.Quote(s.example))
}
