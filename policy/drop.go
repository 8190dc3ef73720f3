package policy

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

var generatedName = regexp.MustCompile(`^drop-\d+$`)

// AddDrop puts a drop rule first, and returns its name: drop-1 or the like, if it
// has none. Adding the same rule again gives it the new end, but only by name
// does it make the end earlier.
func (p *Policy) AddDrop(rule Rule) (name string, err error) {
	rule.Drop, rule.Priority = true, Normal
	same := slices.IndexFunc(p.Rules, func(r Rule) bool {
		named := strings.EqualFold(r.Name, rule.Name) || rule.Name == "" && generatedName.MatchString(r.Name)
		return named && r.Drop && r.sameAs(&rule.Conditions)
	})
	switch {
	case same >= 0:
		if rule.Name == "" {
			rule.Until = laterEnd(rule.Until, p.Rules[same].Until)
		}
		rule.Name = p.Rules[same].Name
		p.Rules = slices.Delete(p.Rules, same, same+1)
	case rule.Name == "":
		for n := 1; rule.Name == "" || p.Rule(rule.Name) != nil; n++ {
			rule.Name = fmt.Sprintf("drop-%d", n)
		}
	case p.Rule(rule.Name) != nil:
		return "", Invalidf("another rule is named %s: give a different --name, or none", quote(rule.Name))
	}
	p.Rules = slices.Insert(p.Rules, 0, rule)
	if hidden, ok := errors.AsType[*hiddenError](p.checkHidden(sameParts)); ok && hidden.by == rule.Name {
		return "", Invalidf("that would take all the traffic of rule %q for good: narrow it, or give it an end, as in --for 1h", hidden.hidden)
	}
	return rule.Name, nil
}

// laterEnd takes the zero time for no end.
func laterEnd(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && a.After(b) {
		return a
	}
	return b
}

func (c *Conditions) sameAs(other *Conditions) bool {
	return (&Policy{Rules: []Rule{{Conditions: *c}}}).Equal(&Policy{Rules: []Rule{{Conditions: *other}}})
}

// RemoveDrop removes a drop rule.
func (p *Policy) RemoveDrop(name string) error {
	switch rule := p.Rule(name); {
	case rule == nil:
		return Invalidf("no rule is named %s, or it has ended: \"xdplimit status\" lists the rules", quote(name))
	case !rule.Drop:
		return Invalidf("rule %q is not a drop rule: apply a policy without it; \"xdplimit policy\" prints the live one", rule.Name)
	}
	p.Rules = slices.DeleteFunc(p.Rules, func(r Rule) bool { return strings.EqualFold(r.Name, name) })
	return nil
}
