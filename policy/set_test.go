package policy

import (
	"net/netip"
	"strings"
	"testing"
	"time"
)

func perSecond(count uint64, unit Unit) Rate { return Rate{count, unit, time.Second} }

func TestSet(t *testing.T) {
	const live = `
capacity: [{rate: 9k/s, burst: 7}]
rules:
  - {name: dns, ports: 53, limits: [{rate: 100/s, burst: 200}, 1Mbit/s, {per: rule, rate: 5/s}, {per: rule, rate: 9/min}]}
  - {name: web, ports: 80, limits: [{rate: 10/s, burst: 20, sources: 5}]}`
	five := perSecond(5, Packets)
	for _, c := range []struct {
		settings Edit
		want     string
	}{
		{Edit{Rule: "DNS", Rate: five}, "rule dns: 100/s per source, burst 200 -> 5/s per source, burst 200"},
		{Edit{Rule: "dns", Burst: &Amount{1 << 10, Bytes}}, "rule dns: 1Mbit/s per source -> 1Mbit/s per source, burst 1KiB"},
		{Edit{Rule: "dns", Burst: &Amount{Count: 300}}, "rule dns: 100/s per source, burst 200 -> 100/s per source, burst 300"},
		{Edit{Rule: "dns", Per: PerSubnet, Rate: five}, "rule dns: added 5/s per subnet"},
		{Edit{Rule: "dns", Mode: Observe}, "rule dns mode: added observe"},
		{Edit{Rule: "web", Algorithm: SlidingWindow, Slices: 4}, "rule web: 10/s per source, burst 20, sources 5 -> 10/s per source, sliding-window, slices 4, sources 5"},
		{Edit{Rule: "web", Remove: true}, "rule web: removed 10/s per source, burst 20, sources 5"},
		{Edit{Rate: five}, "rule default: added 5/s per source"},
		{Edit{Mode: Observe}, "mode: enforce -> observe"},
		{Edit{Capacity: []Rate{five, perSecond(125, Bytes)}}, "capacity: 9000/s, burst 7 -> 5/s, burst 7\ncapacity: added 1kbit/s"},
		{Edit{Per: PerHost, Remove: true}, "capacity: removed 9000/s, burst 7"},
		{Edit{Rule: "dsn", Rate: five}, `no rule is named "dsn": the nearest is "dns"; a new rule comes from a policy file`},
		{Edit{Rule: "dns", Sources: 9}, `rule "dns" has more than one per-source limit (100/s and 1Mbit/s): give --rate too, whose unit picks one`},
		{Edit{Rule: "dns", Per: PerRule, Rate: five}, `rule "dns" has more than one per-rule limit in packets (5/s and 9/min): edit the output of "xdplimit policy" and apply it`},
		{Edit{Burst: &Amount{Count: 5}}, `rule "default" has no per-source limit: give --rate to add one`},
	} {
		before := mustParse(t, live)
		after := before.Clone()
		err := after.Set(c.settings)
		got := strings.Join(changesInWords(before, after), "\n")
		if err != nil {
			got = err.Error()
			wantInvalid(t, err)
		}
		if got != c.want {
			t.Errorf("%+v:\n got %s\nwant %s", c.settings, got, c.want)
		}
		if !before.Equal(mustParse(t, live)) {
			t.Errorf("%+v changed the original of a clone", c.settings)
		}
	}
}

func TestSetAnew(t *testing.T) {
	flags := Edit{Rate: perSecond(5, Packets)}
	const kept = "deny: [192.0.2.1]\ncapacity: [9k/s]\n"
	p := mustParse(t, kept+"mode: observe\nrules: [{name: default, limits: [{rate: 1Mbit/s, burst: 7}]}]")
	if err := p.SetAnew(flags); err != nil || !p.Equal(mustParse(t, kept+"rules: [{name: default, limits: [5/s]}]")) {
		t.Errorf("got %v, %v", Diff(nil, p), err)
	}
	for _, rule := range []string{
		"{name: dns}", "{name: default, ports: 1}", "{name: default, limits: [5/s, 5MB/s]}",
		"{name: default, priority: low}", "{name: default, limits: [{per: rule, rate: 5/s}]}",
	} {
		wantInvalid(t, mustParse(t, "rules: ["+rule+"]").SetAnew(flags), "would discard the live rule")
	}
	wantInvalid(t, New().SetAnew(Edit{Sources: 5}), "add --rate")
}

func TestMatch(t *testing.T) {
	p := mustParse(t, everyKey)
	in, out, host := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.99"), netip.MustParseAddr("198.51.100.1")
	for flow, want := range map[*Flow]string{
		{Protocol: UDP, Port: 5310}:                      "dns",
		{Protocol: UDP, Port: 53, SourcePort: 123}:       "dns",
		{Protocol: TCP, Port: 53, SourcePort: 123}:       "ntp",
		{Protocol: TCP, Port: 53, TCPFlags: FlagSYN}:     "default",
		{Protocol: TCP, Port: 53}:                        "",
		{Protocol: ICMP, Source: in, Destination: host}:  "ping",
		{Protocol: ICMP, Source: out, Destination: host}: "",
		{Protocol: ICMP, Source: in}:                     "",
	} {
		if got, err := p.Match(*flow); err != nil || got != p.Rule(want) {
			t.Errorf("%+v matches %v, %v; want %q", flow, got, err, want)
		}
	}
}
