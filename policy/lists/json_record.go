package lists

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// roleOf remembers its answers, since every object repeats the same keys.
func (r *reader) roleOf(key string) role {
	const mostKept = 1000
	known, ok := r.roles[key]
	if !ok {
		if known = roleOf(key); len(r.roles) < mostKept {
			r.roles[key] = known
		}
	}
	return known
}

var errUnclear = errors.New("may or may not be an entry: name its key \"cidr\" or \"ip\"")

// record returns the entry that an object's own members give, if they give one.
func (r *reader) record(names, cells []string) (entry netipx.IPRange, ok bool, err error) {
	var c columns
	var candidates []int
	for i, cell := range cells {
		c.roles = append(c.roles, r.roleOf(names[i]))
		if strings.EqualFold(names[i], "error") && cell != "" && cell != "false" && cell != "0" {
			return entry, false, fmt.Errorf("this is not a list, but the error %s: check the download", text.Quote(cell))
		}
		if strings.ContainsAny(cell, ".:") && (c.has(i, roleAddress) || isMistyped(cell) && c.has(i, roleAddressLike) || isEntry(cell)) {
			candidates = append(candidates, i)
		}
	}
	if len(candidates) == 0 {
		return entry, false, nil
	}
	if !c.pick(plainest(candidates, names), cells) || !c.has(c.entry, roleAddressLike|roleSource|roleStart) {
		return entry, false, fmt.Errorf("%s %w", text.Quote(cells[candidates[0]]), errUnclear)
	}
	entry, err = r.entryOf(&c, cells)
	return entry, true, err
}

// plainest narrows the candidates to the one with the plainest name, if any has such a name.
func plainest(candidates []int, names []string) []int {
	for _, name := range []string{"cidr", "network", "ip", "address", "prefix"} {
		if i := slices.IndexFunc(candidates, func(i int) bool { return strings.EqualFold(names[i], name) }); i >= 0 {
			return candidates[i : i+1]
		}
	}
	return candidates
}
