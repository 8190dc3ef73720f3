package policy

import (
	"cmp"
	"slices"
	"strings"
)

// Conditions pick out packets. A packet must meet all that are set.
type Conditions struct {
	Protocols   []int       `json:"protocols,omitempty"`
	Ports       []PortRange `json:"ports,omitempty"`
	SourcePorts []PortRange `json:"source_ports,omitempty"`
	From        List        `json:"from,omitempty"`
	To          List        `json:"to,omitempty"`
	SYN         *bool       `json:"syn,omitempty"`    // whether TCP is a connection attempt
	Length      []PortRange `json:"length,omitempty"` // of the IP packet, header included
	TTL         []PortRange `json:"ttl,omitempty"`
	TCPFlags    []int       `json:"tcp_flags,omitempty"`  // exact sets, as values of FieldTCPFlags
	ICMPTypes   []int       `json:"icmp_types,omitempty"` // values of FieldICMPType, in ascending order
	Fragment    *bool       `json:"fragment,omitempty"`
	Payload     *Payload    `json:"payload,omitempty"`
	DNSNames    Names       `json:"dns_names,omitempty"`
	DNSTypes    []int       `json:"dns_types,omitempty"`
}

// condition is a row of the table of conditions.
type condition struct {
	key       string // in a file, and with hyphens as a flag
	usage     string // of the flag
	words     string // describes it, with %s for its values
	protocols []int  // those that have what it looks at, or nil for all
	test
}

// test is the value of one condition in a rule. Tests of numbers, of addresses
// and of payload bytes each implement it once.
type test interface {
	isSet() bool
	decode(d *decoder) field
	check(key string) error
	unshare() // copies what a copy of the struct still shares

	text() string     // as a file has it
	argument() string // as a flag has it
	describe(words string) string
}

// table returns every condition, in the order in which they are printed.
func (c *Conditions) table() []condition {
	ported, tcp, udp := []int{TCP, UDP}, []int{TCP}, []int{UDP}
	return []condition{
		{"protocol", "match `PROTOCOLS`, such as udp, gre or 47", "%s", nil,
			protocolTest{codes{&c.Protocols, FieldProtocol, ParseProtocol, protocolNames}}},
		{"syn", "match TCP connection attempts or, with =false, all other TCP", "syn|not syn", tcp,
			choice{&c.SYN, FieldTCPFlags, isAttempt}},
		{"from", "match sources in `ADDRESSES`, such as 192.0.2.0/24", "from %s", nil, addressTest{&c.From}},
		{"source_ports", "match source `PORTS`, such as 123,1900", "source port %s", ported,
			numbers{&c.SourcePorts, FieldSourcePort, ParsePortRange}},
		{"to", "match destinations in `ADDRESSES`", "to %s", nil, addressTest{&c.To}},
		{"ports", "match destination `PORTS`, such as 53,5300-5310", "port %s", ported,
			numbers{&c.Ports, FieldPort, ParsePortRange}},
		{"length", "match IP packets of these `LENGTHS`, header included", "length %s", nil,
			numbers{&c.Length, FieldLength, parseLengths}},
		{"ttl", "match these `TTLS` or hop limits", "ttl %s", nil, numbers{&c.TTL, FieldTTL, parseTTLs}},
		{"tcp_flags", "match exact `SETS` of TCP flags, such as syn+ack,rst,none", "flags %s", tcp,
			codes{&c.TCPFlags, FieldTCPFlags, parseTCPFlags, tcpFlagNames}},
		{"icmp_types", "match ICMP `TYPES`, such as echo-request or 8", "type %s", []int{ICMP, ICMPv6},
			icmpTest{codes{&c.ICMPTypes, FieldICMPType, parseICMPType, icmpTypeNames}}},
		{"fragment", "match fragments or, with =false, whole packets", "fragmented|not fragmented", nil,
			choice{&c.Fragment, FieldFragment, func(value int) bool { return value == 1 }}},
		{"payload", "match the bytes `[OFFSET:]HEX[/MASK]` after the TCP or UDP header", "payload %s", ported,
			payloadTest{&c.Payload}},
		{"dns_name", "match DNS queries for `NAMES` and all below them, such as example.com", "DNS name %s", udp, nameTest{&c.DNSNames}},
		{"dns_type", "match DNS queries of these `TYPES`, such as any,txt or 65", "DNS type %s", udp,
			codes{&c.DNSTypes, FieldDNSType, parseDNSType, dnsTypeNames}},
	}
}

// given returns the conditions that are set.
func (c *Conditions) given() []condition {
	return slices.DeleteFunc(c.table(), func(row condition) bool { return !row.isSet() })
}

func conditionKeys() (keys []string) {
	for _, row := range new(Conditions).table() {
		keys = append(keys, row.key)
	}
	return keys
}

// MatchesEverything reports whether no condition is set.
func (c *Conditions) MatchesEverything() bool { return len(c.given()) == 0 }

// MatchedProtocols returns the protocols that can match, or nil for all.
func (c *Conditions) MatchedProtocols() []int {
	if len(c.Protocols) > 0 {
		return c.Protocols
	}
	var fewest []int
	for _, row := range c.given() {
		if row.protocols != nil && (fewest == nil || len(row.protocols) < len(fewest)) {
			fewest = row.protocols
		}
	}
	return fewest
}

// Describe says in words what the conditions match: "udp port 53".
func (c *Conditions) Describe() string {
	explicit := *c
	explicit.Protocols = c.MatchedProtocols()
	var words []string
	for _, row := range explicit.given() {
		words = append(words, row.describe(row.words))
	}
	return cmp.Or(strings.Join(words, " "), "everything")
}

// Clone returns a copy that shares only the immutable entries of lists.
func (c *Conditions) Clone() Conditions {
	clone := *c
	for _, row := range clone.table() {
		row.unshare()
	}
	return clone
}

// Validate refuses conditions that are out of range or contradict each other.
func (c *Conditions) Validate() error {
	for _, row := range c.given() {
		if err := cmp.Or(row.check(row.key), c.checkProtocolsOf(row)); err != nil {
			return &Invalid{err}
		}
	}
	if flags, constrained := c.Accepts(FieldTCPFlags); constrained && len(flags) == 0 {
		return &Invalid{keyErrorf("syn", "syn %t rules out all of tcp_flags: remove one of the two", *c.SYN)}
	}
	return nil
}

func (c *Conditions) checkProtocolsOf(row condition) error {
	if row.protocols == nil {
		return nil
	}
	for _, protocol := range c.MatchedProtocols() {
		if slices.Contains(row.protocols, protocol) {
			continue
		}
		name, needed := ProtocolName(protocol), oneOf(protocolNames(row.protocols))
		if len(c.Protocols) == 0 {
			return keyErrorf(row.key, "%s needs %s, but another condition needs %s: write a rule for each", row.key, needed, name)
		}
		owners := strings.Join(protocolNames(row.protocols), " and ") + cmp.Or(when(strings.Contains(needed, " or "), " have"), " has")
		return keyErrorf(row.key, "protocol %s has no %s (only %s %[2]s): remove %[2]s, or change the protocol", name, row.key, owners)
	}
	return nil
}
