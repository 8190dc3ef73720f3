package page

import (
	"fmt"
	"io"
	"math/big"
	"strings"

	"github.com/xdplimit/xdplimit/policy"
	"github.com/xdplimit/xdplimit/policy/lists"
)

// Checked is what check finds of a valid policy.
type Checked struct {
	Rules       int           `json:"rules"`
	ListEntries int           `json:"list_entries"`
	Memory      uint64        `json:"memory_bytes"`
	Hash        string        `json:"policy_hash"`
	Lists       []CheckedList `json:"lists"`
}

// CheckedList is a file or a URL of a list, or its inline entries.
type CheckedList struct {
	List    string `json:"list"`
	Source  string `json:"source,omitempty"`
	Entries int    `json:"entries"`
	lists.Coverage
}

// CheckLists counts the addresses of every list of a policy.
func CheckLists(p *policy.Policy) ([]CheckedList, error) {
	names := []string{"allow", "deny"}
	for _, rule := range p.Rules {
		names = append(names, "rule "+rule.Name+" from", "rule "+rule.Name+" to")
	}
	checked := []CheckedList{}
	for i, list := range p.Lists() {
		for _, part := range list {
			coverage, err := part.Addresses.Coverage()
			if err != nil {
				return nil, err
			}
			checked = append(checked, CheckedList{names[i], part.Feed().String(), part.Addresses.Count, coverage})
		}
	}
	return checked, nil
}

// Check prints that a policy is valid, and what its lists cover.
func Check(out io.Writer, name string, c Checked) {
	fmt.Fprintf(out, "%s is valid: %s, %s, %s of kernel memory\n",
		Safe(name), Plural(c.Rules, "rule"), Plural(c.ListEntries, "list entry"), Bytes(c.Memory))
	for _, l := range c.Lists {
		entries := Plural(l.Entries, "entry")
		if l.Source != "" {
			entries += " in " + Safe(l.Source)
		}
		fmt.Fprintf(out, "  %s: %s, covering %s\n", l.List, entries, covered(l.Coverage))
	}
}

// covered gives a great many IPv6 addresses as the size of a prefix, which says more than 29 digits.
func covered(c lists.Coverage) string {
	var parts []string
	if c.IPv4 > 0 || c.IPv6.Sign() == 0 {
		parts = append(parts, addresses(c.IPv4, "IPv4"))
	}
	switch bits := c.IPv6.BitLen() - 1; {
	case bits > 32 && c.IPv6.Cmp(new(big.Int).Lsh(big.NewInt(1), uint(bits))) == 0:
		parts = append(parts, fmt.Sprintf("as many IPv6 addresses as a /%d", 128-bits))
	case bits > 32:
		parts = append(parts, fmt.Sprintf("more IPv6 addresses than a /%d", 128-bits))
	case bits >= 0:
		parts = append(parts, addresses(c.IPv6.Uint64(), "IPv6"))
	}
	return strings.Join(parts, " and ")
}

func addresses(count uint64, family string) string {
	if count == 1 {
		return "1 " + family + " address"
	}
	return Count(count) + " " + family + " addresses"
}
