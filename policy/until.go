package policy

import (
	"slices"
	"strings"
	"time"
)

// HasEnded reports whether the rule has an end, and has reached it.
func (r *Rule) HasEnded(now time.Time) bool { return !r.Until.IsZero() && !now.Before(r.Until) }

// Prune removes the rules that have ended.
func (p *Policy) Prune(now time.Time) {
	p.Rules = slices.DeleteFunc(p.Rules, func(r Rule) bool { return r.HasEnded(now) })
}

// parseUntil returns UTC, so that a policy has the same hash in every time zone.
func parseUntil(text string) (time.Time, error) {
	plain := withoutSpaces(strings.ToUpper(strings.Replace(text, " ", "T", 1)))
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04Z07:00"} {
		if until, err := time.Parse(layout, plain); err == nil && !until.IsZero() {
			return until.UTC(), nil
		}
	}
	return time.Time{}, Invalidf("%s is not a time with its zone: write it like 2030-01-31T18:00:00Z", quote(text))
}

func formatUntil(until time.Time) string { return until.UTC().Format(time.RFC3339Nano) }

// checkUntil keeps the end, in Unix nanoseconds, within 63 bits.
func (r *Rule) checkUntil() error {
	const firstYear, lastYear = 1971, 2200
	if year := r.Until.Year(); !r.Until.IsZero() && (year < firstYear || year > lastYear) {
		return keyErrorf("until", "until %s is out of range: write a year from %d to %d, or remove the key",
			formatUntil(r.Until), firstYear, lastYear)
	}
	return nil
}
