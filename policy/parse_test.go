package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

const everyKey = `# every key
mode: observe
admin_ports: [22, 2200-2202]
allow: [192.0.2.10]
deny:
  - 203.0.113.0/24   # a remark: with a colon
  - file: lists/scores.txt
capacity:
  - {rate: 200k/s, fleet: true}
  - {rate: 900Mbit/s, burst: 1MiB}
rules:
  - name: dns
    protocol: udp
    ports: [53, 5300-5310]
    priority: high
    mode: enforce
    limits:
      - {per: source, rate: 100/s, burst: 200, sources: 1M}
      - {per: subnet, rate: 2k/s, ipv4_prefix: 20, ipv6_prefix: 40}
      - {per: rule, rate: 50/s, algorithm: leaky-bucket, queue: 0}
    ban: {after: 5000, within: 10s, for: 10m}
  - name: ntp
    source_ports: [123]
    action: drop
  - name: ping
    protocol: icmp
    from: [192.0.2.0/28, 2001:db8:0:1::/64]
    to: [198.51.100.1]
  - name: default
    syn: true
    limits:
      - rate: 600/min
        algorithm: sliding-window
        slices: 60
`

func parse(text string) (*Policy, error) { return Parse([]byte(text), "p.yaml", "testdata") }

func mustParse(t testing.TB, text string) *Policy {
	t.Helper()
	p, err := parse(text)
	if err != nil {
		t.Fatalf("%v in\n%s", err, text)
	}
	return p
}

