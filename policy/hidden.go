package policy

import (
	"fmt"
	"strconv"
	"time"
)

// listCover reports whether the condition outer matches every address that
// inner does. It may miss a cover, but never claims a false one.
type listCover func(outer, inner List) bool

// checkHidden refuses a rule that can never match because an earlier one
// takes all of its traffic.
func (p *Policy) checkHidden(covers listCover) error {
	now := time.Now()
	matchers := make([]*Matcher, len(p.Rules))
	for i := range p.Rules {
		later := &p.Rules[i]
		matchers[i] = later.Matcher()
		for j := range p.Rules[:i] {
			if earlier := &p.Rules[j]; earlier.mayHide(later, now) && matchers[j].Covers(matchers[i]) &&
				covers(earlier.From, later.From) && covers(earlier.To, later.To) {
				return under("rules", under(strconv.Itoa(i), &hiddenError{later.Name, earlier.Name}))
			}
		}
	}
	return nil
}

// mayHide is false where it would do no lasting harm: one of the two rules
// ends, or both drop alike. And a rule that only "syn: false" confines to TCP
// matched more in the first release, whose files must load.
func (r *Rule) mayHide(later *Rule, now time.Time) bool {
	dropAlike := r.Drop && later.Drop && (r.Mode == later.Mode || r.Mode == Enforce)
	wasWider := later.excludesSYN() && len(later.Protocols) == 0 && len(r.Protocols) > 0
	return r.Until.IsZero() && !later.HasEnded(now) && !dropAlike && !wasWider
}

func (c *Conditions) excludesSYN() bool { return c.SYN != nil && !*c.SYN }

type hiddenError struct{ hidden, by string }

func (e *hiddenError) Error() string {
	return fmt.Sprintf("rule %q can never match, because rule %q comes first and takes all of its traffic: move it up, or narrow %[2]q",
		e.hidden, e.by)
}
