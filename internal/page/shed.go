package page

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/xdplimit/xdplimit/policy"
)

// ShedRules names the rules that shedding a priority switches off.
func ShedRules(p *policy.Policy, shed policy.Priority) (names []string) {
	for _, rule := range p.Rules {
		if rule.Priority.ShedBy(shed) && !rule.Drop {
			names = append(names, rule.Name)
		}
	}
	return names
}

// Shed says what shedding a priority switches off.
func Shed(p *policy.Policy, shed policy.Priority) string {
	names := ShedRules(p, shed)
	if policy.Normal.ShedBy(shed) && !slices.ContainsFunc(p.Rules, func(r policy.Rule) bool { return r.MatchesEverything() && r.Until.IsZero() }) {
		names = append(names, "traffic that matches no rule")
	}
	return cmp.Or(strings.Join(names, ", "), fmt.Sprintf("nothing, since no rule has %s priority", shed))
}
