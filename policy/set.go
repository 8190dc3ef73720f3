package policy

import (
	"cmp"
	"fmt"
	"slices"
)

// Edit is what the limit flags say. A field left zero changes nothing.
type Edit struct {
	Rule      string // DefaultRule if empty
	Per       Per    // PerSource if empty
	Rate      Rate
	Burst     *Amount
	Algorithm Algorithm
	Slices    int
	Queue     *Amount
	Sources   int
	Remove    bool // removes the limit that Per and the unit pick

	Capacity      []Rate
	AutoCapacity  bool // turns it on or, with Remove, off
	SignaturesOff *bool
	Mode          Mode // of Rule if one is named, else of the policy
}

// NamesLimit reports whether the edit says anything of a rule's limit.
func (e *Edit) NamesLimit() bool {
	return e.Rate != Rate{} || e.Burst != nil || e.Algorithm != "" || e.Slices != 0 || e.Queue != nil ||
		e.Sources != 0 || e.Remove && !e.AutoCapacity
}

// IsZero reports whether the edit would change nothing in any policy.
func (e *Edit) IsZero() bool {
	return !e.NamesLimit() && len(e.Capacity) == 0 && !e.AutoCapacity && e.SignaturesOff == nil && e.Mode == ""
}

// Set changes only what the edit names. The default rule, and any limit, is
// added if it is not there. On an error the policy may be half changed.
func (p *Policy) Set(e Edit) error {
	if e.SignaturesOff != nil {
		p.SignaturesOff = *e.SignaturesOff
	}
	if e.AutoCapacity || e.Remove && e.Per == PerHost && p.AutoCapacity && len(p.Capacity) == 0 {
		p.AutoCapacity, e.Remove = !e.Remove, false
		if !p.AutoCapacity && (e.NamesLimit() || len(e.Capacity) > 0) {
			return Invalidf("--remove here ends the automatic capacity: give the other flags in a command of their own")
		}
	}
	for _, rate := range e.Capacity {
		if err := setLimit(&p.Capacity, Edit{Per: PerHost, Rate: rate}); err != nil {
			return Invalidf("capacity %w", err)
		}
	}
	if e.Rule == "" {
		p.Mode = cmp.Or(e.Mode, p.Mode)
	}
	if e.Per == PerHost && e.NamesLimit() {
		if err := setLimit(&p.Capacity, e); err != nil {
			return Invalidf("capacity %w", err)
		}
		e = Edit{Rule: e.Rule, Mode: e.Mode}
	}
	if e.Rule == "" && !e.NamesLimit() {
		return nil
	}
	return p.setRule(e)
}

func (p *Policy) setRule(e Edit) error {
	rule, err := p.ruleToSet(cmp.Or(e.Rule, DefaultRule))
	if err != nil {
		return err
	}
	if e.Rule != "" {
		rule.Mode = cmp.Or(e.Mode, rule.Mode)
	}
	if !e.NamesLimit() {
		return nil
	}
	e.Per = cmp.Or(e.Per, PerSource)
	if err := setLimit(&rule.Limits, e); err != nil {
		return Invalidf("rule %q %w", rule.Name, err)
	}
	return nil
}

func (p *Policy) ruleToSet(name string) (*Rule, error) {
	if rule := p.Rule(name); rule != nil {
		return rule, nil
	}
	if name != DefaultRule {
		names := []string{DefaultRule}
		for _, r := range p.Rules {
			names = append(names, r.Name)
		}
		return nil, Invalidf("no rule is named %s: the nearest is %q; a new rule comes from a policy file",
			quote(name), nearest(name, names))
	}
	if i := slices.IndexFunc(p.Rules, func(r Rule) bool { return r.MatchesEverything() && r.Until.IsZero() }); i >= 0 {
		return nil, Invalidf("no rule is named %q, and %q already matches everything: run \"xdplimit set %s\" with these flags",
			name, p.Rules[i].Name, p.Rules[i].Name)
	}
	p.Rules = append(p.Rules, Rule{Name: DefaultRule, Priority: Normal})
	return &p.Rules[len(p.Rules)-1], nil
}

// setLimit returns the end of a sentence that starts with the limits' owner.
func setLimit(limits *[]Limit, e Edit) error {
	unit := e.unit()
	if unit == "" && (e.Burst != nil || e.Queue != nil) && pick(*limits, e.Per, Packets) != nil {
		unit = Packets // a bare number is bytes only where no limit counts packets
	}
	picked := pick(*limits, e.Per, unit)
	switch {
	case len(picked) > 1:
		return tieError((*limits)[picked[0]], (*limits)[picked[1]], unit)
	case len(picked) == 1 && e.Remove:
		*limits = slices.Delete(*limits, picked[0], picked[0]+1)
		return nil
	case len(picked) == 1:
		return (*limits)[picked[0]].set(e)
	case e.Remove:
		return fmt.Errorf("has no %s to remove: see \"xdplimit policy\"", describeKind(e.Per, unit))
	case e.Rate == Rate{}:
		return fmt.Errorf("has no %s: give --rate to add one", describeKind(e.Per, unit))
	}
	*limits = append(*limits, Limit{Per: e.Per, Algorithm: TokenBucket})
	return (*limits)[len(*limits)-1].set(e)
}