func writeFile(t testing.TB, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestParseEveryKey(t *testing.T) {
	scores, _ := filepath.Abs("testdata/lists/scores.txt")
	want := &Policy{
		Mode: Observe, AdminPorts: []PortRange{{22, 22}, {2200, 2202}},
		Allow: List{inline(t, "192.0.2.10")},
		Deny:  List{inline(t, "203.0.113.0/24"), {File: scores, Addresses: inline(t, "198.51.100.9", "203.0.113.7").Addresses}},
		Capacity: []Limit{
			{Per: PerHost, Algorithm: TokenBucket, Rate: Rate{200_000, Packets, time.Second}, Fleet: true},
			{Per: PerHost, Algorithm: TokenBucket, Rate: Rate{112_500_000, Bytes, time.Second}, Burst: 1 << 20},
		},
		Rules: []Rule{
			{
				Name: "dns", Conditions: Conditions{Protocols: []int{UDP}, Ports: []PortRange{{53, 53}, {5300, 5310}}}, Priority: High, Mode: Enforce,
				Limits: []Limit{
					{Per: PerSource, Algorithm: TokenBucket, Rate: Rate{100, Packets, time.Second}, Burst: 200, Sources: 1e6},
					{Per: PerSubnet, Algorithm: TokenBucket, Rate: Rate{2000, Packets, time.Second}, IPv4Prefix: 20, IPv6Prefix: 40},
					{Per: PerRule, Algorithm: LeakyBucket, Rate: Rate{50, Packets, time.Second}, Queue: new(uint64(0))},
				},
				Ban: &Ban{After: 5000, Within: 10 * time.Second, For: 10 * time.Minute},
			},
			{Name: "ntp", Conditions: Conditions{SourcePorts: []PortRange{{123, 123}}}, Priority: Normal, Drop: true},
			{
				Name: "ping", Priority: Normal, Conditions: Conditions{
					Protocols: []int{ICMP, ICMPv6},
					From:      List{inline(t, "192.0.2.0/28", "2001:db8:0:1::/64")}, To: List{inline(t, "198.51.100.1")},
				},
			},
			{
				Name: "default", Conditions: Conditions{SYN: new(true)}, Priority: Normal,
				Limits: []Limit{{Per: PerSource, Algorithm: SlidingWindow, Rate: Rate{600, Packets, time.Minute}, Slices: 60}},
			},
		},
	}
	byDigest := cmp.Comparer(func(a, b *Addresses) bool { return a.Digest == b.Digest })
	if diff := cmp.Diff(want, mustParse(t, everyKey), byDigest); diff != "" {
		t.Error(diff)
	}
}

func utf16(text string, order unicode.Endianness) string {
	encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

// asSaved returns a text in the forms that editors save it in.
func asSaved(text string) map[string]string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	return map[string]string{
		"BOM": "\ufeff" + text, "CRLF": crlf, "CR": strings.ReplaceAll(text, "\n", "\r"),
		"UTF-16LE": utf16(crlf, unicode.LittleEndian), "UTF-16BE": utf16(text, unicode.BigEndian),
		"no-break spaces": strings.ReplaceAll(text, ": ", ":\u00a0"),
		"no last newline": strings.TrimSuffix(text, "\n"), "trailing blanks": strings.ReplaceAll(text, "\n", " \t\n"),
	}
}

func TestPolicyAsSaved(t *testing.T) {
	want := mustParse(t, everyKey)
	broken := asSaved(strings.Replace(everyKey, "slices: 60", "slices: 61", 1))
	for form, text := range asSaved(everyKey) {
		if got, err := parse(text); !want.Equal(got) {
			t.Errorf("%s: another policy, or %v", form, err)
		}
		_, err := parse(broken[form])
		wantInvalid(t, err, "p.yaml:34:")
	}
}

func TestOtherSpellingsOfAPolicy(t *testing.T) {
	const plain = "rules:\n- {name: a, protocol: tcp, source_ports: [80, 443], syn: true, limits: [{rate: 5/s, algorithm: fixed-window}]}"
	for _, c := range [][2]string{
		{plain, "RULES:\n- {Name: a, PROTOCOL: TCP, Source-Ports: [80, 443], Syn: Yes, Limits: [{Rate: 5/S, Algorithm: Fixed_Window}]}"},
		{plain, "---\nrules:\n  name: a\n  protocol: 6\n  sourcePorts: 80, 443\n  syn: true\n  limits: {rate: 5, algorithm: fixed window}\n...\n"},
		{plain, `{"rules": [{"name": "a", "protocol": "tcp", "source_ports": ["80", 443], "syn": true, "limits": [{"rate": "5/s", "algorithm": "fixed-window"}]}]}`},
		{"allow: [192.0.2.1, 192.0.2.2]\ndeny: ['::1', 192.0.2.3]", "allow:\n- 192.0.2.1\n\n- \"192.0.2.2\" # c\ndeny:\n- 192.0.2.3\n- ::1"},
		{"capacity: [{rate: 5/s}]", "capacity: 5/s"},
		{"deny: ['::/0', '::1', '2001:db8::']", "deny: [::/0,::1, 2001:db8::]"},
		{"deny: ['2001:db8::']", "deny: # caf\xe9?\n  - 2001:db8::\n"},
		{"deny: [192.0.2.1]", "{\n\t\"deny\": [\n\t\t\"192.0.2.1\\/32\"\n\t]\n}\n"},
		{"", "# nothing\n"},
		{"", "%YAML 1.2\n---\nmode: enforce\nallow:\ndeny: []\nrules:\n"},
		{"admin_ports: [22]", "admin_ports: [022]"},
		{"", "admin_ports: Auto\nsignatures: auto"},
		{"deny: [192.0.2.0/24]", "deny: [192.0.2.9/24, '::ffff:192.0.2.0/120', 192.0.2.0/255.255.255.0, 192.0.2.0 - 192.0.2.255]"},
		{"allow: [192.0.2.1]\ndeny: [192.0.2.1, 192.0.2.2]", "allow: &office [192.0.2.1]\ndeny: [*office, 192.0.2.2]"},
		{"capacity: [{rate: 5/s, burst: 9}, {rate: 6/s, burst: 9}]", "capacity:\n- &base {rate: 5/s, burst: 9}\n- <<: *base\n  rate: 6/s"},
	} {
		if want, got := mustParse(t, c[0]), mustParse(t, c[1]); !got.Equal(want) {
			t.Errorf("%q differs from %q: %v", c[1], c[0], Diff(want, got))
		}
	}
}

func TestMistakes(t *testing.T) {
	rule := func(lines ...string) string { return "rules:\n  - name: a\n    " + strings.Join(lines, "\n    ") }
	limit := func(lines ...string) string { return rule("limits:", "  - "+strings.Join(lines, "\n        ")) }
	for _, c := range []struct {
		text string
		line int
		want string
	}{
		{"mode: enforce\nrulez: []", 2, `unknown key "rulez": the nearest is "rules"`},
		{"whitelist: []", 1, `the nearest is "allow"`},
		{rule("port: 53"), 3, `the nearest is "ports"`},
		{"rules:\n  - name: a\n    connections: 0\n", 3, "above zero"},
		{"rules:\n  - name: a\n    connections: 2k\n", 3, "from 1 to 1024"},
		{"rules:\n  - name: a\n    protocol: udp\n    connections: 4\n", 4, "counts TCP"},
		{"rules:\n  - name: a\n    action: drop\n    connections: 4\n", 4, "no connections to limit"},
		{"rules:\n  - name: a\n    length: 60\n    connections: 4\n", 4, "only some of a connection's packets"},
		{limit("rate: 5", "brust: 5"), 5, `the nearest is "burst"`},
		{rule("rate: 5/s"), 3, `key "rate" belongs in a limit`},
		{"rules: []\nlimits: []", 2, `key "limits" belongs in a rule`},
		{"mode: enforce\n\nMode: observe", 3, `key "mode" is already on line 1`},
		{rule("ports: [1]", "ports: [2]"), 4, "already on line 3"},
		{"mode: on", 1, `mode "on" is unknown: write enforce or observe`},
		{"mode:", 1, "mode has no value"},
		{"mode: [a]", 1, "write a single value"},
		{"admin_ports:", 1, "or [] for none"},
		{"just some words", 1, `"just some words" stands where keys should`},
		{"- name: a", 1, "a list stands where keys should"},
		{"mode: enforce\n---\nmode: observe", 3, "second YAML document"},
		{"rules:\n\t- name: a", 2, "spaces, not tabs"},
		{"allow: [192.0.2.1\nmode: enforce", 2, "not valid YAML"},
		{rule("ports: [1]\n\tmode: observe"), 4, "spaces, not tabs"},
		{"rules:\n- name: a\n\tports: 53", 3, "spaces, not tabs"},
		{rule("length: >1000", "action: drop"), 3, "write a range"},
		{"capacity: atuo", 1, `"capacity: auto"`},
		{"capacity:\n  - burst: 5\n    rate: auto", 3, `"capacity: auto"`},
		{"deny: absent.txt", 1, `write "- file: absent.txt"`},
		{"deny:\n  - {url: https://example.com/a, every: 6}", 2, `every "6" has no unit`},
		{"allow: *office", 1, `alias "office" names no anchor`},
		{"allow: &a [*a]", 1, `alias "a" names no anchor`},
		{"mode: !!str enforce", 1, "YAML tag"},
		{"m\x00o\x00d\x00e\x00", 1, "save it as UTF-8"},
		{"deny:\n  - 192.0.2.1\n  - 192.0.2.256", 3, `deny "192.0.2.256" is not an address`},
		{"deny:\n- 192.0.2.1\n\n# c\n- '192.0.2.2' # c\n- 192.0.2.3\n- 192.0.2\n- 192.0.2.4", 7, `deny "192.0.2" is not`},
		{"deny:\n  -\n  - 192.0.2.1", 2, "is empty"},
		{"deny: [192.0.2.9-192.0.2.1]", 1, "lower address first"},
		{"deny: [lists/scores.txt]", 1, `write "- file: lists/scores.txt"`},
		{"deny:\n  - file: lists/absent.txt", 2, "absent.txt: no such file"},
		{"deny:\n  - file: lists", 2, "not a regular file"},
		{"deny:\n  - file: lists/typo.txt", 2, `typo.txt:2: "203.0.113.256"`},
		{"deny:\n  - file: lists/only-comments.txt", 2, "no entries"},
		{"capacity:\n  - rate: 5/s\n    per: source", 3, "does not belong in capacity"},
		{"capacity:\n  - rate: 5/s\n    algorithm: fixed-window", 3, "always a token bucket"},
		{"rules:\n  - ports: [1]", 2, "has no name"},
		{"rules:\n  - name: \"a\\e[2J\"", 2, `name "a\x1b[2J" will not do`},
		{rule("ports: [1]") + "\n  - name: A", 4, `two rules are named "A"`},
		{rule("from: []"), 3, "from is empty"},
		{rule("ports:"), 3, "ports is empty"},
		{rule("ports: [70000]"), 3, `"70000" is not a port`},
		{rule("ports: [90-80]"), 3, "write 80-90"},
		{rule("protocol: quic"), 3, "write tcp, udp, icmp, a name such as gre"},
		{rule("protocol: [tcp, 6]"), 3, "named twice"},
		{rule("protocol: icmp", "ports: [1]"), 4, "icmp has no ports"},
		{rule("protocol: udp", "syn: true"), 4, "udp has no syn"},
		{rule("action: reject"), 3, "write drop"},
		{rule("limits: [5/s]", "action: drop"), 4, "nothing to limit"},
		{rule("limits: [1, 2, 3, 4, 5, 6, 7]"), 3, "at most 6"},
		{rule("ban: {after: 5, within: 1s, for: 1m}"), 3, "per-source limits, and there is none"},
		{rule("limits: [5/s]", "ban: {after: 5}"), 4, "needs after, within and for"},
		{rule("limits: [5/s]", "ban:", "  after: 5", "  within: 2d", "  for: 1m"), 6, "within 2d is out of range"},
		{limit("rate: 10mb/s"), 4, `rate "10mb/s" could mean bits or bytes: write 10Mbit/s or 10MB/s`},
		{limit("{rate: 1,000/s}"), 4, `"000/s" stands alone`},
		{limit("burst: 5"), 4, "has no rate"},
		{limit("rate: 5", "per: host"), 5, "write source, subnet, destination, domain or rule"},
		{limit("rate: 5", "burst: 0"), 5, "burst 0"},
		{limit("burst: 64KiB", "rate: 5"), 4, "burst 64KiB is in bytes, but rate 5/s is in packets"},
		{limit("rate: 5", "burst: 2T"), 5, "2^40"},
		{limit("rate: 5", "burst: 5", "algorithm: fixed-window"), 5, "burst belongs to token-bucket"},
		{limit("rate: 5", "slices: 5"), 5, "slices belongs to sliding-window"},
		{limit("rate: 5", "slices: 1", "algorithm: sliding-window"), 5, "from 2 to 60"},
		{limit("rate: 5/5ms", "algorithm: sliding-window"), 4, "under 1ms"},
		{limit("rate: 2TB/h", "algorithm: fixed-window"), 4, "more than 2^40"},
		{limit("rate: 5", "queue: 51", "algorithm: leaky-bucket"), 5, "write at most 50"},
		{limit("rate: 5", "sources: 17M"), 5, "from 1 to 16M"},
		{limit("rate: 5", "ipv4_prefix: 33"), 5, "from 1 to 32"},
		{limit("rate: 5", "ipv6_prefix: 48", "per: rule"), 5, "one bucket"},
		{rule("limits:", "- {rate: 5, algorithm: leaky-bucket}", "- {rate: 5MB, algorithm: leaky-bucket}"), 5, "only one leaky-bucket"},
	} {
		_, err := parse(c.text)
		wantInvalid(t, err, fmt.Sprintf("p.yaml:%d: ", c.line), c.want)
	}
}

func TestHiddenRules(t *testing.T) {
	for _, c := range []struct {
		earlier, later string
		hidden         bool
	}{
		{"priority: low", "ports: 53", true},
		{"ports: 53", "priority: low", false},
		{"ports: 53", "ports: 53, protocol: udp", true},
		{"ports: 53, protocol: udp", "ports: 53", false},
		{"ports: [10-19, 20-30]", "ports: [15-25]", true},
		{"ports: [10-19, 21-30]", "ports: [15-25]", false},
		{"ports: 0-65535", "protocol: udp", false}, // later fragments
		{"protocol: tcp", "syn: true", true},
		{"syn: true", "protocol: tcp", false},
		{"protocol: icmp", "protocol: 58", true},
		{"source_ports: 53", "ports: 53", false},
		{"from: [10.0.0.0/9, 10.128.0.0/9]", "from: 10.0.0.0/8", true},
		{"from: 10.0.0.0/9", "from: 10.0.0.0/8", false},
		{"from: 10.0.0.0/8", "to: 10.0.0.0/8", false},
		{"to: [{file: lists/example.netset}]", "to: 198.51.100.7", true},
		{"from: 0.0.0.0/0", "ports: 1", false},
		{"from: [0.0.0.0/0, '::/0']", "ports: 1", true},
	} {
		_, err := parse(fmt.Sprintf("rules:\n- {name: a, %s}\n- {name: b, %s}", c.earlier, c.later))
		if c.hidden {
			wantInvalid(t, err, `p.yaml:3: rule "b" can never match, because rule "a"`)
		} else if err != nil {
			t.Errorf("%s, then %s: %v", c.earlier, c.later, err)
		}
	}
}

func numbered(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// excessive returns files that would cost a naive reader gigabytes, by what their errors say.
func excessive() map[string]string {
	const n = 4 << 20
	bomb := "allow: &a0 [192.0.2.1]\ndeny:\n"
	for i := range 40 {
		bomb += fmt.Sprintf("- &a%d [*a%d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	return map[string]string{
		"larger than 16 MiB":       strings.Repeat("#", MaxFileSize+1),
		"p.yaml:1: there are more": "deny: [" + strings.Repeat("1,", MaxFileSize/2-8),
		"unknown key":              strings.Repeat("#\n", 200_000) + "k: 1",
		"aliases expand":           bomb,
		"too many rules":           "rules:\n" + numbered(MaxRules+1, "- {name: r%d, ports: %[1]d}\n"),
		"items and keys":           "rules:\n" + numbered(100_000, "- {name: r%d, ports: 1}\n"),
		"more brackets":            strings.Repeat("[", n),
		"more brackets, items":     "deny: [" + strings.Repeat("a,", n) + "]",
		"not valid YAML":           "deny:\n" + strings.Repeat("\"a\"\n", 1<<20),
		"more keys":                "{" + strings.Repeat("a,", 100_000) + "}",
		"YAML tag":                 "deny:\n" + strings.Repeat("- !a\n", 30_000),
		"max depth":                strings.Repeat("[", 100_000),
		"nested more than 32":      strings.Repeat("- ", 5000) + "a",
		"more keys than":           numbered(30_000, "k%d: 1\n"),
		"a list stands where":      strings.Repeat("-\n", 50_000),
		"second YAML document":     strings.Repeat("---\na\n", 30_000),
		"stands where keys should": strings.Repeat("198.51.100.200\n", 500_000),
		"mapping values":           strings.Repeat("k", 1<<20) + ":\n" + strings.Repeat("- a\n", 10_000),
	}
}

func TestExcessiveInputIsRefusedCheaply(t *testing.T) {
	for want, text := range excessive() {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := parse(text)
		runtime.ReadMemStats(&after)
		wantInvalid(t, err, want)
		if spent := (after.TotalAlloc - before.TotalAlloc) >> 20; spent > 128 {
			t.Errorf("%s: refusing took %d MiB", want, spent)
		}
	}
}

func TestMemoryIsInProportionToTheInput(t *testing.T) {
	for _, item := range []string{"1.1.1.1,", "[a,b,c,d]           ,", "{a: b}          ,"} {
		text := "deny: [" + strings.Repeat(item, (256<<10)/len(item)) + "]"
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _ = parse(text)
		runtime.ReadMemStats(&after)
		if ratio := (after.TotalAlloc - before.TotalAlloc) / uint64(len(text)); ratio > 128 {
			t.Errorf("a list of %q took %d times its size", item, ratio)
		}
	}
}

func BenchmarkRefuseExcessiveInput(b *testing.B) {
	for name, text := range excessive() {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := parse(text); err == nil {
					b.Fatal("accepted")
				}
			}
		})
	}
}

