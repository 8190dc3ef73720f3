package policy

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go4.org/netipx"
)

func TestSelectRoundTrips(t *testing.T) {
	file := writeFile(t, filepath.Join(t.TempDir(), "geo.csv"),
		"ip,country,proxy,org\n192.0.2.1,NO,yes,\"Example, Inc.\"\n192.0.2.2,DE,no,a\n192.0.2.3,FR,yes,b\n")
	for _, c := range []struct{ written, flag, stored, want string }{
		{"DE", "DE", `"DE"`, "192.0.2.2"},
		{"[DE]", "DE", `"DE"`, "192.0.2.2"},
		{`"Example, Inc."`, "Example, Inc.", `"Example, Inc."`, "192.0.2.1"},
		{"[DE, FR]", "DE| FR", `["DE","FR"]`, "192.0.2.2, 192.0.2.3"},
		{"{country: NO}", "country=NO", `{"country":["NO"]}`, "192.0.2.1"},
		{"{proxy: yes, country: [DE, FR]}", "country=DE|FR|proxy=yes", `{"country":["DE","FR"],"proxy":["yes"]}`, "192.0.2.3"},
	} {
		p := mustParse(t, fmt.Sprintf("deny: [{file: %q, select: %s}]", file, c.written))
		wantRoundTrip(t, p)
		stored, _ := json.Marshal(p)
		var opened Policy
		if err := json.Unmarshal(stored, &opened); err != nil || !opened.Equal(p) || !strings.Contains(string(stored), `"select":`+c.stored) {
			t.Errorf("%s is stored as %s, %v", c.written, stored, err)
		}
		printed, _ := p.FormatAs(Printing{JSON: true})
		if again, err := parse(string(printed)); !p.Equal(again) {
			t.Errorf("%v in\n%s", err, printed)
		}
		if flag, err := ParseSelection(strings.Split(c.flag, "|")); flag != opened.Deny[0].Select || entriesOf(t, p.Deny) != c.want {
			t.Errorf("%s: the flag gives %q, %v, and the file %s", c.written, flag, err, entriesOf(t, p.Deny))
		}
	}
	for _, written := range []string{"[]", "{}", "{country: }", "{country: []}", `[DE, ""]`, "[{a: b}]", "{a: {b: c}}"} {
		_, err := parse(fmt.Sprintf("deny: [{file: %q, select: %s}]", file, written))
		wantInvalid(t, err, "p.yaml:1: ", "select ")
	}
}

func TestAPrefixThatLostADigit(t *testing.T) {
	const allowed = "allow: [198.51.100.7/3]"
	_, err := parse(allowed)
	wantInvalid(t, err, "p.yaml:1: ", "write 192.0.0.0/3 if you mean")

	for _, source := range []string{
		allowed, "deny: [198.51.100.7/3]", "rules: [{name: a, from: [198.51.100.7/3], action: drop}]",
		fmt.Sprintf("deny: [{file: %q, except: [198.51.100.7/3]}]", writeFile(t, filepath.Join(t.TempDir(), "l.txt"), "10.0.0.0/8\n")),
	} {
		var warnings []error
		loader := Loader{Warn: func(err error) { warnings = append(warnings, err) }}
		if source == allowed {
			loader.MayAllow = func(netipx.IPRange) bool { return true }
		}
		got, err := loader.parse([]byte(source), "p.yaml")
		want, _ := parse(strings.Replace(source, "198.51.100.7", "192.0.0.0", 1))
		if err != nil || !got.Equal(want) || len(warnings) != 1 {
			t.Errorf("%s gives %v, with the warnings %v", source, err, warnings)
		}
	}
}

func TestFirstReleasePoliciesLoad(t *testing.T) {
	for keys, want := range map[string]string{
		"protocol: udp, syn: false": "udp", "syn: no, protocol: [tcp, udp], ports: 53": "tcp and udp port 53", "protocol: icmp, syn: false": "icmp",
	} {
		if got := ruleWith(t, keys).Describe(); got != want {
			t.Errorf("%s matches %s", keys, got)
		}
	}
	if ok, _ := ruleWith(t, "protocol: udp, syn: false").Matches(Flow{Protocol: UDP, Port: 53}); !ok {
		t.Error("UDP does not match")
	}
	mustParse(t, "rules: [{name: a, protocol: tcp}, {name: b, syn: false, limits: 5/s}]")
	mustParse(t, "rules: [{name: a, protocol: tcp, syn: false}, {name: b, syn: false}]")
	if p := mustParse(t, "rules: [{name: a, limits: 5/s, ban: {after: 5, within: 10S, for: 10M}}]"); p.Rules[0].Ban.For != 10*time.Minute {
		t.Errorf("10M is %s", p.Rules[0].Ban.For)
	}
}

func TestTimesThatPeopleCanRead(t *testing.T) {
	for _, text := range []string{"3h59m10.123456789s", "1.5s", "90m", "1d1ms", "400d5h", "16h41m", "1h0m1s", "1.000001ms", "1500ns"} {
		if d, err := ParseDuration(text); err != nil || FormatDuration(d) != text {
			t.Errorf("%s is printed as %s, %v", text, FormatDuration(d), err)
		}
	}
	for _, text := range []string{"1M", "6 M", "1M15d"} {
		_, err := ParseDuration(text)
		wantInvalid(t, err, "", "minutes or months")
	}
}

func TestHostItems(t *testing.T) {
	loader := Loader{Read: func(Feed) (*Addresses, error) { return inline(t, "192.0.2.1").Addresses, nil }}
	p, err := loader.parse([]byte("allow: [{host: Office.Example.com.}, {host: b.example, every: 5m}]"), "p.yaml")
	if err != nil || p.Allow[0].String() != "1 entry in office.example.com" || p.Allow[0].Every != time.Minute || p.Allow[1].Every != 5*time.Minute {
		t.Fatalf("got %+v, %v", p, err)
	}
	printed, _ := p.Format()
	if again, err := loader.parse(printed, "printed"); !p.Equal(again) || !strings.Contains(string(printed), "host: ") {
		t.Errorf("%v in\n%s", err, printed)
	}
	for item, want := range map[string]string{
		"office.example.com": "- host: office.example.com", "{host: 192.0.2.1}": "not a host name", "{host: 'a.example:22'}": "not a host name",
		"{host: a.example, file: a}": "an item of its own", "{host: a.example, select: DE}": "remove select",
	} {
		_, err := parse("allow: [" + item + "]")
		wantInvalid(t, err, "p.yaml:1: ", want)
	}
}
