package policy

import (
	"cmp"
	"fmt"
	"slices"
)

// Settings is what the limit flags say. A field left zero changes nothing.
type Settings struct {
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

// NamesLimit reports whether the settings say anything of a rule's limit.
func (s *Settings) NamesLimit() bool {
	return s.Rate != Rate{} || s.Burst != nil || s.Algorithm != "" || s.Slices != 0 || s.Queue != nil ||
		s.Sources != 0 || s.Remove && !s.AutoCapacity
}

// IsZero reports whether the settings would change nothing in any policy.
func (s *Settings) IsZero() bool {
	return !s.NamesLimit() && len(s.Capacity) == 0 && !s.AutoCapacity && s.SignaturesOff == nil && s.Mode == ""
}

// Set changes only what the settings name. The default rule, and any limit, is
// added if it is not there. On an error the policy may be half changed.
func (p *Policy) Set(s Settings) error {
	if s.SignaturesOff != nil {
		p.SignaturesOff = *s.SignaturesOff
	}
	if s.AutoCapacity || s.Remove && s.Per == PerHost && p.AutoCapacity && len(p.Capacity) == 0 {
		p.AutoCapacity, s.Remove = !s.Remove, false
		if !p.AutoCapacity && (s.NamesLimit() || len(s.Capacity) > 0) {
			return Invalidf("--remove here ends the automatic capacity: give the other flags in a command of their own")
		}
	}
	for _, rate := range s.Capacity {
		if err := setLimit(&p.Capacity, Settings{Per: PerHost, Rate: rate}); err != nil {
			return Invalidf("capacity %w", err)
		}
	}
	if s.Rule == "" {
		p.Mode = cmp.Or(s.Mode, p.Mode)
	}
	if s.Per == PerHost && s.NamesLimit() {
		if err := setLimit(&p.Capacity, s); err != nil {
			return Invalidf("capacity %w", err)
		}
		s = Settings{Rule: s.Rule, Mode: s.Mode}
	}
	if s.Rule == "" && !s.NamesLimit() {
		return nil
	}
	return p.setRule(s)
}

func (p *Policy) setRule(s Settings) error {
	rule, err := p.ruleToSet(cmp.Or(s.Rule, DefaultRule))
	if err != nil {
		return err
	}
	if s.Rule != "" {
		rule.Mode = cmp.Or(s.Mode, rule.Mode)
	}
	if !s.NamesLimit() {
		return nil
	}
	s.Per = cmp.Or(s.Per, PerSource)
	if err := setLimit(&rule.Limits, s); err != nil {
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
func setLimit(limits *[]Limit, s Settings) error {
	unit := s.unit()
	if unit == "" && (s.Burst != nil || s.Queue != nil) && pick(*limits, s.Per, Packets) != nil {
		unit = Packets // a bare number is bytes only where no limit counts packets
	}
	picked := pick(*limits, s.Per, unit)
	switch {
	case len(picked) > 1:
		return tieError((*limits)[picked[0]], (*limits)[picked[1]], unit)
	case len(picked) == 1 && s.Remove:
		*limits = slices.Delete(*limits, picked[0], picked[0]+1)
		return nil
	case len(picked) == 1:
		return (*limits)[picked[0]].set(s)
	case s.Remove:
		return fmt.Errorf("has no %s to remove: see \"xdplimit policy\"", describeKind(s.Per, unit))
	case s.Rate == Rate{}:
		return fmt.Errorf("has no %s: give --rate to add one", describeKind(s.Per, unit))
	}
	*limits = append(*limits, Limit{Per: s.Per, Algorithm: TokenBucket})
	return (*limits)[len(*limits)-1].set(s)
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

// unit returns the unit that the settings name, if any.
func (s *Settings) unit() Unit {
	unit := s.Rate.Unit
	for _, amount := range []*Amount{s.Burst, s.Queue} {
		if amount != nil {
			unit = cmp.Or(unit, amount.Unit)
		}
	}
	return unit
}

func (l *Limit) set(s Settings) error {
	if s.Algorithm != "" && s.Algorithm != l.Algorithm {
		l.Algorithm, l.Burst, l.Slices, l.Queue = s.Algorithm, 0, 0, nil // each belongs to one algorithm
	}
	l.Rate = cmp.Or(s.Rate, l.Rate)
	l.Slices = cmp.Or(s.Slices, l.Slices)
	l.Sources = cmp.Or(s.Sources, l.Sources)
	if err := l.setAmounts(s.Burst, s.Queue); err != nil {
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

// SetAnew makes the policy say what the settings do, as attach does with its
// limit flags. Lists, admin ports and a capacity that is not named are kept.
// It refuses to discard a rule that flags could not have made.
func (p *Policy) SetAnew(s Settings) error {
	if s.NamesLimit() {
		if s.Rate == (Rate{}) {
			return Invalidf("the limit has no rate: add --rate, as in --rate 1000/s")
		}
		if i := slices.IndexFunc(p.Rules, func(r Rule) bool { return !r.fitsFlags() }); i >= 0 {
			return Invalidf("these flags would discard the live rule %q: attach with no flags to keep the policy, and change it with \"xdplimit set\" or \"xdplimit apply\"",
				p.Rules[i].Name)
		}
		p.Rules, p.Mode = nil, Enforce
	}
	return p.Set(s)
}

func (r *Rule) fitsFlags() bool {
	plain := r.Name == DefaultRule && r.MatchesEverything() && r.Mode == "" && r.Priority == Normal && !r.Drop && r.Ban == nil && r.Until.IsZero()
	return plain && len(r.Limits) <= 1 && !slices.ContainsFunc(r.Limits, func(l Limit) bool {
		return l.Per != PerSource || l.Fleet || l.IPv4Prefix != 0 || l.IPv6Prefix != 0
	})
}
