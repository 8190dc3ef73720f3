package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// IP protocol numbers that the limiter looks into.
const (
	ICMP   = 1
	TCP    = 6
	UDP    = 17
	ICMPv6 = 58
)

// name is a word for some values of a field. Of two words for the same values,
// the first is printed.
type name struct {
	word   string
	values []int
}

func valuesOf(names []name, text string) []int {
	if i := slices.IndexFunc(names, func(n name) bool { return fold(n.word) == fold(text) }); i >= 0 {
		return slices.Clone(names[i].values)
	}
	return nil
}

var protocolWords = []name{
	{"tcp", []int{TCP}}, {"udp", []int{UDP}}, {"icmp", []int{ICMP, ICMPv6}},
	{"icmpv4", []int{ICMP}}, {"icmpv6", []int{ICMPv6}}, {"ipv6-icmp", []int{ICMPv6}}, {"icmp6", []int{ICMPv6}},
	{"igmp", []int{2}}, {"ipip", []int{4}}, {"ipencap", []int{4}}, {"dccp", []int{33}},
	{"6in4", []int{41}}, {"ipv6", []int{41}}, {"rsvp", []int{46}}, {"gre", []int{47}},
	{"esp", []int{50}}, {"ah", []int{51}}, {"eigrp", []int{88}}, {"ospf", []int{89}}, {"etherip", []int{97}},
	{"pim", []int{103}}, {"ipcomp", []int{108}}, {"vrrp", []int{112}}, {"carp", []int{112}},
	{"l2tp", []int{115}}, {"sctp", []int{132}}, {"udplite", []int{136}},
}

// ParseProtocol reads a protocol's name or number. icmp is that of both
// address families.
func ParseProtocol(text string) ([]int, error) {
	if protocols := valuesOf(protocolWords, text); protocols != nil {
		return protocols, nil
	}
	number, err := strconv.ParseUint(strings.TrimSpace(text), 10, 8)
	if err != nil {
		return nil, Invalidf("%s is unknown: write tcp, udp, icmp, a name such as gre, esp, sctp or vrrp, or a number from 0 to 255", quote(text))
	}
	return []int{int(number)}, nil
}

// ProtocolName returns a protocol's name, or else its number.
func ProtocolName(protocol int) string {
	if protocol == ICMP {
		return "icmp"
	}
	return protocolNames([]int{protocol})[0]
}

// protocolNames returns words that ParseProtocol reads as the same protocols, in the same order.
func protocolNames(protocols []int) (words []string) {
	for len(protocols) > 0 {
		next := name{strconv.Itoa(protocols[0]), protocols[:1]}
		starts := func(n name) bool { return slices.Equal(n.values, protocols[:min(len(n.values), len(protocols))]) }
		if i := slices.IndexFunc(protocolWords, starts); i >= 0 {
			next = protocolWords[i]
		}
		words, protocols = append(words, next.word), protocols[len(next.values):]
	}
	return words
}

// The TCP flags that conditions see.
const (
	FlagFIN = 1 << iota
	FlagSYN
	FlagRST
	FlagPSH
	FlagACK
	FlagURG
)

var tcpFlagWords = []string{"fin", "syn", "rst", "psh", "ack", "urg"} // by bit

func isAttempt(flags int) bool { return flags&(FlagSYN|FlagACK) == FlagSYN }

func parseTCPFlags(text string) ([]int, error) {
	if fold(text) == "none" {
		return []int{0}, nil
	}
	flags := 0
	for word := range strings.SplitSeq(strings.ReplaceAll(text, "|", "+"), "+") {
		bit := slices.Index(tcpFlagWords, fold(word))
		switch {
		case fold(word) == "ece" || fold(word) == "cwr":
			return nil, Invalidf("%s names an ECN bit, and those are ignored: leave it out", quote(text))
		case bit < 0:
			return nil, Invalidf("%s is unknown: write none, or join fin, syn, rst, psh, ack and urg with +, as in syn+ack", quote(text))
		}
		flags |= 1 << bit
	}
	return []int{flags}, nil
}

