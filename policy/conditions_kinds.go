package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// numbers tests a field against numbers and ranges.
type numbers struct {
	ranges *[]PortRange
	field  Field
	parse  func(string) (PortRange, error)
}

func (t numbers) isSet() bool                  { return len(*t.ranges) > 0 }
func (t numbers) decode(*decoder) field        { return values(t.ranges, t.parse) }
func (t numbers) unshare()                     { *t.ranges = slices.Clone(*t.ranges) }
func (t numbers) text() string                 { return bracketed(*t.ranges) }
func (t numbers) argument() string             { return withoutSpaces(joinPorts(*t.ranges)) }
func (t numbers) describe(words string) string { return fmt.Sprintf(words, joinPorts(*t.ranges)) }
func (t numbers) reads() Field                 { return t.field }
func (t numbers) accepts() []PortRange         { return *t.ranges }
func (t numbers) restrict(ranges []PortRange)  { *t.ranges = ranges }

func (t numbers) check(key string) error {
	for _, r := range *t.ranges {
		if int(r.Last) > t.field.Highest() {
			return keyErrorf(key, "%s %s is out of range: write from 0 to %d", key, r, t.field.Highest())
		}
	}
	return checkPorts(key, *t.ranges)
}

// codes tests a field against values that have names.
type codes struct {
	values *[]int
	field  Field
	parse  func(string) ([]int, error)
	names  func([]int) []string
}

func (t codes) isSet() bool                  { return len(*t.values) > 0 }
func (t codes) unshare()                     { *t.values = slices.Clone(*t.values) }
func (t codes) joined(with string) string    { return strings.Join(t.names(*t.values), with) }
func (t codes) text() string                 { return "[" + t.joined(", ") + "]" }
func (t codes) argument() string             { return t.joined(",") }
func (t codes) describe(words string) string { return fmt.Sprintf(words, t.joined(", ")) }

func (t codes) decode(*decoder) field {
	return func(key string, n *node) error {
		var groups [][]int
		err := values(&groups, t.parse)(key, n)
		*t.values = append(*t.values, slices.Concat(groups...)...)
		return err
	}
}

func (t codes) check(key string) error {
	for i, value := range *t.values {
		switch {
		case value < 0 || value > t.field.Highest():
			return keyErrorf(key, "%s %d is unknown: write a number from 0 to %d", key, value, t.field.Highest())
		case slices.Contains((*t.values)[:i], value):
			return keyErrorf(key, "%s %s is named twice: remove one", key, t.names([]int{value})[0])
		}
	}
	return nil
}

func (t codes) reads() Field { return t.field }

func (t codes) restrict(ranges []PortRange) {
	*t.values = nil
	for _, r := range ranges {
		for value := int(r.First); value <= int(r.Last); value++ {
			*t.values = append(*t.values, value)
		}
	}
}

func (t codes) accepts() []PortRange {
	ranges := make([]PortRange, len(*t.values))
	for i, value := range *t.values {
		ranges[i] = Only(uint16(value))
	}
	return ranges
}

// protocolTest prints a single protocol without brackets.
type protocolTest struct{ codes }

func (t protocolTest) describe(string) string { return t.joined(" and ") }

func (t protocolTest) text() string {
	if names := t.names(*t.values); len(names) == 1 {
		return names[0]
	}
	return t.codes.text()
}

// icmpTest keeps its values as a sorted set, since a name and a number can overlap.
type icmpTest struct{ codes }

func (t icmpTest) decode(d *decoder) field {
	return func(key string, n *node) error {
		err := t.codes.decode(d)(key, n)
		slices.Sort(*t.values)
		*t.values = slices.Compact(*t.values)
		return err
	}
}

func (t icmpTest) check(key string) error {
	if !slices.IsSorted(*t.values) {
		return keyErrorf(key, "%s is out of order: apply the policy again", key)
	}
	return t.codes.check(key)
}

// choice tests whether something holds for the value of a field.
type choice struct {
	wanted **bool
	field  Field
	holds  func(value int) bool
}

func (t choice) isSet() bool           { return *t.wanted != nil }
func (t choice) decode(*decoder) field { return value(t.wanted, optional(parseBool)) }
func (t choice) check(string) error    { return nil }
func (t choice) text() string          { return strconv.FormatBool(**t.wanted) }
func (t choice) argument() string      { return t.text() }

func (t choice) unshare() {
	if t.isSet() {
		*t.wanted = new(**t.wanted)
	}
}

// describe takes the words for true and for false, with "|" between them.
func (t choice) describe(words string) string {
	ifTrue, ifFalse, _ := strings.Cut(words, "|")
	return cmp.Or(when(**t.wanted, ifTrue), ifFalse)
}

func (t choice) reads() Field { return t.field }

func (t choice) restrict(ranges []PortRange) { *t.wanted = new(t.holds(int(ranges[0].First))) }

func (t choice) accepts() (ranges []PortRange) {
	for value := range t.field.Highest() + 1 {
		if t.holds(value) == **t.wanted {
			ranges = append(ranges, Only(uint16(value)))
		}
	}
	return ranges
}

// addressTest tests an address against a list.
type addressTest struct{ list *List }

func (t addressTest) isSet() bool                  { return len(*t.list) > 0 }
func (t addressTest) decode(d *decoder) field      { return d.list(t.list) }
func (t addressTest) check(key string) error       { return checkList(key, *t.list) }
func (t addressTest) unshare()                     { *t.list = slices.Clone(*t.list) }
func (t addressTest) describe(words string) string { return fmt.Sprintf(words, t.list.String()) }

// text is empty, because a list has a formatter and a diff of its own.
func (t addressTest) text() string { return "" }

// argument is empty if the entries cannot be fetched, and no flag accepts that.
func (t addressTest) argument() string {
	entries, _ := t.list.Entries()
	texts := make([]string, len(entries))
	for i, entry := range entries {
		texts[i] = FormatRange(entry)
	}
	return strings.Join(texts, ",")
}
