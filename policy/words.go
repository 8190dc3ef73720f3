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
	rulePers   = []Per{PerSource, PerSubnet, PerRule}
	algorithms = []Algorithm{TokenBucket, FixedWindow, SlidingWindow, LeakyBucket}
)

// ParseMode reads enforce or observe.
func ParseMode(text string) (Mode, error) { return parseWord(text, modes) }

// ParsePriority reads high, normal or low.
func ParsePriority(text string) (Priority, error) { return parseWord(text, priorities) }

// ParsePer reads source, subnet, rule or capacity.
func ParsePer(text string) (Per, error) {
	return parseWord(text, append(slices.Clip(rulePers), PerHost))
}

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

// ParseProtocol reads a protocol's name or number. icmp is that of both
// address families.
func ParseProtocol(text string) ([]int, error) {
	switch fold(text) {
	case "tcp":
		return []int{TCP}, nil
	case "udp":
		return []int{UDP}, nil
	case "icmp":
		return []int{ICMP, ICMPv6}, nil
	case "icmpv6":
		return []int{ICMPv6}, nil
	}
	number, err := strconv.ParseUint(strings.TrimSpace(text), 10, 8)
	if err != nil {
		return nil, Invalidf("%s is unknown: write tcp, udp, icmp or a number from 0 to 255", quote(text))
	}
	return []int{int(number)}, nil
}

func protocolNames(protocols []int) []string {
	var names []string
	for i := 0; i < len(protocols); i++ {
		switch {
		case protocols[i] == TCP:
			names = append(names, "tcp")
		case protocols[i] == UDP:
			names = append(names, "udp")
		case protocols[i] == ICMP && i+1 < len(protocols) && protocols[i+1] == ICMPv6:
			names = append(names, "icmp")
			i++
		default:
			names = append(names, strconv.Itoa(protocols[i]))
		}
	}
	return names
}

// ParsePortRange reads a port, or two with a hyphen between them.
func ParsePortRange(text string) (PortRange, error) {
	from, to, isRange := strings.Cut(strings.ReplaceAll(text, "–", "-"), "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	last, lastErr := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	switch {
	case firstErr != nil || lastErr != nil:
		return PortRange{}, Invalidf("%s is not a port from 0 to 65535: write them like [53, 5300-5310]", quote(text))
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
