package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go4.org/netipx"
)

// Change is one difference between two policies, in words. What was added has
// no Before, and what was removed no After.
type Change struct {
	Subject string `json:"subject"`
	Before  string `json:"before,omitempty"`
	After   string `json:"after,omitempty"`
}

func (c Change) String() string {
	switch {
	case c.Before == "":
		return fmt.Sprintf("%s: added %s", c.Subject, c.After)
	case c.After == "":
		return fmt.Sprintf("%s: removed %s", c.Subject, c.Before)
	}
	return fmt.Sprintf("%s: %s -> %s", c.Subject, c.Before, c.After)
}

// Diff says how after differs from before, which may be nil. It is empty only
// if they are equal, and fetches no long list.
func Diff(before, after *Policy) []Change {
	before = cmp.Or(before, New())
	d := diff{}
	d.value("mode", string(before.Mode), string(after.Mode))
	d.value("admin_ports", bracketed(before.AdminPorts), bracketed(after.AdminPorts))
	d.list("allow", before.Allow, after.Allow)
	d.list("deny", before.Deny, after.Deny)
	d.limits("capacity", before.Capacity, after.Capacity)
	d.rules(before.Rules, after.Rules)
	if len(d) == 0 && !before.Equal(after) {
		d.value("order of limits or lists", before.Hash(), after.Hash())
	}
	return d
}

type diff []Change

func (d *diff) value(subject, before, after string) {
	if before != after {
		*d = append(*d, Change{subject, before, after})
	}
}

func (d *diff) rules(before, after []Rule) {
	var keptBefore, keptAfter []string
	named := func(rules []Rule, name string) int {
		return slices.IndexFunc(rules, func(r Rule) bool { return r.Name == name })
	}
	for _, r := range before {
		if named(after, r.Name) < 0 {
			d.value("rule "+r.Name, r.summary(), "")
		} else {
			keptBefore = append(keptBefore, r.Name)
		}
	}
	for _, r := range after {
		if i := named(before, r.Name); i < 0 {
			d.value("rule "+r.Name, "", r.summary())
		} else {
			keptAfter = append(keptAfter, r.Name)
			d.rule(&before[i], &r)
		}
	}
	d.value("order of rules", strings.Join(keptBefore, ", "), strings.Join(keptAfter, ", "))
}

func (d *diff) rule(before, after *Rule) {
	subject := "rule " + after.Name
	d.list(subject+" from", before.From, after.From)
	d.list(subject+" to", before.To, after.To)
	was := before.settings()
	for i, s := range after.settings() {
		unset := when(s.key == "priority", string(Normal))
		d.value(subject+" "+s.key, cmp.Or(was[i].value, unset), cmp.Or(s.value, unset))
	}
	d.limits(subject, before.Limits, after.Limits)
}

func (d *diff) limits(subject string, before, after []Limit) {
	beforeIDs, afterIDs := LimitIDs("", before), LimitIDs("", after)
	for i, id := range beforeIDs {
		if !slices.Contains(afterIDs, id) {
			d.value(subject, before[i].String(), "")
		}
	}
	for i, id := range afterIDs {
		was := ""
		if j := slices.Index(beforeIDs, id); j >= 0 {
			was = before[j].String()
		}
		d.value(subject, was, after[i].String())
	}
}

func (d *diff) list(subject string, before, after List) {
	for _, part := range before {
		if after.index(part.File) < 0 {
			d.value(subject, part.String(), "")
		}
	}
	for _, part := range after {
		if i := before.index(part.File); i < 0 {
			d.value(subject, "", part.String())
		} else if before[i].Addresses.Digest != part.Addresses.Digest {
			d.part(subject, before[i], part)
		}
	}
}

// part names the entries that came and went, if there are few enough to compare.
func (d *diff) part(subject string, before, after Part) {
	const mostCompared = 100_000
	subject += when(after.File != "", " file "+after.File)
	if max(before.Addresses.Count, after.Addresses.Count) <= mostCompared {
		was, beforeErr := List{before}.Entries()
		is, afterErr := List{after}.Entries()
		if beforeErr == nil && afterErr == nil {
			d.value(subject, nameEntries(missingFrom(is, was)), "")
			d.value(subject, "", nameEntries(missingFrom(was, is)))
			return
		}
	}
	counted := func(p Part) string {
		return fmt.Sprintf("%s (%.8s)", countEntriesInWords(p.Addresses.Count), p.Addresses.Digest)
	}
	d.value(subject, counted(before), counted(after))
}

// missingFrom returns those of entries that are not in sorted.
func missingFrom(sorted, entries []netipx.IPRange) []netipx.IPRange {
	return slices.DeleteFunc(slices.Clone(entries), func(entry netipx.IPRange) bool {
		_, found := slices.BinarySearchFunc(sorted, entry, compareEntries)
		return found
	})
}