func TestAPolicyMayOpenWithManyComments(t *testing.T) {
	if p := mustParse(t, "---\n"+strings.Repeat("# a remark\n", 10_000)+"rules: [{name: a}]"); len(p.Rules) != 1 {
		t.Errorf("got %d rules", len(p.Rules))
	}
}

func TestLargestPolicyLoads(t *testing.T) {
	const limit = "    - {per: source, rate: 5/s, burst: 9, algorithm: token-bucket, sources: 10, ipv4_prefix: 32, ipv6_prefix: 64, fleet: true}\n"
	p := mustParse(t, "rules:\n"+numbered(MaxRules, "- name: r%d\n  ports: [%[1]d]\n  ban: {after: 1, within: 1s, for: 1s}\n  limits:\n"+strings.Repeat(limit, MaxLimitsPerRule)))
	if len(p.Rules) != MaxRules || len(p.Rules[MaxRules-1].Limits) != MaxLimitsPerRule {
		t.Errorf("got %d rules", len(p.Rules))
	}
}

func TestLoad(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "list"), "192.0.2.1\n")
	path := writeFile(t, filepath.Join(dir, "p.yaml"), "deny: [{file: list}]")
	if p, err := Load(path, ""); err != nil || p.Deny[0].File != filepath.Join(dir, "list") {
		t.Errorf("got %v, %v; want the list beside the policy", p, err)
	}
	_, err := Load(path, "testdata")
	wantInvalid(t, err, "testdata/list: no such file")
	for _, text := range []string{"\ufeff\r\n", "# Managed by a template.\n", "--- # edge\n  # rules:\n...\n"} {
		_, err = Load(writeFile(t, path, text), "")
		wantInvalid(t, err, "is empty")
	}
	_, err = Load("/dev/zero", "")
	wantInvalid(t, err, "larger than 16 MiB")
}

