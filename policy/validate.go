package policy

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// maxBanTime is the longest that an automatic ban may last.
const maxBanTime = 365 * day

var (
	namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)
)

// Validate checks a policy from any origin, stored JSON included. It fetches
// no list, so it costs the same however long they are.
func (p *Policy) Validate() error {
	if p == nil {
		return Invalidf("there is no policy")
	}
	err := cmp.Or(
		checkWord("mode", p.Mode, modes),
		checkPorts("admin_ports", p.AdminPorts),
		checkList("allow", p.Allow),
		checkList("deny", p.Deny),
		checkUse("allow", p.Allow, false),
		checkUse("deny", p.Deny, true),
		under("capacity", p.checkCapacity()),
		under("rules", p.checkRules()),
	)
	if err == nil {
		err = cmp.Or(p.checkListEntries(), p.checkNameCount(), p.checkHidden(sameParts))
	}
	if err != nil {
		return &Invalid{err}
	}
	return nil
}

func (p *Policy) checkCapacity() error {
	for i, l := range p.Capacity {
		if l.Algorithm != TokenBucket {
			return under(strconv.Itoa(i), keyErrorf("algorithm",
				"capacity is always a token bucket: remove algorithm %s", quote(string(l.Algorithm))))
		}
	}
	if err := checkLimits(p.Capacity, []Per{PerHost}); err != nil {
		return fmt.Errorf("capacity: %w", err)
	}
	return nil
}

func (p *Policy) checkRules() error {
	if len(p.Rules) > MaxRules {
		return keyErrorf(strconv.Itoa(MaxRules), "%d rules are too many: keep at most %d", len(p.Rules), MaxRules)
	}
	for i := range p.Rules {
		if err := p.checkRule(&p.Rules[i]); err != nil {
			return under(strconv.Itoa(i), err)
		}
	}
	return nil
}

func (p *Policy) checkRule(r *Rule) error {
	switch {
	case r.Name == "":
		return errors.New("a rule has no name: give it one, as in \"name: web\"")
	case !namePattern.MatchString(r.Name):
		return keyErrorf("name",
			"name %s will not do: use up to 63 letters, digits, dots, hyphens and underscores, a letter or digit first", quote(r.Name))
	case p.Rule(r.Name) != r:
		return keyErrorf("name", "two rules are named %q: rename one", r.Name)
	}
	err := cmp.Or(
		checkWord("mode", p.ModeOf(r), modes),
		checkWord("priority", r.Priority, priorities),
		r.Validate(),
		r.checkUntil(),
		r.checkAction(),
		r.checkConnections(),
		r.checkDNS(),
		under("limits", checkLimits(r.Limits, rulePers)),
		under("ban", r.checkBan()),
	)
	if err != nil {
		return fmt.Errorf("rule %q: %w", r.Name, err)
	}
	return nil
}

func (r *Rule) checkAction() error {
	if r.Drop && len(r.Limits) > 0 {
		return keyErrorf("action", "\"action: drop\" leaves nothing to limit: remove the action or the limits")
	}
	return nil
}

func (r *Rule) checkConnections() error {
	const key = "connections"
	protocols := r.MatchedProtocols()
	switch {
	case r.Connections == 0:
		return nil
	case r.Connections < 0 || r.Connections > maxConnections:
		return keyErrorf(key, "connections %d is out of range: write from 1 to %d", r.Connections, maxConnections)
	case r.Drop:
		return keyErrorf(key, "\"action: drop\" leaves no connections to limit: remove one of the two")
	case protocols != nil && !slices.Contains(protocols, TCP):
		return keyErrorf(key, "connections counts TCP, which this rule does not match: remove it, or add tcp to protocol")
	case len(r.Length) > 0 || len(r.TCPFlags) > 0 || r.Payload != nil || r.Fragment != nil && *r.Fragment:
		return keyErrorf(key, "length, tcp_flags, payload and fragment match only some of a connection's packets: move connections to a rule without them")
	}
	return nil
}

func (r *Rule) checkBan() error {
	switch ban := r.Ban; {
	case ban == nil:
		return nil
	case ban.After == 0 || ban.Within == 0 || ban.For == 0:
		return errors.New("ban needs after, within and for: write it like {after: 5000, within: 10s, for: 10m}")
	case ban.After > maxBanAfter:
		return keyErrorf("after", "after %d is too many: write at most %d", ban.After, maxBanAfter)
	case ban.Within < time.Millisecond || ban.Within > day:
		return keyErrorf("within", "within %s is out of range: write from 1ms to 1d", FormatDuration(ban.Within))
	case ban.For < time.Millisecond || ban.For > maxBanTime:
		return keyErrorf("for", "for %s is out of range: write from 1ms to %s",
			FormatDuration(ban.For), FormatDuration(maxBanTime))
	case !slices.ContainsFunc(r.Limits, func(l Limit) bool { return l.Per == PerSource }):
		return errors.New("ban counts the drops of per-source limits, and there is none: add one, or remove the ban")
	}
	return nil
}

func checkWord[T ~string](key string, word T, words []T) error {
	if !slices.Contains(words, word) {
		return keyErrorf(key, "%s %s will not do here: write %s", key, quote(string(word)), oneOf(words))
	}
	return nil
}

func checkPorts(key string, ranges []PortRange) error {
	for _, r := range ranges {
		if r.First > r.Last {
			return keyErrorf(key, "%s %s runs backwards: write %d-%d", key, r, r.Last, r.First)
		}
	}
	return nil
}