// pick returns the indexes of the limits of a kind. The empty unit is either.
func pick(limits []Limit, per Per, unit Unit) (picked []int) {
	for i, l := range limits {
		if l.Per == per && (unit == "" || l.Rate.Unit == unit) {
			picked = append(picked, i)
		}
	}
	return picked
}

func describeKind(per Per, unit Unit) string {
	kind := "per-" + string(per) + " limit"
	if per == PerHost {
		kind = "limit"
	}
	if unit != "" {
		kind += " in " + string(unit)
	}
	return kind
}

func tieError(a, b Limit, unit Unit) error {
	remedy := "edit the output of \"xdplimit policy\" and apply it"
	if a.Rate.Unit != b.Rate.Unit {
		remedy = "give --rate too, whose unit picks one"
	}
	return fmt.Errorf("has more than one %s (%s and %s): %s", describeKind(a.Per, unit), a.Rate, b.Rate, remedy)
}

// unit returns the unit that the edit names, if any.
func (e *Edit) unit() Unit {
	unit := e.Rate.Unit
	for _, amount := range []*Amount{e.Burst, e.Queue} {
		if amount != nil {
			unit = cmp.Or(unit, amount.Unit)
		}
	}
	return unit
}

func (l *Limit) set(e Edit) error {
	if e.Algorithm != "" && e.Algorithm != l.Algorithm {
		l.Algorithm, l.Burst, l.Slices, l.Queue = e.Algorithm, 0, 0, nil // each belongs to one algorithm
	}
	l.Rate = cmp.Or(e.Rate, l.Rate)
	l.Slices = cmp.Or(e.Slices, l.Slices)
	l.Sources = cmp.Or(e.Sources, l.Sources)
	if err := l.setAmounts(e.Burst, e.Queue); err != nil {
		return fmt.Errorf("cannot take that: %w", err)
	}
	return nil
}

// setAmounts sets those of burst and queue that are given, in the rate's unit.
func (l *Limit) setAmounts(burst, queue *Amount) error {
	if burst != nil {
		if burst.Count == 0 {
			return keyErrorf("burst", "burst 0 would admit nothing: write at least 1, or leave it out")
		}
		l.Burst = burst.Count
	}
	if queue != nil {
		l.Queue = new(queue.Count)
	}
	return cmp.Or(l.checkUnit("burst", burst), l.checkUnit("queue", queue))
}

func (l *Limit) checkUnit(key string, amount *Amount) error {
	if amount == nil || amount.Unit == "" || l.Rate.Unit == "" || amount.Unit == l.Rate.Unit {
		return nil
	}
	return keyErrorf(key, "%s %s is in %s, but rate %s is in %s: write both in %[5]s",
		key, amount, amount.Unit, l.Rate, l.Rate.Unit)
}

// SetAnew makes the policy say what the edit does, as attach does with its
// limit flags. Lists, admin ports and a capacity that is not named are kept.
// It refuses to discard a rule that flags could not have made.
func (p *Policy) SetAnew(e Edit) error {
	if e.NamesLimit() {
		if e.Rate == (Rate{}) {
			return Invalidf("the limit has no rate: add --rate, as in --rate 1000/s")
		}
		if i := slices.IndexFunc(p.Rules, func(r Rule) bool { return !r.fitsFlags() }); i >= 0 {
			return Invalidf("these flags would discard the live rule %q: attach with no flags to keep the policy, and change it with \"xdplimit set\" or \"xdplimit apply\"",
				p.Rules[i].Name)
		}
		p.Rules, p.Mode = nil, Enforce
	}
	return p.Set(e)
}

func (r *Rule) fitsFlags() bool {
	plain := r.Name == DefaultRule && r.MatchesEverything() && r.Mode == "" && r.Priority == Normal && !r.Drop && !r.Truncate &&
		r.Connections == 0 && r.Ban == nil && r.Until.IsZero()
	return plain && len(r.Limits) <= 1 && !slices.ContainsFunc(r.Limits, func(l Limit) bool {
		return l.Per != PerSource || l.Fleet || l.IPv4Prefix != 0 || l.IPv6Prefix != 0
	})
}