func TestExamplesLoad(t *testing.T) {
	paths, _ := filepath.Glob("../examples/*.yaml")
	if len(paths) == 0 {
		t.Fatal("no examples")
	}
	for _, path := range paths {
		p, err := Load(path, "")
		if err != nil {
			t.Fatal(err)
		}
		wantRoundTrip(t, p)
	}
}

func TestStoredPolicyNeedsNoListEntries(t *testing.T) {
	stored, _ := json.Marshal(mustParse(t, everyKey))
	var p Policy
	err := errors.Join(json.Unmarshal(stored, &p), p.FetchListsFrom(func(string) ([]byte, error) {
		t.Error("a list was fetched")
		return nil, os.ErrNotExist
	}))
	edited := p.Clone()
	if err := errors.Join(err, edited.Set(Edit{Rule: "dns", Sources: 5}), edited.Validate()); err != nil {
		t.Fatal(err)
	}
	if changes := Diff(&p, edited); len(changes) != 1 || p.Hash() != mustParse(t, everyKey).Hash() {
		t.Errorf("got %v, and hash %s", changes, p.Hash())
	}
}

func TestValidateRefusesDamagedJSON(t *testing.T) {
	stored, _ := json.Marshal(mustParse(t, everyKey))
	for _, c := range [][2]string{
		{`"mode":"observe"`, `"mode":""`},
		{`"period":1000000000`, `"period":0`},
		{`"period":1000000000`, `"period":-1`},
		{`"count":50,`, `"count":18446744073709551615,`},
		{`"unit":"bytes"`, `"unit":"bits"`},
		{`"per":"capacity"`, `"per":"source"`},
		{`"per":"subnet"`, `"per":"capacity"`},
		{`"algorithm":"leaky-bucket"`, `"algorithm":"\u001b"`},
		{`"slices":60`, `"slices":-1`},
		{`"sources":1000000`, `"sources":-1`},
		{`"ipv6_prefix":40`, `"ipv6_prefix":129`},
		{`"protocols":[17]`, `"protocols":[256]`},
		{`"first":2200`, `"first":2300`},
		{`"priority":"high"`, `"priority":"top"`},
		{`"for":600000000000`, `"for":-5`},
		{`"count":1}`, `"count":-1}`},
		{`"count":1}`, `"count":4000000}`},
		{`"count":1}`, `"count":9223372036854775807}`},
		{`"digest":"`, `"digest":"../`},
		{`"allow":[`, `"allow":[{},`},
		{`"file":"/`, `"file":"`},
		{`"rules":[`, `"rules":[{"name":"all","priority":"low"},`},
	} {
		var p Policy
		if err := json.Unmarshal([]byte(strings.Replace(string(stored), c[0], c[1], 1)), &p); err != nil {
			t.Fatal(err)
		}
		wantInvalid(t, p.Validate())
	}
}

