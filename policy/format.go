package policy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// Format prints the policy as a file that Parse reads back as an equal one. A
// list file is named if it still holds what was read from it; if not, the
// entries in force are printed beside its name.
func (p *Policy) Format() ([]byte, error) { return p.FormatAs(Printing{}) }

// Printing says how a policy is printed.
type Printing struct {
	JSON bool
	// Standalone prints the entries of every list, and looks at no file.
	Standalone bool
}

// FormatAs is Format with a choice.
func (p *Policy) FormatAs(how Printing) ([]byte, error) {
	f := formatter{standalone: how.Standalone}
	f.printf("mode: %s\nadmin_ports: %s\n", p.Mode, p.adminPortsText())
	if p.SignaturesOff {
		f.printf("signatures: \"off\"\n")
	}
	f.list("", "allow", p.Allow)
	f.list("", "deny", p.Deny)
	if p.AutoCapacity && len(p.Capacity) == 0 {
		f.printf("capacity:\n")
	}
	f.limits("", "capacity", p.Capacity)
	if p.AutoCapacity {
		f.printf("  - %s\n", Auto)
	}
	if len(p.Rules) > 0 {
		f.printf("rules:\n")
	}
	for i := range p.Rules {
		f.rule(&p.Rules[i])
	}
	if how.JSON && f.err == nil {
		return toJSON(f.out.Bytes())
	}
	return f.out.Bytes(), f.err
}

// FormatJSON prints the conditions with the keys and values that a rule in a file has.
func (c *Conditions) FormatJSON() (json.RawMessage, error) {
	if c.MatchesEverything() {
		return json.RawMessage("{}"), nil
	}
	var f formatter
	f.conditions("", c)
	if f.err != nil {
		return nil, f.err
	}
	return toJSON(f.out.Bytes())
}

func (p *Policy) adminPortsText() string {
	if p.FindsAdminPorts() {
		return "[" + Auto + "]"
	}
	return bracketed(p.AdminPorts)
}

func (p *Policy) signaturesText() string { return cmp.Or(when(p.SignaturesOff, "off"), Auto) }

type formatter struct {
	out bytes.Buffer
	err error

	standalone bool
	items      int // inline entries so far
}

func (f *formatter) printf(format string, args ...any) { fmt.Fprintf(&f.out, format, args...) }

func (f *formatter) rule(r *Rule) {
	const indent = "    "
	name := r.Name
	if _, err := parseBool(name); err == nil || fold(name) == "null" || name[0] <= '9' { // YAML would see no text
		name = strconv.Quote(name)
	}
	f.printf("  - name: %s\n", name)
	f.conditions(indent, &r.Conditions)
	f.settings(indent, r.settings())
	f.limits(indent, "limits", r.Limits)
}

func (f *formatter) conditions(indent string, c *Conditions) {
	f.list(indent, "from", c.From)
	f.list(indent, "to", c.To)
	f.settings(indent, c.texts())
	f.names(indent, c.DNSNames)
}

func (f *formatter) settings(indent string, settings []setting) {
	for _, s := range settings {
		if s.value != "" {
			f.printf("%s%s: %s\n", indent, s.key, s.value)
		}
	}
}

func (f *formatter) limits(indent, key string, limits []Limit) {
	if len(limits) > 0 {
		f.printf("%s%s:\n", indent, key)
	}
	for _, l := range limits {
		written := []string{"rate: " + l.Rate.String()}
		if l.Per != PerHost {
			written = []string{"per: " + string(l.Per), written[0]}
		}
		for _, s := range l.options() {
			if s.value != "" {
				written = append(written, s.key+": "+s.value)
			}
		}
		f.printf("%s  - {%s}\n", indent, strings.Join(written, ", "))
	}
}

// setting is a key and its value as a file has them. The value of one that is
// left out is empty.
type setting struct{ key, value string }

// texts returns every condition. Those of lists have no value.
func (c *Conditions) texts() (texts []setting) {
	for _, row := range c.table() {
		s := setting{key: row.key}
		if row.isSet() {
			s.value = row.text()
		}
		texts = append(texts, s)
	}
	return texts
}

// settings returns all of a rule but its name, conditions and limits.
func (r *Rule) settings() []setting {
	ban := ""
	if r.Ban != nil {
		ban = fmt.Sprintf("{after: %d, within: %s, for: %s}",
			r.Ban.After, FormatDuration(r.Ban.Within), FormatDuration(r.Ban.For))
	}
	return []setting{
		{"priority", when(r.Priority != Normal, string(r.Priority))},
		{"mode", string(r.Mode)},
		{"action", when(r.Drop, "drop")},
		{"connections", when(r.Connections > 0, strconv.Itoa(r.Connections))},
		{"truncate", when(r.Truncate, "true")},
		{"ban", ban},
		{"until", when(!r.Until.IsZero(), strconv.Quote(formatUntil(r.Until)))},
	}
}

// options returns all of a limit but its rate and scope.
func (l *Limit) options() []setting {
	queue := ""
	if l.Queue != nil {
		queue = l.amount(*l.Queue).String()
	}
	return []setting{
		{"algorithm", when(l.Algorithm != TokenBucket, string(l.Algorithm))},
		{"burst", when(l.Burst != 0, l.amount(l.Burst).String())},
		{"slices", when(l.Slices != 0, strconv.Itoa(l.Slices))},
		{"queue", queue},
		{"sources", when(l.Sources != 0, Amount{Count: uint64(l.Sources)}.String())},
		{"ipv4_prefix", when(l.IPv4Prefix != 0, strconv.Itoa(l.IPv4Prefix))},
		{"ipv6_prefix", when(l.IPv6Prefix != 0, strconv.Itoa(l.IPv6Prefix))},
		{"labels", when(l.Labels != 0, strconv.Itoa(l.Labels))},
		{"fleet", when(l.Fleet, "true")},
	}
}

func when(given bool, value string) string {
	if given {
		return value
	}
	return ""
}

func bracketed(ranges []PortRange) string { return "[" + joinPorts(ranges) + "]" }

func joinPorts(ranges []PortRange) string {
	texts := make([]string, len(ranges))
	for i, r := range ranges {
		texts[i] = r.String()
	}
	return strings.Join(texts, ", ")
}
