package policy

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

func ruleWith(t *testing.T, keys string) *Rule {
	t.Helper()
	return &mustParse(t, "rules: [{name: a, "+keys+"}]").Rules[0]
}

var conditionSamples = map[string]string{
	"protocol: [vrrp, GRE, 50, 1, 200]":                              "vrrp and gre and esp and icmpv4 and 200",
	"ports: 443, syn: false":                                         "tcp not syn port 443",
	"length: [60, 1400-1500], ttl: 240-255":                          "length 60, 1400-1500 ttl 240-255",
	"tcp_flags: [ACK+syn, rst, none]":                                "tcp flags syn+ack, rst, none",
	"icmp_types: [echo-request, 8, 3, v6/200]":                       "icmp type echo-request, 3, v6/8, v6/200",
	"icmp_types: packet-too-big":                                     "icmp type packet-too-big",
	"fragment: true, source_ports: 389":                              "tcp and udp source port 389 fragmented",
	"fragment: no, from: ['::1', 192.0.2.0/24]":                      "from 192.0.2.0/24, ::1 not fragmented",
	"payload: {hex: 0011}, to: 192.0.2.1":                            "tcp and udp to 192.0.2.1 payload 0011",
	"payload: {offset: 62, hex: 0xFF54, mask: f0 ff}, protocol: udp": "udp payload 62:f054/f0ff",
	"payload: 'offset=4,hex=1e10'":                                   "tcp and udp payload 4:1e10",
}

func TestConditionsPrintAndReadBack(t *testing.T) {
	shellSafe := regexp.MustCompile(`^[a-z0-9 ,.:/+=-]+$`)
	for keys, want := range conditionSamples {
		p := mustParse(t, "rules: [{name: a, "+keys+"}]")
		wantRoundTrip(t, p)
		c := &p.Rules[0].Conditions
		if got := c.Describe(); got != want {
			t.Errorf("%s is described as %q, want %q", keys, got, want)
		}
		again := p.Clone()
		command := c.DropCommand()
		if again.Rules[0].Conditions = fromFlags(t, strings.Fields(command)[2:]); !again.Equal(p) || !shellSafe.MatchString(command) {
			t.Errorf("%q reads back with %v", command, Diff(p, again))
		}
		asJSON, err := c.FormatJSON()
		if err != nil || ruleWith(t, string(asJSON[1:strings.LastIndex(string(asJSON), "}")])).Describe() != want {
			t.Errorf("%s does not read back from %s, %v", keys, asJSON, err)
		}
		if changes := Diff(mustParse(t, "rules: [{name: a}]"), p); len(changes) != len(c.given()) {
			t.Errorf("%s differs from no conditions by %v", keys, changes)
		}
	}
}

func fromFlags(t *testing.T, words []string) (c Conditions) {
	t.Helper()
	flags := c.Flags()
	for ; len(words) > 0; words = words[1:] {
		name, text, given := strings.Cut(words[0][2:], "=")
		flag := flags[slices.IndexFunc(flags, func(f Flag) bool { return f.Name == name })]
		if !flag.IsSwitch {
			text, words = words[1], words[1:]
		} else if !given {
			text = "true"
		}
		if err := flag.Set(text); err != nil {
			t.Fatal(err)
		}
	}
	return c
}

func TestConditionsMatch(t *testing.T) {
	for _, c := range []struct {
		keys string
		flow Flow
		want bool
	}{
		{"ports: 443, syn: false", Flow{Protocol: TCP, Port: 443, TCPFlags: FlagSYN | FlagACK}, true},
		{"ports: 443, syn: false", Flow{Protocol: TCP, Port: 443, TCPFlags: FlagSYN | FlagPSH}, false},
		{"ports: 443, syn: false", Flow{Protocol: UDP, Port: 443}, false},
		{"syn: false", Flow{Protocol: TCP, Headless: true}, false},
		{"tcp_flags: syn", Flow{Protocol: TCP, TCPFlags: FlagSYN | 0xc0}, true},
		{"tcp_flags: syn", Flow{Protocol: TCP, TCPFlags: FlagSYN | FlagFIN}, false},
		{"icmp_types: echo-request", Flow{Protocol: ICMPv6, ICMPType: 128}, true},
		{"icmp_types: echo-request", Flow{Protocol: ICMPv6, ICMPType: 8}, false},
		{"length: 60-70, ttl: 5", Flow{Length: 70, TTL: 5, Headless: true}, true},
		{"length: 60-70, ttl: 5", Flow{Length: 71, TTL: 5}, false},
		{"fragment: false", Flow{Fragment: true}, false},
		{"payload: 1:a0/f0", Flow{Protocol: UDP, Payload: []byte{0, 0xa5}}, true},
		{"payload: 1:00/00", Flow{Protocol: UDP, Payload: []byte{0}}, false},
		{"payload: a5", Flow{Protocol: 47, Payload: []byte{0xa5}}, false},
	} {
		if got, err := ruleWith(t, c.keys).Matches(c.flow); err != nil || got != c.want {
			t.Errorf("%s on %+v: %t, %v", c.keys, c.flow, got, err)
		}
	}
}

