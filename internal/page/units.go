package page

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

type number interface {
	~int | ~int64 | ~uint32 | ~uint64 | ~float64
}

// Count prints a count to three digits: 950, 12.3k, 4.56M.
func Count[N number](n N) string {
	if n < 9999 && n >= 100 {
		return fmt.Sprintf("%.0f", float64(n))
	}
	return scale(float64(n), 1000, "", "k", "M", "G", "T", "P")
}

// Bytes prints a size to three digits: 540 B, 12.3 MiB.
func Bytes[N number](n N) string {
	return scale(float64(n), 1024, " B", " KiB", " MiB", " GiB", " TiB", " PiB")
}

// bitRate prints bytes a second as bits: 12.3 Mbit/s.
func bitRate(bytesPerSecond float64) string {
	return scale(8*bytesPerSecond, 1000, " bit/s", " kbit/s", " Mbit/s", " Gbit/s", " Tbit/s")
}

func scale(value, step float64, suffixes ...string) string {
	for value >= step-0.5 && len(suffixes) > 1 {
		value, suffixes = value/step, suffixes[1:]
	}
	if value >= 100 {
		return fmt.Sprintf("%.0f%s", value, suffixes[0])
	}
	digits := 2
	if value >= 10 {
		digits = 1
	}
	text := strconv.FormatFloat(value, 'f', digits, 64)
	return strings.TrimSuffix(strings.TrimRight(text, "0"), ".") + suffixes[0]
}

// Span prints a length of time in its two largest units: 45s, 9m58s, 3d4h.
func Span(d time.Duration) string {
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	pair := func(big int64, bigUnit string, small int64, smallUnit string) string {
		if small == 0 {
			return fmt.Sprintf("%d%s", big, bigUnit)
		}
		return fmt.Sprintf("%d%s%d%s", big, bigUnit, small, smallUnit)
	}
	switch s := int64(max(d, 0).Round(time.Second) / time.Second); {
	case s >= day:
		return pair(s/day, "d", s%day/hour, "h")
	case s >= hour:
		return pair(s/hour, "h", s%hour/minute, "m")
	case s >= minute:
		return pair(s/minute, "m", s%minute, "s")
	default:
		return fmt.Sprintf("%ds", s)
	}
}

// Plural prints a count with its noun: 1 rule, 12.3k rules.
func Plural[N number](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	if stem, ok := strings.CutSuffix(noun, "y"); ok {
		noun = stem + "ie"
	}
	return Count(n) + " " + noun + "s"
}

// delay prints a time that may be far below a second: 250µs, 1.5s, 9m58s.
func delay(d time.Duration) string {
	if d >= time.Minute || d == 0 {
		return Span(d)
	}
	return scale(float64(d), 1000, "ns", "µs", "ms", "s")
}
