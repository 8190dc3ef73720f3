package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/base/dns"
)

// parseWithNames parses a rule beside a file names.txt.
func parseWithNames(t *testing.T, rule, file string) (*Policy, error) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "names.txt"), []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	return Parse([]byte("rules: [{name: r, "+rule+"}]"), "p.yaml", dir)
}

const fromFile = "dns_name: [{file: names.txt}]"

func manyNames(count int) string {
	var file strings.Builder
	for i := range count {
		fmt.Fprintf(&file, "zone-%d.test\n", i)
	}
	return file.String()
}

func TestNamesAsPeopleWriteThem(t *testing.T) {
	want := []string{"example.com", "xn--bcher-kva.de"}
	for _, c := range [][2]string{
		{"dns_name: [EXAMPLE.com., Bücher.de, example.com]", ""},
		{`DNS-Name: 'ex\097mple.com, xn--bcher-kva.de'`, ""},
		{fromFile, "\ufeffDomain\r\n\r\n# ours\r\n\"Example.COM\",\r\n  bücher.de ; new\r\n"},
		{fromFile, "0.0.0.0 0.0.0.0\n0.0.0.0 example.com\n::1\tbücher.de"},
	} {
		p, err := parseWithNames(t, c[0], c[1])
		if err != nil {
			t.Fatal(err)
		}
		if names, err := p.Rules[0].DNSNames.All(); err != nil || !slices.Equal(nameTexts(names), want) {
			t.Errorf("%q gives %v, %v", c, names, err)
		}
	}
}

func TestMistakesAboutDNS(t *testing.T) {
	for _, c := range [][3]string{
		{"dns_name: '*.example.com'", "", "a name also matches all below it"},
		{"dns_name: a..b", "", "empty label"},
		{"dns_name: 192.0.2.1", "", "is an address"},
		{"dns_name: names.txt", "", "- file: names.txt"},
		{"dns_name: " + strings.Repeat("x", 64), "", "too long"},
		{"dns_name: " + strings.Repeat("x.", 126) + "xx", "", "too long"},
		{"dns_name: []", "", "is empty"},
		{fromFile, "example.com\nhttps://example.org/\n", "names.txt:2:"},
		{fromFile, "example.com example.org\n", "write a name a line"},
		{fromFile, "# nothing\n", "holds no names"},
		{fromFile, manyNames(100_001), "100,000 DNS names"},
		{"dns_type: [aaa]", "", "is not a DNS type"},
		{"dns_type: a, protocol: tcp", "", "only udp has"},
		{"truncate: true, protocol: tcp", "", "cannot match"},
		{"truncate: true, action: drop", "", "answers nothing"},
		{"limits: [{rate: 1/s, labels: 3}]", "", "labels belongs"},
		{"limits: [{rate: 1/s, per: domain, labels: 128}]", "", "from 1 to 127"},
		{"limits: [{rate: 1/s, per: domain, fleet: true}]", "", "cannot be shared"},
		{"limits: [{rate: 1/s, per: domain, ipv4_prefix: 8}]", "", "no prefixes"},
		{"dns_name: example.com}, {name: later, dns_name: www.example.com, dns_type: a", "", "can never match"},
	} {
		if _, err := parseWithNames(t, c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%.80s: got %v, want %q", c[0], err, c[2])
		}
	}
}

func TestPrintedNamesReadBack(t *testing.T) {
	const rule = `dns_name: [".", "true", '\027x.1', {file: names.txt}], dns_type: ["null", 0, any], truncate: true, limits: [{per: domain, labels: 3, rate: 1/s}]`
	p, err := parseWithNames(t, rule, manyNames(100))
	if err != nil {
		t.Fatal(err)
	}
	for _, how := range []Printing{{}, {JSON: true}, {Standalone: true}} {
		text, err := p.FormatAs(how)
		if again, err2 := Parse(text, "printed", ""); err != nil || err2 != nil || !again.Equal(p) {
			t.Errorf("%v, %v from\n%s", err, err2, text)
		}
	}
}

func FuzzNames(f *testing.F) {
	for _, text := range []string{"example.com.", `\046\000.A`, "bücher.de", "1.2.3.4."} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		name, err := dns.ParseName(text)
		if err != nil {
			return
		}
		again, err := dns.ParseName(name.String())
		asked, sound := dns.Parse(dns.Question{Name: name}.Query(0))
		if err != nil || again != name || !sound || asked.Name != name || !strings.HasSuffix(string(name), string(name.Domain())) {
			t.Errorf("%q is %q, which reads back as %q, %v and is asked as %q", text, string(name), string(again), err, string(asked.Name))
		}
	})
}