// TCPFlagsName prints a set of flags as a rule has it: "syn+ack".
func TCPFlagsName(flags int) string {
	var words []string
	for bit, word := range tcpFlagWords {
		if flags&(1<<bit) != 0 {
			words = append(words, word)
		}
	}
	if len(words) == 0 {
		return "none"
	}
	return strings.Join(words, "+")
}

func tcpFlagNames(sets []int) []string {
	words := make([]string, len(sets))
	for i, flags := range sets {
		words[i] = TCPFlagsName(flags)
	}
	return words
}

// icmpWords has the names of nftables.
var icmpWords = []name{
	{"echo-request", []int{8, ICMPv6Types + 128}},
	{"echo-reply", []int{0, ICMPv6Types + 129}},
	{"destination-unreachable", []int{3, ICMPv6Types + 1}},
	{"time-exceeded", []int{11, ICMPv6Types + 3}},
	{"parameter-problem", []int{12, ICMPv6Types + 4}},
	{"redirect", []int{5, ICMPv6Types + 137}},
	{"router-advertisement", []int{9, ICMPv6Types + 134}},
	{"router-solicitation", []int{10, ICMPv6Types + 133}},
	{"source-quench", []int{4}},
	{"timestamp-request", []int{13}},
	{"timestamp-reply", []int{14}},
	{"info-request", []int{15}},
	{"info-reply", []int{16}},
	{"address-mask-request", []int{17}},
	{"address-mask-reply", []int{18}},
	{"packet-too-big", []int{ICMPv6Types + 2}},
	{"mld-listener-query", []int{ICMPv6Types + 130}},
	{"mld-listener-report", []int{ICMPv6Types + 131}},
	{"mld-listener-done", []int{ICMPv6Types + 132}},
	{"mld2-listener-report", []int{ICMPv6Types + 143}},
	{"nd-router-solicit", []int{ICMPv6Types + 133}},
	{"nd-router-advert", []int{ICMPv6Types + 134}},
	{"nd-neighbor-solicit", []int{ICMPv6Types + 135}},
	{"nd-neighbor-advert", []int{ICMPv6Types + 136}},
	{"nd-redirect", []int{ICMPv6Types + 137}},
	{"neighbor-solicitation", []int{ICMPv6Types + 135}},
	{"neighbor-advertisement", []int{ICMPv6Types + 136}},
}

// parseICMPType reads a name, a number for both families, or one for a single
// family: v4/8 or v6/128.
func parseICMPType(text string) ([]int, error) {
	if types := valuesOf(icmpWords, text); types != nil {
		return types, nil
	}
	digits, only4 := strings.CutPrefix(strings.ToLower(text), "v4/")
	digits, only6 := strings.CutPrefix(digits, "v6/")
	number, err := strconv.ParseUint(digits, 10, 8)
	switch {
	case err != nil || only4 && only6:
		return nil, Invalidf("%s is unknown: write a name such as echo-request, echo-reply or destination-unreachable, or a number from 0 to 255", quote(text))
	case only4:
		return []int{int(number)}, nil
	case only6:
		return []int{ICMPv6Types + int(number)}, nil
	}
	return []int{int(number), ICMPv6Types + int(number)}, nil
}

// icmpTypeNames returns words that parseICMPType reads as the same set.
func icmpTypeNames(types []int) (words []string) {
	left := slices.Clone(types)
	take := func(n name) {
		if !slices.ContainsFunc(n.values, func(t int) bool { return !slices.Contains(left, t) }) {
			words = append(words, n.word)
			left = slices.DeleteFunc(left, func(t int) bool { return slices.Contains(n.values, t) })
		}
	}
	for _, n := range icmpWords {
		take(n)
	}
	for _, t := range types {
		number := t % ICMPv6Types
		take(name{strconv.Itoa(number), []int{number, ICMPv6Types + number}})
		take(name{fmt.Sprintf("v%d/%d", 4+2*(t/ICMPv6Types), number), []int{t}})
	}
	return words
}