func TestSYNFoldsIntoTheFlags(t *testing.T) {
	got, constrained := ruleWith(t, "syn: true, tcp_flags: [syn, syn+fin, syn+ack, rst]").Accepts(FieldTCPFlags)
	if !constrained || !slices.Equal(got, []PortRange{{2, 3}}) {
		t.Errorf("got %v", got)
	}
	if _, constrained := ruleWith(t, "protocol: tcp").Accepts(FieldTCPFlags); constrained {
		t.Error("a protocol constrains the flags")
	}
}

func TestMistakesInConditions(t *testing.T) {
	for keys, want := range map[string]string{
		"ttl: 256":                         `ttl "256" is not a TTL`,
		"length: []":                       "length is empty",
		"tcp_flags: syn+ece":               "ECN bit",
		"tcp_flags: sin":                   "as in syn+ack",
		"tcp_flags: ack, syn: true":        "rules out all of tcp_flags",
		"tcp_flags: ack, protocol: udp":    "udp has no tcp_flags",
		"icmp_types: ping-pong":            "such as echo-request",
		"icmp_types: 8, ports: 53":         "write a rule for each",
		"payload: {hex: abc}":              "two digits for each",
		"payload: {offset: 1}":             "has no hex",
		"payload: {hex: abcd, mask: ff}":   "equally long",
		"payload: {offset: 63, hex: abcd}": "beyond the first 64",
		"payload: " + numbered(17, "%02d"): "at most 16",
		"until: tomorrow":                  "not a time with its zone",
		"until: 9999-01-01T00:00:00Z":      "out of range",
		"colour: red":                      "write name, protocol, syn,",
		"tcp_flag: syn":                    `the nearest is "tcp_flags"`,
	} {
		_, err := parse("rules:\n- {name: a, " + keys + "}")
		wantInvalid(t, err, "p.yaml:2: ", want)
	}
}

func TestNewConditionsHideRules(t *testing.T) {
	for pair, hidden := range map[[2]string]bool{
		{"syn: false", "tcp_flags: [ack, rst]"}:                 true,
		{"syn: false", "protocol: tcp"}:                         false,
		{"length: 0-100", "length: 60, ttl: 5"}:                 true,
		{"ttl: 5", "length: 60"}:                                false,
		{"payload: 1:a0/f0", "payload: 00a5"}:                   true,
		{"payload: 1:00", "payload: 2:a5"}:                      false,
		{"payload: 00a5", "payload: 1:a5"}:                      false,
		{"until: 2100-01-01T00:00:00Z", "ports: 53"}:            false,
		{"ports: 53", "ports: 53, until: 2001-01-01T00:00:00Z"}: false,
	} {
		if _, err := parse(fmt.Sprintf("rules:\n- {name: a, %s}\n- {name: b, %s}", pair[0], pair[1])); (err != nil) != hidden {
			t.Errorf("%q: %v", pair, err)
		}
	}
}

func TestRulesEnd(t *testing.T) {
	p := mustParse(t, "rules: [{name: ended, until: 2001-01-01T02:00:00+0200}, {name: ends, until: 2100-01-01 00:00:00Z}, {name: last}]")
	wantRoundTrip(t, p)
	if rule, err := p.Match(Flow{}); err != nil || rule.Name != "ends" {
		t.Errorf("matched %v, %v", rule, err)
	}
	if p.Prune(time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)); len(p.Rules) != 1 {
		t.Errorf("%d rules are left", len(p.Rules))
	}
}

func TestAutomaticSettings(t *testing.T) {
	for text, finds := range map[string]bool{"": true, "admin_ports: auto": true, "admin_ports: [22]": false, "admin_ports: []": false} {
		p := mustParse(t, text+"\nsignatures: off\ncapacity: [auto, 5/s]")
		if wantRoundTrip(t, p); p.FindsAdminPorts() != finds || !p.SignaturesOff || !p.AutoCapacity || len(p.Capacity) != 1 {
			t.Errorf("%q gives %+v", text, p)
		}
	}
	for _, off := range []Edit{{AutoCapacity: true, Remove: true}, {Per: PerHost, Remove: true}} {
		p := mustParse(t, "capacity: auto")
		wantRoundTrip(t, p)
		if err := p.Set(off); err != nil || !p.Equal(New()) {
			t.Errorf("%+v leaves %+v, %v", off, p, err)
		}
	}
}

func TestReleasedJSONKeepsItsForm(t *testing.T) {
	const released = `{"mode":"enforce","admin_ports":[{"first":22,"last":22}],"rules":[{"name":"a","mode":"observe","protocols":[6],` +
		`"ports":[{"first":1,"last":2}],"source_ports":[{"first":3,"last":3}],"syn":true,"priority":"normal","drop":true}]}`
	var p Policy
	if err := json.Unmarshal([]byte(released), &p); err != nil {
		t.Fatal(err)
	}
	if again, _ := json.Marshal(p); string(again) != released || !p.FindsAdminPorts() {
		t.Errorf("stored again as %s", again)
	}
}
