package lists

import (
	"fmt"
	"math/bits"
	"net/netip"
	"strconv"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// numbers watches the bare numbers that follow single addresses. Most are
// scores or ports, and mean nothing here. But "192.0.2.0,24" may be a prefix, and
// "192.0.2.0,256" a count. A score fits its address in that way only by chance,
// so a list in which at least half of them do is refused.
type numbers struct {
	scores        bool // a header says so
	rows, fitting int
	line          int // of the first that fits
	example       string
}

func (r *reader) noteNumbers(entry netipx.IPRange, words []string) {
	if !isSingle(entry) || r.numbers.scores {
		return
	}
	n, numbered := &r.numbers, false
	for _, word := range words {
		if !isNumber(word) {
			continue
		}
		number, err := strconv.Atoi(word)
		if err != nil || number == entry.From().BitLen() { // as a length it would change nothing
			continue
		}
		if numbered = true; couldBeSize(entry.From(), number) {
			if n.fitting++; n.fitting == 1 {
				n.line, n.example = r.number, r.line
			}
			break
		}
	}
	if numbered {
		n.rows++
	}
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

func (n *numbers) doubt() (line int, err error) {
	if n.fitting == 0 || 2*n.fitting < n.rows {
		return 0, nil
	}
	return n.line, fmt.Errorf("the number in %s could be a length, a count or a score: "+
		"write entries like 192.0.2.0/24, or head its column \"prefix_length\" or \"score\"", text.Quote(n.example))
}