func FuzzPolicy(f *testing.F) {
	f.Add(strings.Replace(everyKey, "file: lists/scores.txt", "entries: 192.0.2.1", 1))
	for keys := range conditionSamples {
		f.Add("{signatures: off, capacity: auto, rules: [{name: a, until: 2100-01-01T00:00:00Z, " + keys + "}]}")
	}
	f.Add("capacity:\n- &a {rate: 5/s}\n- <<: *a\nallow: &b ['::1']\ndeny:\n- *b\n- entries: |\n    192.0.2.1\n")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(fold(text), "file") {
			return // it would read this machine's files
		}
		if p, err := parse(text); err != nil {
			wantInvalid(t, err, "p.yaml")
		} else {
			wantRoundTrip(t, p)
		}
	})
}

func FuzzStoredPolicy(f *testing.F) {
	stored, _ := json.Marshal(mustParse(f, everyKey))
	f.Add(stored)
	f.Fuzz(func(t *testing.T, stored []byte) {
		var p Policy
		if json.Unmarshal(stored, &p) != nil {
			return
		}
		if err := p.Validate(); err != nil {
			wantInvalid(t, err)
			return
		}
		Diff(nil, &p)
		if p.Allow, p.Deny = nil, nil; !strings.Contains(strings.ToLower(string(stored)), "digest") {
			wantRoundTrip(t, &p)
		}
	})
}
