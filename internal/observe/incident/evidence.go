package incident

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/xdplimit/xdplimit/policy"
)

// evidence says what made a second the first of a flood, given the seconds before it.
func (s *summary) evidence(earlier []*summary) string {
	text := fmt.Sprintf("%.0f packets/s arrived", s.rate())
	if len(earlier) > 0 {
		earlier = slices.SortedFunc(slices.Values(earlier), func(a, b *summary) int { return cmp.Compare(a.rate(), b.rate()) })
		text += fmt.Sprintf(", against about %.0f before", earlier[len(earlier)/2].rate())
	}
	var names []string
	for _, id := range s.overloaded {
		names = append(names, describeLimit(id))
	}
	refused := float64(s.Dropped+s.Observed) / s.seconds
	switch {
	case len(names) > 0:
		text += fmt.Sprintf(", and %s ran short: %.0f a second were refused", strings.Join(names[:min(len(names), 8)], " and "), refused)
	case refused >= 1:
		text += fmt.Sprintf(", and %.0f a second were refused", refused)
	}
	return text
}

func (s *summary) rate() float64 { return float64(s.Passed+s.Dropped) / s.seconds }

func describeLimit(id policy.LimitID) string {
	if id.Rule == "" {
		return "the capacity"
	}
	return fmt.Sprintf("the limit per %s of rule %s", cmp.Or(id.Per, policy.PerRule), id.Rule)
}
