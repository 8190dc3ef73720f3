package policy

import (
	"cmp"
	"slices"
	"sort"
)

// Field is a number that conditions read from a packet. A packet that lacks a
// field matches only conditions that do not constrain it.
type Field int

// The fields.
const (
	FieldProtocol Field = iota
	FieldPort
	FieldSourcePort
	FieldTCPFlags // the sum of the flags below, without the ECN bits
	FieldLength   // of the IP packet, header included
	FieldTTL
	FieldICMPType // the type, plus ICMPv6Types for ICMPv6
	FieldFragment // 0 for a whole packet, 1 for any fragment
	FieldDNSType  // of a sound query

	// FieldCount is the number of fields, to range over.
	FieldCount
)

// ICMPv6Types is added to an ICMPv6 type, to tell it from one of ICMP.
const ICMPv6Types = 256

// Highest returns the highest value of the field. The lowest is 0.
func (f Field) Highest() int {
	return [FieldCount]int{
		FieldProtocol: 255, FieldPort: 65535, FieldSourcePort: 65535, FieldTCPFlags: 63,
		FieldLength: 65535, FieldTTL: 255, FieldICMPType: ICMPv6Types + 255, FieldFragment: 1, FieldDNSType: 65535,
	}[f]
}

// fieldTest is a test that accepts some values of one field.
type fieldTest interface {
	reads() Field
	accepts() []PortRange
	restrict(ranges []PortRange) // makes it accept these values
}

// Restrict sets the condition on a field, so that it accepts these values.
func (c *Conditions) Restrict(f Field, ranges []PortRange) {
	// Backwards, so that tcp_flags is found before syn, which reads the same field.
	for _, row := range slices.Backward(c.table()) {
		if t, ok := row.test.(fieldTest); ok && t.reads() == f {
			t.restrict(MergePorts(ranges))
			return
		}
	}
}

// Accepts returns the values of a field that meet the conditions, as ascending
// ranges that do not touch. If the field is not constrained, any value does, and
// so does a packet that lacks the field.
func (c *Conditions) Accepts(f Field) (ranges []PortRange, constrained bool) {
	set := c.acceptedSets()[f]
	return set, set != nil
}

// acceptedSets has nil for each field that is not constrained.
func (c *Conditions) acceptedSets() (sets [FieldCount][]PortRange) {
	explicit := *c
	explicit.Protocols = c.MatchedProtocols()
	for _, row := range explicit.given() {
		t, ok := row.test.(fieldTest)
		if !ok {
			continue
		}
		f, ranges := t.reads(), MergePorts(t.accepts())
		if sets[f] != nil {
			ranges = intersect(sets[f], ranges)
		}
		sets[f] = ranges
	}
	return sets
}

// MergePorts returns the same numbers as ascending ranges that do not touch.
func MergePorts(ranges []PortRange) []PortRange {
	var merged []PortRange
	for _, r := range slices.SortedFunc(slices.Values(ranges), func(a, b PortRange) int { return cmp.Compare(a.First, b.First) }) {
		if last := len(merged) - 1; last >= 0 && int(r.First) <= int(merged[last].Last)+1 {
			merged[last].Last = max(merged[last].Last, r.Last)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

// intersect takes merged ranges, and never returns nil.
func intersect(a, b []PortRange) []PortRange {
	both := []PortRange{}
	for len(a) > 0 && len(b) > 0 {
		if r := (PortRange{max(a[0].First, b[0].First), min(a[0].Last, b[0].Last)}); r.First <= r.Last {
			both = append(both, r)
		}
		if a[0].Last < b[0].Last {
			a = a[1:]
		} else {
			b = b[1:]
		}
	}
	return both
}

// coversPorts takes merged ranges, or nil for a field that is not constrained.
// Not even 0-65535 covers nil, which also matches packets that lack the field.
func coversPorts(outer, inner []PortRange) bool {
	missing := func(r PortRange) bool {
		i := sort.Search(len(outer), func(i int) bool { return outer[i].Last >= r.Last })
		return i == len(outer) || outer[i].First > r.First
	}
	return outer == nil || inner != nil && !slices.ContainsFunc(inner, missing)
}

// Only returns the range that holds one number.
func Only(number uint16) PortRange { return PortRange{First: number, Last: number} }
