package policy

import (
	"strings"
	"testing"
	"time"
)

func TestAddDrop(t *testing.T) {
	p := mustParse(t, "rules: [{name: dns, protocol: udp, ports: 53}, {name: ntp, protocol: udp, source_ports: 123, action: drop}]")
	soon, later := time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(2101, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		flags, name      string
		until, wantUntil time.Time
		want             string
	}{
		{"--protocol udp", "", soon, soon, "drop-1 dns ntp"},
		{"--protocol udp --source-ports 123,1900", "", time.Time{}, time.Time{}, "drop-2 drop-1 dns ntp"},
		{"--protocol udp", "", later, later, "drop-1 drop-2 dns ntp"},
		{"--protocol udp", "", soon, later, "drop-1 drop-2 dns ntp"},
		{"--protocol udp", "drop-1", soon, soon, "drop-1 drop-2 dns ntp"},
		{"--protocol udp --source-ports 123", "", soon, soon, "drop-3 drop-1 drop-2 dns ntp"},
	} {
		_, err := p.AddDrop(Rule{Name: c.name, Conditions: fromFlags(t, strings.Fields(c.flags)), Until: c.until})
		var names []string
		for _, r := range p.Rules {
			names = append(names, r.Name)
		}
		if got := strings.Join(names, " "); err != nil || p.Validate() != nil || got != c.want || !p.Rules[0].Until.Equal(c.wantUntil) {
			t.Fatalf("%s: got %s until %v, %v, %v", c.flags, got, p.Rules[0].Until, err, p.Validate())
		}
	}
	_, err := p.Clone().AddDrop(Rule{Conditions: Conditions{Ports: []PortRange{Only(53)}}})
	wantInvalid(t, err, `all the traffic of rule "dns"`, "--for")
	_, err = p.AddDrop(Rule{Name: "DNS", Conditions: Conditions{Fragment: new(true)}})
	wantInvalid(t, err, "another rule is named")
	wantInvalid(t, p.RemoveDrop("dns"), "not a drop rule")
	if err := p.RemoveDrop("NTP"); err != nil || p.Rule("ntp") != nil {
		t.Errorf("not removed: %v", err)
	}
	wantInvalid(t, p.RemoveDrop("ntp"), "no rule is named")
}
