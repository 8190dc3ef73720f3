package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

var (
	modes      = []Mode{Enforce, Observe}
	priorities = []Priority{High, Normal, Low}
	algorithms = []Algorithm{TokenBucket, FixedWindow, SlidingWindow, LeakyBucket}
)

// ParseMode reads enforce or observe.
func ParseMode(text string) (Mode, error) { return parseWord(text, modes) }

// ParsePriority reads high, normal or low.
func ParsePriority(text string) (Priority, error) { return parseWord(text, priorities) }

// Algorithms returns every algorithm, the default first.
func Algorithms() []Algorithm { return slices.Clone(algorithms) }

// ParseAlgorithm reads the name of an algorithm.
func ParseAlgorithm(text string) (Algorithm, error) { return parseWord(text, algorithms) }

func parseWord[T ~string](text string, words []T) (T, error) {
	for _, word := range words {
		if fold(text) == fold(string(word)) {
			return word, nil
		}
	}
	return "", Invalidf("%s is unknown: write %s", quote(text), oneOf(words))
}

var wordSeparators = strings.NewReplacer("-", "", "_", "", " ", "")

// fold drops what does not tell two words apart: letter case and separators.
func fold(word string) string { return wordSeparators.Replace(strings.ToLower(word)) }

func parseBool(text string) (bool, error) {
	switch fold(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, Invalidf("%s is neither true nor false: write one of them", quote(text))
}

// ParseSignatures reads auto or off, and reports whether it is off.
func ParseSignatures(text string) (off bool, err error) {
	if on, err := parseBool(text); err == nil {
		return !on, nil
	}
	_, err = parseWord(text, []string{Auto, "off"})
	return false, err
}

// Auto is the value that leaves a setting to the limiter.
const Auto = "auto"

// ParsePortRange reads a port, or two with a hyphen between them.
func ParsePortRange(text string) (PortRange, error) {
	return parseNumbers(text, 16, "a port from 0 to 65535: write them like [53, 5300-5310]")
}

func parseLengths(text string) (PortRange, error) {
	return parseNumbers(text, 16, "a length from 0 to 65535: write them like [60, 1400-1500]")
}

func parseTTLs(text string) (PortRange, error) {
	return parseNumbers(text, 8, "a TTL from 0 to 255: write them like [1, 240-255]")
}

func parseNumbers(text string, bits int, wanted string) (PortRange, error) {
	from, to, isRange := strings.Cut(strings.ReplaceAll(text, "–", "-"), "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(strings.TrimSpace(from), 10, bits)
	last, lastErr := strconv.ParseUint(strings.TrimSpace(to), 10, bits)
	switch {
	case firstErr != nil || lastErr != nil:
		return PortRange{}, Invalidf("%s is not %s", quote(text), wanted)
	case first > last:
		return PortRange{}, Invalidf("%s runs backwards: write %d-%d", quote(text), last, first)
	}
	return PortRange{First: uint16(first), Last: uint16(last)}, nil
}

// String prints the range as ParsePortRange reads it.
func (r PortRange) String() string {
	if r.First == r.Last {
		return strconv.Itoa(int(r.First))
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// HasPort reports whether one of the ranges holds a port.
func HasPort(ranges []PortRange, port uint16) bool {
	return slices.ContainsFunc(ranges, func(r PortRange) bool { return r.First <= port && port <= r.Last })
}
