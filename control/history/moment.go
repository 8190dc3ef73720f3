package history

import (
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/policy"
)

// ParseMoment reads a time in the past as people write it. One with no zone is in that of now,
// and a time of day is the last such.
func ParseMoment(text string, now time.Time) (time.Time, error) {
	moment, ok := parseMoment(strings.Join(strings.Fields(strings.ToUpper(text)), " "), now)
	switch {
	case !ok:
		return moment, policy.Invalidf(`%q is not a time: write it like 03:12, "2h ago", "2030-01-02 03:12" or 2030-01-02T03:12:00Z`, text)
	case moment.After(now):
		return moment, policy.Invalidf("%q is in the future: it is %s now", text, now.Format(time.DateTime+" MST"))
	}
	return moment, nil
}

var unitWords = strings.NewReplacer(" ", "", "seconds", "s", "second", "s", "secs", "s", "sec", "s",
	"minutes", "m", "minute", "m", "mins", "m", "min", "m", "hours", "h", "hour", "h", "days", "d", "day", "d")

func parseMoment(text string, now time.Time) (time.Time, bool) {
	if span, ok := strings.CutSuffix(text, "AGO"); ok {
		length, err := policy.ParseDuration(unitWords.Replace(strings.ToLower(span)))
		return now.Add(-length), err == nil
	}
	if text == "NOW" {
		return now, true
	}
	zone := now.Location()
	if rest, ok := strings.CutSuffix(text, " UTC"); ok {
		text, zone = rest, time.UTC
	}
	for _, clock := range []string{"15:04:05", "15:04", "15:04:05Z07:00", "15:04Z07:00", "15:04:05 Z07:00", "15:04:05Z0700", "15:04:05 Z0700"} {
		for _, date := range []string{"2006-01-02T", "2006-01-02 "} {
			if t, err := time.ParseInLocation(date+clock, text, zone); err == nil {
				return t, true
			}
		}
		for _, day := range []time.Time{now.In(zone).AddDate(0, 0, 1), now.In(zone), now.In(zone).AddDate(0, 0, -1), now.In(zone).AddDate(0, 0, -2)} {
			if t, err := time.ParseInLocation("2006-01-02 "+clock, day.Format("2006-01-02 ")+text, zone); err == nil && !t.After(now) {
				return t, true
			}
		}
	}
	t, err := time.ParseInLocation(time.DateOnly, text, zone)
	return t, err == nil
}
