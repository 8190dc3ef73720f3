package policy

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"
)

const (
	day = 24 * time.Hour

	// longestTime keeps every deadline, in Unix nanoseconds, within 63 bits.
	longestTime = 36500 * day
)

var timeUnits = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond,
	"ms": time.Millisecond, "msec": time.Millisecond, "millisecond": time.Millisecond,
	"s": time.Second, "sec": time.Second, "second": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hour": time.Hour,
	"d": day, "day": day,
	"w": 7 * day, "week": 7 * day,
}

var (
	durationTerm = regexp.MustCompile(`^(` + numberPattern + `)([a-z]+)`)
	monthTerm    = regexp.MustCompile(`^(` + numberPattern + `)M(\d+[dDwW].*)?$`)
)

// ParseDuration reads a positive time such as 10s, 5min, 1h30m or 7d. A bare number is seconds.
// It refuses 1M, which other programs take for a month.
func ParseDuration(text string) (time.Duration, error) {
	if term := monthTerm.FindStringSubmatch(withoutSpaces(text)); term != nil {
		return 0, Invalidf("%s could be minutes or months: write %sm for minutes, or a number of days such as 30d", quote(text), term[1])
	}
	return parseStoredDuration(text)
}

// parseStoredDuration takes M for minutes, as policy files always have.
func parseStoredDuration(text string) (time.Duration, error) {
	terms := strings.ToLower(withoutSpaces(text))
	if strings.Trim(terms, "0123456789.") == "" {
		terms += "s"
	}
	d, ok := sumTerms(terms)
	if !ok || d <= 0 {
		return 0, Invalidf("%s is not a length of time: write it like 30s, 10m, 2h or 7d", quote(text))
	}
	if d > longestTime {
		return 0, Invalidf("%s is too long: write at most %s", quote(text), FormatDuration(longestTime))
	}
	return d, nil
}

func sumTerms(terms string) (time.Duration, bool) {
	if len(terms) > longestValue {
		return 0, false
	}
	sum := new(big.Rat)
	for terms != "" {
		term := durationTerm.FindStringSubmatch(terms)
		if term == nil {
			return 0, false
		}
		unit, ok := timeUnits[term[2]]
		if !ok && len(term[2]) > len("ss") {
			unit, ok = timeUnits[strings.TrimSuffix(term[2], "s")]
		}
		if !ok {
			return 0, false
		}
		sum.Add(sum, scaled(term[1], int64(unit)))
		terms = terms[len(term[0]):]
	}
	return time.Duration(sum.Num().Int64()), sum.IsInt() && sum.Num().IsInt64()
}

// FormatDuration prints a time exactly: in the largest unit that divides it or, if that takes many digits, as in 3h59m10.5s.
func FormatDuration(d time.Duration) string {
	const most = 999
	for _, name := range []string{"d", "h", "m", "s", "ms", "us"} {
		if unit := timeUnits[name]; d%unit == 0 && d != 0 && (d/unit <= most || unit == day) {
			return fmt.Sprintf("%d%s", d/unit, name)
		}
	}
	switch {
	case d < time.Millisecond:
		return fmt.Sprintf("%dns", d)
	case d > day:
		return FormatDuration(d-d%day) + FormatDuration(d%day)
	case d%time.Minute == 0:
		return strings.TrimSuffix(d.String(), "0s")
	}
	return d.String()
}
