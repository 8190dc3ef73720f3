package lists

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// role is what the name of a column, or of a JSON member, says that it may hold.
type role uint

const (
	roleStart role = 1 << iota
	roleEnd
	roleOnlyEnd // with no start beside it
	roleLength
	roleCount
	roleNoSize
	roleSource
	roleSourceAddress
	roleAddress
	roleAddressLike
	roleException
	roleTrust
	rolePlain // it says only that addresses follow
	roleUnnamed
)

var rolePatterns = map[role]*regexp.Regexp{
	roleStart:         regexp.MustCompile(`start|first|begin|from|low|min`),
	roleEnd:           regexp.MustCompile(`end|last|stop|^to|to$|high|max`),
	roleOnlyEnd:       regexp.MustCompile(`^(ip|addr(ess)?|range)?(end|last|stop|to|until)(ip|addr(ess)?)?$`),
	roleNoSize:        regexp.MustCompile(`score|confidence|port|hits|attempts|ttl|age$|days?$|hours?$|id$|^asn?$|^(dst|dest)`),
	roleLength:        regexp.MustCompile(`mask|prefix|cidr|^bits$|^plen$|^slash$`),
	roleCount:         regexp.MustCompile(`count$|size|^len(gth)?$|hosts|addresses|ips$|^num|value|subnet|block`),
	roleSource:        regexp.MustCompile(`src|source|attacker|client|remote`),
	roleSourceAddress: regexp.MustCompile(`^(src|(src|source|client|remote)(ip|addr).*)$`),
	roleAddress:       regexp.MustCompile(`^(ip|ipv[46])?(addr|address|cidr|net|network|prefix|subnet|range)?$`),
	roleAddressLike:   regexp.MustCompile(`ip|addr|cidr|net|prefix|range|host|value|indicator`),
	rolePlain:         regexp.MustCompile(`^(ipv?[46]?|v[46]|ips|addr(ess(es)?)?|prefix(es)?|cidrs?|ranges?|(sub)?net(work)?s?|list|data|results?|items|values|entries)+$`),
	roleException:     regexp.MustCompile(`^(except|exclu|exempt|nomatch|ignore|negate)`),
	roleTrust:         regexp.MustCompile(`^(allow|white|trust)`),
}

var nameSeparators = strings.NewReplacer("_", "", "-", "", " ", "")

func fold(name string) string { return nameSeparators.Replace(strings.ToLower(name)) }

func roleOf(name string) (all role) {
	if name = fold(name); name == "" {
		return roleUnnamed
	}
	for one, pattern := range rolePatterns {
		if pattern.MatchString(name) {
			all |= one
		}
	}
	return all
}

// columns says where the entry is among the cells of a row.
type columns struct {
	roles  []role
	entry  int
	second int    // the column that completes the entry, if there is a joiner
	joiner string // "-" before the end of a range, "/" before a prefix length
}

func (c *columns) has(column int, wanted role) bool {
	if column >= len(c.roles) {
		return wanted&roleUnnamed != 0
	}
	return c.roles[column]&wanted != 0
}

// pick chooses among the columns that hold an address, by their names.
func (c *columns) pick(candidates []int, cells []string) bool {
	named := func(wanted role) []int {
		return slices.DeleteFunc(slices.Clone(candidates), func(i int) bool { return !c.has(i, wanted) })
	}
	if starts, ends := named(roleStart), named(roleEnd); len(starts) == 1 && len(ends) == 1 && starts[0] != ends[0] {
		c.entry, c.second, c.joiner = starts[0], ends[0], "-"
		return true
	}
	first := candidates[0]
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(i int) bool { return i != first && netmaskBits[cells[i]] != "" })
	for _, picked := range [][]int{candidates, named(roleSource), named(roleAddress)} {
		if len(picked) == 1 {
			c.entry = picked[0]
			c.findLength(cells)
			return true
		}
	}
	return false
}

func (c *columns) findLength(cells []string) {
	for i, cell := range cells {
		length, slashed := strings.CutPrefix(cell, "/")
		if i != c.entry && (netmaskBits[cell] != "" || slashed && isNumber(length) || c.has(i, roleLength) && (cell == "" || isNumber(cell))) {
			c.second, c.joiner = i, "/"
			return
		}
	}
}

// entryOf returns a row's entry, and refuses a row that makes an exception.
func (r *reader) entryOf(c *columns, cells []string) (netipx.IPRange, error) {
	written := strings.TrimSpace(withoutComment(cells[c.entry]))
	if c.joiner != "" && c.second < len(cells) && cells[c.second] != "" && !strings.Contains(written, "/") {
		written += c.joiner + strings.TrimPrefix(cells[c.second], "/")
	}
	entry, err := ParseRange(written)
	if err != nil {
		return entry, err
	}
	var sizes []string
	for i, cell := range cells {
		switch {
		case i == c.entry || c.joiner != "" && i == c.second:
		case c.has(i, roleException) && (isEntry(firstWord(cell)) || slices.Contains([]string{"true", "yes", "1"}, strings.ToLower(cell))):
			return entry, fmt.Errorf("%s comes with the exception %s: put that under \"except\" in the policy", FormatRange(entry), text.Quote(cell))
		case c.has(i, roleTrust) && slices.Contains([]string{"true", "false", "yes", "no"}, strings.ToLower(cell)):
			r.sets.add(strings.ToLower(cell))
		case isNetmask(cell) && isSingle(entry) && c.joiner == "":
			return ParseRange(written + "/" + cell)
		case c.has(i, roleOnlyEnd) && mayEnd(entry, cell):
			return entry, fmt.Errorf("%s and %s could be a range: head them \"start\" and \"end\"", FormatRange(entry), text.Quote(cell))
		case c.has(i, roleCount|roleLength), !c.has(i, roleNoSize) && (i > c.entry || !c.has(i, roleUnnamed)): // a row may start with its number
			sizes = append(sizes, cell)
		}
	}
	r.noteSizes(entry, sizes)
	r.noteSide(cells)
	return entry, nil
}

func mayEnd(entry netipx.IPRange, cell string) bool {
	last, err := parseAddr(cell)
	return err == nil && isSingle(entry) && isShortlyAfter(entry.From(), last)
}
