package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func wantRoundTrip(t *testing.T, p *Policy) string {
	t.Helper()
	text, err := p.Format()
	if err != nil {
		t.Fatal(err)
	}
	if again := mustParse(t, string(text)); !again.Equal(p) {
		t.Errorf("read back with %v from\n%s", Diff(p, again), text)
	}
	if asJSON, err := p.FormatAs(Printing{JSON: true}); err != nil || !mustParse(t, string(asJSON)).Equal(p) {
		t.Errorf("does not read back from %s, %v", asJSON, err)
	}
	return string(text)
}

func TestFormatReadsBack(t *testing.T) {
	for _, text := range []string{
		"", everyKey, "admin_ports: []",
		`deny: ["::", "::1", "::/0", "2001:db8::", "1::-2::", 10.0.0.1-10.0.0.9, "1:2:3:4:5:6:7:8"]`,
		`rules: [{name: "null", ports: 1}, {name: "true", ports: 2}, {name: "010", protocol: [58, 1]}, {name: 1e3, protocol: [icmp, 47]}]`,
		"deny:\n" + numbered(1500, "- 2001:db8::%d\n"),
	} {
		wantRoundTrip(t, mustParse(t, text))
	}
}

func TestFormatKeepsTheEntriesOfAFileThatChanged(t *testing.T) {
	path := writeFile(t, filepath.Join(t.TempDir(), "my list: #1 \"é\".txt"), "192.0.2.0/24\n2001:db8::\n")
	p := mustParse(t, fmt.Sprintf("rules: [{name: a, from: [198.51.100.1, {file: %q}]}]", path))
	if text := wantRoundTrip(t, p); strings.Contains(text, "192.0.2.0/24") {
		t.Errorf("an unchanged file is written out:\n%s", text)
	}
	writeFile(t, path, "203.0.113.1\n")
	wantRoundTrip(t, p)
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	wantRoundTrip(t, p)
}

func changesInWords(before, after *Policy) []string {
	var lines []string
	for _, change := range Diff(before, after) {
		lines = append(lines, change.String())
	}
	return lines
}

func TestDiff(t *testing.T) {
	before := mustParse(t, `
deny: [192.0.2.1, 192.0.2.2]
capacity: [5k/s]
rules:
  - {name: a, ports: 1, limits: [100/s, 1Mbit/s]}
  - {name: b, ports: 2}
  - {name: c, protocol: udp, source_ports: 3, action: drop}`)
	after := mustParse(t, `
mode: observe
deny: [192.0.2.2, 192.0.2.3]
rules:
  - {name: b, ports: [2, 4], priority: low}
  - {name: a, ports: 1, limits: [{per: rule, rate: 9/s}, {rate: 200/s, burst: 5}]}
  - {name: d, limits: [10/min]}`)
	want := []string{
		"mode: enforce -> observe",
		"deny: removed 192.0.2.1",
		"deny: added 192.0.2.3",
		"capacity: removed 5000/s",
		"rule c: removed udp source port 3; drop",
		"rule b ports: [2] -> [2, 4]",
		"rule b priority: normal -> low",
		"rule a: removed 1Mbit/s per source",
		"rule a: added 9/s per rule",
		"rule a: 100/s per source -> 200/s per source, burst 5",
		"rule d: added 10/min per source",
		"order of rules: a, b -> b, a",
	}
	if diff := cmp.Diff(want, changesInWords(before, after)); diff != "" {
		t.Error(diff)
	}
	if got := Diff(before, before.Clone()); len(got) != 0 {
		t.Errorf("a clone differs: %v", got)
	}
	if got := Diff(mustParse(t, "capacity: [5/s, 5MB/s]"), mustParse(t, "capacity: [5MB/s, 5/s]")); len(got) != 1 {
		t.Errorf("a new order of limits gives %v", got)
	}
}
