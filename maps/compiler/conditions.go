package compiler

import (
	"encoding/binary"
	stdmaps "maps"
	"slices"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// field is a row of the table of fields. Its other half is in fields.h.
type field struct {
	policy.Field
	at   int  // where its entries begin
	rare bool // only the slower matching looks at it
}

var fields = []field{
	{policy.FieldProtocol, bpf.AtProtocol, false},
	{policy.FieldTCPFlags, bpf.AtTCPFlags, false},
	{policy.FieldPort, bpf.AtPort, false},
	{policy.FieldSourcePort, bpf.AtSourcePort, false},
	{policy.FieldTTL, bpf.AtTTL, true},
	{policy.FieldICMPType, bpf.AtICMPType, true},
	{policy.FieldFragment, bpf.AtFragment, true},
	{policy.FieldLength, bpf.AtLength, true},
	{policy.FieldDNSType, bpf.AtQueryType, false}, // see queries.h
}

// entries returns how many entries the field has: one for each value, and one for its absence.
func (f field) entries() int { return f.Highest() + 2 }

// eachRun calls visit for each run of a field's entries that the same conditions
// accept, with the set of those.
func (f field) eachRun(all []*policy.Conditions, visit func(first, end int, accepting bpf.RuleSet)) {
	var accepting bpf.RuleSet
	flips := map[int][]int{f.entries(): nil} // at each entry, the conditions that begin or cease to accept
	for i, conditions := range all {
		ranges, constrained := conditions.Accepts(f.Field)
		include(&accepting, i, !constrained)
		for _, r := range policy.MergePorts(ranges) {
			flips[int(r.First)] = append(flips[int(r.First)], i)
			flips[int(r.Last)+1] = append(flips[int(r.Last)+1], i)
		}
	}
	first := 0
	for _, end := range slices.Sorted(stdmaps.Keys(flips)) {
		if end > first {
			visit(f.at+first, f.at+end, accepting)
		}
		for _, i := range flips[end] {
			accepting.Words[i/64] ^= 1 << (i % 64)
		}
		first = end
	}
}

func include(set *bpf.RuleSet, rule int, included bool) {
	if included {
		set.Words[rule/64] |= 1 << (rule % 64)
	}
}

// classes is the table over fields that rules.h reads, before it is spread out.
type classes struct {
	runs []classRun
	sets []bpf.RuleSet
}

type classRun struct{ first, end, class int }

// conditionsOf ends with those of the traffic that matches no rule, if a set has room for that.
func conditionsOf(rules []policy.Rule) []*policy.Conditions {
	all := make([]*policy.Conditions, len(rules), len(rules)+1)
	for i := range rules {
		all[i] = &rules[i].Conditions
	}
	return append(all, &unmatched.Conditions)[:min(len(all)+1, bpf.MaxRules)]
}

func classify(rules []policy.Rule) (c classes, _ error) {
	numbers := map[bpf.RuleSet]int{}
	for _, f := range fields {
		f.eachRun(conditionsOf(rules), func(first, end int, accepting bpf.RuleSet) {
			if _, ok := numbers[accepting]; !ok {
				numbers[accepting], c.sets = len(c.sets), append(c.sets, accepting)
			}
			c.runs = append(c.runs, classRun{first, end, numbers[accepting]})
		})
	}
	if len(c.sets) > bpf.MaxClasses {
		return c, policy.Invalidf("the rules' ports and lengths overlap in %d different ways, and at most %d are possible: "+
			"merge ranges, or let fewer rules share them", len(c.sets), bpf.MaxClasses)
	}
	return c, nil
}

// conditions fills what rules.h matches by.
func (c *compiler) conditions() {
	out, rules := c.out, c.Policy.Rules
	classes, _ := classify(rules) // Plan has refused what does not fit
	copy(out.RuleSets[:], classes.sets)
	for _, r := range classes.runs {
		for entry := r.first; entry < r.end; entry++ {
			out.Classes[entry] = uint16(r.class)
		}
	}
	for w := range out.SmallWords {
		for entry := range out.SmallWords[w] {
			out.SmallWords[w][entry] = out.RuleSets[out.Classes[entry]].Words[w]
		}
	}
	for i, conditions := range conditionsOf(rules) {
		include(&out.IfUnlistedSource, i, len(conditions.From) == 0)
		include(&out.IfUnlistedDestination, i, len(conditions.To) == 0)
	}
	for bit := range 64 {
		out.BitNumbers[uint64(bpf.DeBruijn)<<bit>>58] = uint8(bit)
	}
	out.Sources, out.Destinations = c.Tables[SourcesKey].listIndex(), c.Tables[DestinationsKey].listIndex()
	c.feature(bpf.UsesSourceLists, out.Sources.Table != bpf.NoTable)
	c.feature(bpf.UsesConditions, len(rules) > 0 && !takesEverything(&rules[0]))
}

func takesEverything(r *policy.Rule) bool { return r.MatchesEverything() && r.Until.IsZero() }

// isPicky reports whether the common conditions are not enough to say that a packet matches the rule.
func isPicky(r *policy.Rule) bool {
	return len(r.To) > 0 || r.Payload != nil || !r.Until.IsZero() || slices.ContainsFunc(fields, func(f field) bool {
		_, constrained := r.Accepts(f.Field)
		return f.rare && constrained
	})
}

func compilePattern(payload *policy.Payload) (pattern bpf.Pattern) {
	if payload == nil {
		return pattern
	}
	var value, mask [bpf.PatternBytes]byte
	copy(value[:], payload.Value)
	copy(mask[:], payload.Mask)
	for i := range pattern.Value {
		pattern.Value[i], pattern.Mask[i] = binary.LittleEndian.Uint64(value[8*i:]), binary.LittleEndian.Uint64(mask[8*i:])
	}
	pattern.Offset, pattern.Size = uint32(payload.Offset), uint32(len(payload.Value))
	return pattern
}
