package policy

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"
)

// The stated limits of a rate.
const (
	MaxPacketRate = 100_000_000    // a second
	maxByteRate   = 50_000_000_000 // a second: 400Gbit/s
	minPeriod     = time.Millisecond
	maxPeriod     = day
)

var periodSeparator = regexp.MustCompile(`(?i)/|per`)

// ParseRate reads a count or size over a period, a second if none is given:
// 1000, 50kpps, 10/min, 30/10s, 10Mbit/s, 512KiB/s.
func ParseRate(text string) (Rate, error) {
	rate, err := parseRate(withoutSpaces(text))
	if err == nil {
		err = rate.check()
	}
	if err != nil {
		return Rate{}, Invalidf("%s %w", quote(text), err)
	}
	return rate, nil
}

var errNoRate = errors.New("is not a rate: write it like 1000/s, 10/min, 50kpps or 10Mbit/s")

func parseRate(text string) (Rate, error) {
	if len(text) > longestValue {
		return Rate{}, errNoRate
	}
	fields := periodSeparator.Split(text, 2)
	q, err := parseQuantity(fields[0])
	hasPeriod := len(fields) == 2
	if errors.Is(err, errNoQuantity) || hasPeriod && q.perSecond {
		return Rate{}, errNoRate
	}
	if errors.Is(err, errThousands) {
		return Rate{}, err
	}
	period := time.Second
	if hasPeriod {
		var ok bool
		if period, ok = parsePeriod(fields[1]); !ok {
			return Rate{}, errors.New("has no period that is known: write /s, /min, /h, /day or a time such as /10s")
		}
	}
	if err != nil {
		bits, bytes := spellings(fields[0])
		return Rate{}, fmt.Errorf("could mean bits or bytes: write %s/%s or %s/%[2]s", bits, formatPeriod(period), bytes)
	}
	return wholeRate(q, period)
}

func parsePeriod(text string) (time.Duration, bool) {
	if text == "" || !strings.ContainsRune("0123456789.", rune(text[0])) {
		text = "1" + text
	}
	period, ok := sumTerms(strings.ToLower(text))
	return period, ok && period > 0
}

// wholeRate stretches the period until it holds a whole count: 0.5/s is 1/2s.
// The default burst stretches with it, so that may go only so far.
func wholeRate(q quantity, period time.Duration) (Rate, error) {
	const mostStretch = 10
	unit := cmp.Or(q.unit, Packets)
	if count, ok := q.whole(); ok {
		return Rate{Count: count, Unit: unit, Period: period}, nil
	}
	stretch := q.value.Denom()
	if stretch.Cmp(big.NewInt(mostStretch)) > 0 || period > maxPeriod/time.Duration(stretch.Int64()) {
		return Rate{}, fmt.Errorf("is not a whole number of %s: round it, or write it over a longer period, as in 3/min", unit)
	}
	return Rate{Count: q.value.Num().Uint64(), Unit: unit, Period: period * time.Duration(stretch.Int64())}, nil
}

// check returns the end of a sentence that starts with the rate.
func (r Rate) check() error {
	switch {
	case r.Unit != Packets && r.Unit != Bytes:
		return errors.New("counts neither packets nor bytes")
	case r.Count == 0:
		return errors.New("is zero: the lowest rate is 1/day; to drop everything, use a rule with \"action: drop\"")
	case r.Period > maxPeriod:
		return errors.New("has a period of more than a day: write it over a day or less")
	case r.Period < minPeriod:
		return errors.New("has a period of less than 1ms: write it over a longer one")
	case r.Unit == Packets && r.exceeds(MaxPacketRate):
		return errors.New("is too high: write at most 100M/s")
	case r.Unit == Bytes && r.exceeds(maxByteRate):
		return errors.New("is too high: write at most 400Gbit/s")
	}
	return nil
}

func (r Rate) exceeds(perSecond uint64) bool {
	return r.Count > Rate{Count: perSecond, Period: time.Second}.In(r.Period)
}

// String prints the rate exactly, as ParseRate reads it.
func (r Rate) String() string {
	count := Amount{Count: r.Count}.String()
	if r.Unit == Bytes {
		count = shortest(r.Count, rateScales)
	}
	return count + "/" + formatPeriod(r.Period)
}

func formatPeriod(period time.Duration) string {
	switch period {
	case time.Second:
		return "s"
	case time.Minute:
		return "min"
	case time.Hour:
		return "h"
	case day:
		return "day"
	}
	return FormatDuration(period)
}
