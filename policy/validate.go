package policy

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// MaxBanTime is the longest that an automatic ban may last.
const MaxBanTime = 365 * day

var (
	namePattern   = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)
	digestPattern = regexp.MustCompile(`^[0-9a-f]{32}$`)
)

// keyError is an error under a key of a policy file. They nest as keys do,
// which is how the parser finds the line.
type keyError struct {
	key string
	err error
}

func (e *keyError) Error() string { return e.err.Error() }
func (e *keyError) Unwrap() error { return e.err }

func under(key string, err error) error {
	if err == nil {
		return nil
	}
	return &keyError{key, err}
}

func keyErrorf(key, format string, args ...any) error {
	return under(key, fmt.Errorf(format, args...))
}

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
		under("capacity", p.checkCapacity()),
		under("rules", p.checkRules()),
	)
	if err == nil {
		err = cmp.Or(p.checkListEntries(), p.checkHidden(sameParts))
	}
	if err != nil {
		return &Invalid{err}
	}
	return nil
}

func (p *Policy) checkCapacity() error {
	for i, l := range p.Capacity {
		if l.Algorithm != TokenBucket {
			return under(strconv.Itoa(i), keyErrorf("algorithm", "capacity is always a token bucket: remove algorithm %s", quote(string(l.Algorithm))))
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
		return keyErrorf("name", "name %s will not do: use up to 63 letters, digits, dots, hyphens and underscores, a letter or digit first", quote(r.Name))
	case p.Rule(r.Name) != r:
		return keyErrorf("name", "two rules are named %q: rename one", r.Name)
	}
	err := cmp.Or(
		checkWord("mode", p.ModeOf(r), modes),
		checkWord("priority", r.Priority, priorities),
		r.checkConditions(),
		r.checkAction(),
		under("limits", checkLimits(r.Limits, rulePers)),
		under("ban", r.checkBan()),
	)
	if err != nil {
		return fmt.Errorf("rule %q: %w", r.Name, err)
	}
	return nil
}

func (r *Rule) checkConditions() error {
	for i, protocol := range r.Protocols {
		name := protocolNames(r.Protocols[i:])[0]
		switch {
		case protocol < 0 || protocol > 255:
			return keyErrorf("protocol", "protocol %d is unknown: write a number from 0 to 255", protocol)
		case slices.Contains(r.Protocols[:i], protocol):
			return keyErrorf("protocol", "protocol %s is named twice: remove one", name)
		case r.SYN && protocol != TCP:
			return keyErrorf("syn", "protocol %s has no syn: remove syn, or write \"protocol: tcp\"", name)
		case len(r.Ports)+len(r.SourcePorts) > 0 && protocol != TCP && protocol != UDP:
			return keyErrorf("protocol", "protocol %s has no ports to match: remove them, or write tcp or udp", name)
		}
	}
	return cmp.Or(
		checkPorts("ports", r.Ports), checkPorts("source_ports", r.SourcePorts),
		checkList("from", r.From), checkList("to", r.To),
	)
}

func (r *Rule) checkAction() error {
	if r.Drop && len(r.Limits) > 0 {
		return keyErrorf("action", "\"action: drop\" leaves nothing to limit: remove the action or the limits")
	}
	return nil
}

func (r *Rule) checkBan() error {
	switch ban := r.Ban; {
	case ban == nil:
		return nil
	case ban.After == 0 || ban.Within == 0 || ban.For == 0:
		return errors.New("ban needs after, within and for: write it like {after: 5000, within: 10s, for: 10m}")
	case ban.After > MaxBanAfter:
		return keyErrorf("after", "after %d is too many: write at most %d", ban.After, MaxBanAfter)
	case ban.Within < time.Millisecond || ban.Within > day:
		return keyErrorf("within", "within %s is out of range: write from 1ms to 1d", FormatDuration(ban.Within))
	case ban.For < time.Millisecond || ban.For > MaxBanTime:
		return keyErrorf("for", "for %s is out of range: write from 1ms to %s", FormatDuration(ban.For), FormatDuration(MaxBanTime))
	case !slices.ContainsFunc(r.Limits, func(l Limit) bool { return l.Per == PerSource }):
		return errors.New("ban counts the drops of per-source limits, and there is none: add one, or remove the ban")
	}
	return nil
}

func checkLimits(limits []Limit, pers []Per) error {
	if len(limits) > MaxLimitsPerRule {
		return keyErrorf(strconv.Itoa(MaxLimitsPerRule), "%d limits are too many: keep at most %d", len(limits), MaxLimitsPerRule)
	}
	isQueue := func(l Limit) bool { return l.Algorithm == LeakyBucket }
	for i, l := range limits {
		err := cmp.Or(checkWord("per", l.Per, pers), l.check())
		if err == nil && isQueue(l) && slices.ContainsFunc(limits[:i], isQueue) {
			err = keyErrorf("algorithm", "a packet can wait in only one leaky-bucket: give the second another algorithm")
		}
		if err != nil {
			return under(strconv.Itoa(i), err)
		}
	}
	return nil
}

func (l *Limit) check() error {
	if l.Rate == (Rate{}) {
		return errors.New("a limit has no rate: give it one, as in \"rate: 1000/s\"")
	}
	if err := l.Rate.check(); err != nil {
		return keyErrorf("rate", "rate %s %w", l.Rate, err)
	}
	return cmp.Or(checkWord("algorithm", l.Algorithm, algorithms), l.checkOptions(), l.checkSizes(), l.checkTable())
}

// checkOptions refuses what the limit's algorithm would ignore.
func (l *Limit) checkOptions() error {
	for _, option := range []struct {
		key   string
		given bool
		of    Algorithm
	}{
		{"burst", l.Burst != 0, TokenBucket},
		{"fleet", l.Fleet, TokenBucket},
		{"slices", l.Slices != 0, SlidingWindow},
		{"queue", l.Queue != nil, LeakyBucket},
	} {
		if option.given && l.Algorithm != option.of {
			return keyErrorf(option.key, "%s belongs to %s, not %s: remove it, or change the algorithm", option.key, option.of, l.Algorithm)
		}
	}
	return nil
}

func (l *Limit) checkSizes() error {
	const fewestSlices, mostSlices, longestWait = 2, 60, 10 * time.Second
	isWindow := l.Algorithm == FixedWindow || l.Algorithm == SlidingWindow
	cuts := l.EffectiveSlices()
	switch {
	case l.Burst > MaxBurst:
		return keyErrorf("burst", "burst %s is too large: write at most %d (2^40)", l.amount(l.Burst), MaxBurst)
	case isWindow && l.Rate.Count > MaxBurst:
		return keyErrorf("rate", "rate %s puts more than 2^40 in a window: write it over a shorter period", l.Rate)
	case cuts < fewestSlices || cuts > mostSlices:
		return keyErrorf("slices", "slices %d is out of range: write from %d to %d", cuts, fewestSlices, mostSlices)
	case l.Algorithm == SlidingWindow && l.Rate.Period < time.Duration(cuts)*time.Millisecond:
		return keyErrorf("slices", "%d slices of %s are each under 1ms: use fewer, or a longer period", cuts, FormatDuration(l.Rate.Period))
	case l.Queue != nil && *l.Queue > l.Rate.In(longestWait):
		return keyErrorf("queue", "queue %s holds more than ten seconds at %s: write at most %s", l.amount(*l.Queue), l.Rate, l.amount(l.Rate.In(longestWait)))
	}
	return nil
}

func (l *Limit) checkTable() error {
	if l.Sources < 0 || l.Sources > MaxSources {
		return keyErrorf("sources", "sources %d is out of range: write from 1 to 16M", l.Sources)
	}
	return cmp.Or(l.checkPrefix("ipv4_prefix", l.IPv4Prefix, 32), l.checkPrefix("ipv6_prefix", l.IPv6Prefix, 128))
}

func (l *Limit) checkPrefix(key string, bits, most int) error {
	switch {
	case bits < 0 || bits > most:
		return keyErrorf(key, "%s %d is out of range: write from 1 to %d", key, bits, most)
	case bits != 0 && l.Per != PerSource && l.Per != PerSubnet:
		return keyErrorf(key, "%s means nothing to a limit with one bucket: remove it, or limit per source or subnet", key)
	}
	return nil
}

func (l *Limit) amount(count uint64) Amount { return Amount{Count: count, Unit: l.Rate.Unit} }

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

func checkList(key string, list List) error {
	for _, part := range list {
		a := part.Addresses
		switch {
		case a == nil || a.Count < 1 || !digestPattern.MatchString(a.Digest):
			return keyErrorf(key, "%s has a part with no entries: apply the policy again", key)
		case a.Count > MaxListEntries:
			return under(key, errTooManyEntries)
		case part.File != "" && !filepath.IsAbs(part.File):
			return keyErrorf(key, "%s names the file %s by a relative path: apply the policy again", key, quote(part.File))
		}
	}
	return nil
}

var errTooManyEntries = errors.New("lists may hold 4 million entries in all, and these have more: merge addresses into prefixes, or drop a list")

func (p *Policy) checkListEntries() error {
	if slices.Concat(p.Lists()...).Count() > MaxListEntries {
		return errTooManyEntries
	}
	return nil
}
