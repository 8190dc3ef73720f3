package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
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
	d.value("admin_ports", before.adminPortsText(), after.adminPortsText())
	d.value("signatures", before.signaturesText(), after.signaturesText())
	d.list("allow", before.Allow, after.Allow)
	d.list("deny", before.Deny, after.Deny)
	d.value("capacity", when(before.AutoCapacity, Auto), when(after.AutoCapacity, Auto))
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
	d.value(subject+" dns_name", before.DNSNames.String(), after.DNSNames.String())
	was := append(before.texts(), before.settings()...)
	for i, s := range append(after.texts(), after.settings()...) {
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
