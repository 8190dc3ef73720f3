package policy

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"time"
)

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
	return cmp.Or(checkWord("algorithm", l.Algorithm, algorithms), l.checkOptions(), l.checkSizes(), l.checkDomain(), l.checkTable())
}

// checkOptions refuses what the limit's algorithm would ignore.
func (l *Limit) checkOptions() error {
	for _, option := range []struct {
		key   string
		given bool
		of    Algorithm
	}{
		{"burst", l.Burst != 0, TokenBucket},
		{"slices", l.Slices != 0, SlidingWindow},
		{"queue", l.Queue != nil, LeakyBucket},
	} {
		if option.given && l.Algorithm != option.of {
			return keyErrorf(option.key, "%s belongs to %s, not %s: remove it, or change the algorithm",
				option.key, option.of, l.Algorithm)
		}
	}
	return nil
}

func (l *Limit) checkSizes() error {
	const fewestSlices, mostSlices, longestWait = 2, 60, 10 * time.Second
	isWindow := l.Algorithm == FixedWindow || l.Algorithm == SlidingWindow
	cuts := l.EffectiveSlices()
	switch {
	case l.Burst > maxBurst:
		return keyErrorf("burst", "burst %s is too large: write at most %d (2^40)", l.amount(l.Burst), maxBurst)
	case isWindow && l.Rate.Count > maxBurst:
		return keyErrorf("rate", "rate %s puts more than 2^40 in a window: write it over a shorter period", l.Rate)
	case cuts < fewestSlices || cuts > mostSlices:
		return keyErrorf("slices", "slices %d is out of range: write from %d to %d", cuts, fewestSlices, mostSlices)
	case l.Algorithm == SlidingWindow && l.Rate.Period < time.Duration(cuts)*time.Millisecond:
		return keyErrorf("slices", "%d slices of %s are each under 1ms: use fewer, or a longer period",
			cuts, FormatDuration(l.Rate.Period))
	case l.Queue != nil && *l.Queue > l.Rate.In(longestWait):
		return keyErrorf("queue", "queue %s holds more than ten seconds at %s: write at most %s",
			l.amount(*l.Queue), l.Rate, l.amount(l.Rate.In(longestWait)))
	}
	return nil
}

func (l *Limit) checkTable() error {
	if l.Sources < 0 || l.Sources > maxSources {
		return keyErrorf("sources", "sources %d is out of range: write from 1 to 16M", l.Sources)
	}
	return cmp.Or(l.checkPrefix("ipv4_prefix", l.IPv4Prefix, 32), l.checkPrefix("ipv6_prefix", l.IPv6Prefix, 128))
}

func (l *Limit) checkPrefix(key string, bits, most int) error {
	switch {
	case bits < 0 || bits > most:
		return keyErrorf(key, "%s %d is out of range: write from 1 to %d", key, bits, most)
	case bits != 0 && !l.Per.Scope().HasTable():
		return keyErrorf(key, "%s means nothing to a limit with one bucket: remove it, or limit per source, subnet or destination", key)
	}
	return nil
}

func (l *Limit) amount(count uint64) Amount { return Amount{Count: count, Unit: l.Rate.Unit} }
