package lifeline

import "github.com/xdplimit/xdplimit/policy"

// mayNewlyCut is false where a change plainly leaves a flow's fate alone. It reads
// no list, so that changing a rate is as quick with a million entries as with none.
func mayNewlyCut(kind Kind, flow policy.Flow, before, after State) bool {
	if before.Policy == nil || after.Policy == nil {
		return true
	}
	return !before.outline(kind, flow).Equal(after.outline(kind, flow))
}

// outline reduces a state to a policy of lists and of rules that either drop the
// flow or pass it. States with equal outlines give the flow the same fate.
func (s State) outline(kind Kind, flow policy.Flow) *policy.Policy {
	outline := &policy.Policy{Mode: s.Policy.Mode, Allow: s.Policy.Allow, Deny: s.Policy.Deny}
	if kind == Redis {
		return outline
	}
	for _, rule := range s.Policy.Rules {
		listless := rule
		listless.From, listless.To = nil, nil
		if matches, _ := listless.Matches(flow); matches { // only a list can fail
			drops := s.ruleCuts(kind, flow, &rule) != nil
			outline.Rules = append(outline.Rules, policy.Rule{Conditions: policy.Conditions{From: rule.From, To: rule.To}, Drop: drops})
		}
	}
	unmatched := policy.Rule{Drop: s.ruleCuts(kind, flow, nil) != nil}
	for n := len(outline.Rules); n > 0 && outline.Rules[n-1].Drop == unmatched.Drop; n-- {
		outline.Rules = outline.Rules[:n-1]
	}
	outline.Rules = append(outline.Rules, unmatched)
	return outline
}
