package lists

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go4.org/netipx"
	"golang.org/x/text/encoding/unicode"
)

const country = "198.51.100.0/24 203.0.113.0-203.0.113.191 2001:db8::/32"

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return packed.String()
}

// asSaved returns a text in the forms that editors and publishers save it in.
func asSaved(text string) map[string]string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	return map[string]string{
		"BOM": "\ufeff" + text, "CRLF": crlf, "CR": strings.ReplaceAll(text, "\n", "\r"), "UTF-16": utf16, "gzip": gzipped(text),
		"no last newline": strings.TrimSuffix(text, "\n"), "hard spaces": strings.ReplaceAll(text, " ", "\u00a0"),
		"trailing blanks": strings.ReplaceAll(text, "\n", " \t\n"),
	}
}

func wantError(t *testing.T, text string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%.100q:\n got %v\nwant an error with %s", text, err, want)
	}
}

// readList returns a list's entries with spaces between them.
func readList(text, selected string) (string, error) {
	addresses, err := Read(strings.NewReader(text), "list", Selection(selected))
	if err != nil {
		return "", err
	}
	var entries []string
	err = addresses.Each(func(r netipx.IPRange) { entries = append(entries, FormatRange(r)) })
	return strings.Join(entries, " "), err
}

func sample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(strings.TrimPrefix(string(data), "\ufeff"), "\r", "")
}

func listShapes(t testing.TB) map[string]string {
	const two = "192.0.2.1 192.0.2.9"
	return map[string]string{
		sample(t, "semicolons.txt"): "198.51.100.0/24 203.0.113.64/26 2001:db8:bad::/48",
		sample(t, "lines.json"):     "198.51.100.0/24 203.0.113.64/26 2001:db8:bad::/48",
		sample(t, "example.netset"): "198.51.100.0/24 203.0.113.7 203.0.113.64/26",
		sample(t, "scores.txt"):     "198.51.100.9 203.0.113.7",
		sample(t, "start-end.txt"):  "198.51.100.0/24 203.0.113.0/24",
		sample(t, "ipset.save"):     "198.51.100.0/25 203.0.113.7",
		sample(t, "typed.txt"):      "198.51.100.0/24 203.0.113.4/30 203.0.113.7 2001:db8:bad::1",

		sample(t, "registry-rows.txt"):      country,
		sample(t, "ipset-netmask.save"):     "198.51.100.0/24 203.0.113.0/24",
		sample(t, "word-netmask.txt"):       "192.0.2.0/24",
		sample(t, "provider.json"):          "192.0.2.0/24 198.51.100.0/24 2001:db8::/40",
		sample(t, "provider-one-line.json"): "192.0.2.0/24 2001:db8::/40",
		sample(t, "nginx.conf"):             "198.51.100.0/24 203.0.113.7",
		sample(t, "nft-set.txt"):            "198.51.100.0/24 203.0.113.4-203.0.113.9",

		`{"ip": "192.0.2.1", "route": {"prefix_length": 24}}`: "192.0.2.1",
		`{"count": 31, "data": ["192.0.2.2", "192.0.2.4"]}`:   "192.0.2.2 192.0.2.4",
		"192.0.2.1 0;\n192.0.2.9 0;\n":                        two,
		"192.0.2.1 1;\n192.0.2.9 2;\n":                        two,
		"192.0.2.1 0\n192.0.2.9 1\n":                          two,
		"ip,reply\n192.0.2.1,OK\n192.0.2.9,Not Found\n":       two,

		`["192.0.2.1","192.0.2.9"]`: two,
		`[{"ip": "192.0.2.1", "score": 9}, {"ip": "192.0.2.9", "via": "10.0.0.1"}]`:                                                        two,
		`{"result": {"ipv4_cidrs": ["192.0.2.1"], "ipv6_cidrs": ["::1"]}, "errors": []}`:                                                   "192.0.2.1 ::1",
		"{\"ip\": \"192.0.2.1\", \"peers\": [\"10.0.0.1\"]}\n# joined\n192.0.2.9\n":                                                        two,
		`{"network": "192.0.2.0", "prefix": 24} {"start_ip": "10.0.0.1", "end_ip": "10.0.0.2"}`:                                            "10.0.0.1-10.0.0.2 192.0.2.0/24",
		"[blocked]\n192.0.2.1,443\n192.0.2.9,80\n":                                                                                         two,
		"192.0.2.1 scanner.example\n192.0.2.9 ; seen along with 192.0.2.30\n":                                                              two,
		"192.0.2.1 via 198.51.100.1\n192.0.2.9 length 5\n":                                                                                 two,
		"src,dst,len\n192.0.2.1,198.51.100.1,60\n192.0.2.9,224.0.0.0,28\n":                                                                 two,
		"ip,allowed\n192.0.2.1,true\n192.0.2.9,true\n":                                                                                     two,
		`{"ip": "192.0.2.1", "data": {"gateway": "192.0.2.254"}}`:                                                                          "192.0.2.1",
		"IP Address\n192.0.2.1 host\n192.0.2.4 - 192.0.2.9\n":                                                                              "192.0.2.1 192.0.2.4-192.0.2.9",
		"network prefix_length\n192.0.2.0 24\n":                                                                                            "192.0.2.0/24",
		"\"arin\", \"ZZ\", \"ipv4\", \"192.0.2.0\", \"256\", \"20110414\"\n":                                                               "192.0.2.0/24",
		"ip,port,gateway\n192.0.2.0,80,192.0.2.254\n":                                                                                      "192.0.2.0",
		"192.0.2.1 allow\n192.0.2.9 ok\n":                                                                                                  two,
		"ip,score\n192.0.2.0,24\n":                                                                                                         "192.0.2.0",
		"ip score\n192.0.2.0 24\n":                                                                                                         "192.0.2.0",
		"192.0.2.1,32\n192.0.2.9,32\n":                                                                                                     two,
		"192.0.2.0,/24\n192.0.2.0 mask 24\n192.0.2.0 (255.255.255.0)\n192.0.2.0,x,255.255.255.0\n192.0.2.0 netmask=255.255.255.0\n":        "192.0.2.0/24",
		"2001:db8:: prefixlen 32\n":                                                                                                        "2001:db8::/32",
		"create a hash:ip bitmask 255.255.0.0\nadd a 10.1.2.3\n":                                                                           "10.1.0.0/16",
		"add bad_v4 192.0.2.1\nadd bad_v6 ::1\ncreate empty hash:ip\n":                                                                     "192.0.2.1 ::1",
		"deny 192.0.2.1; deny 192.0.2.9; # both\nallow all;\n":                                                                             two,
		"define bad = {\n192.0.2.1, # one\n192.0.2.9,\n}\n":                                                                                two,
		"add element inet filter bad { 192.0.2.1 timeout 1h comment \"a, b\", 192.0.2.9 }\n":                                               two,
		"table ip t {\nset p { type inet_service; elements = { 22 } }\nset a { type ipv4_addr; elements = { 192.0.2.1, 192.0.2.9 } }\n}\n": two,
		"ip,reason\n192.0.2.1,scan\n192.0.2.9,\"seen, with 192.0.2.3\"\n":                                                                  two,
		"\"id\",\"IP Address\"\n\"1\",\"192.0.2.1\"\n,,\n\"2\",\"192.0.2.9\"\n":                                                            two,
		"Export of 31.12.2026 12:30:00\n\nwho;ip\nSmith, J;192.0.2.1\n;192.0.2.9\n":                                                        two,
		"2026-12-31 10:00:00,192.0.2.1,443\n2026-12-31 10:00:01,192.0.2.9,80\n":                                                            two,
		"note,ip\nticket #5,192.0.2.1\n#6,192.0.2.7\nnote,ip\nx,192.0.2.9\n":                                                               two,
		"dst_ip,src_ip\n198.51.100.1,192.0.2.1\n198.51.100.1,192.0.2.9\n":                                                                  two,
		"ip,reporter\n192.0.2.1,198.51.100.1\n192.0.2.9,198.51.100.1\n":                                                                    two,
		"ip,note\n192.0.2.1,\"two\n192.0.2.7 lines\"\n192.0.2.9,5\" disk\n":                                                                two,
		"192.0.2.1 - scanner\n192.0.2.9 # was 192.0.2.3\n// 192.0.2.4\n":                                                                   two,
		"192.0.2.1\n\ufeff::ffff:192.0.2.9\u00a0\n192.0.2.1\n":                                                                             two,
		"192.0.2.1, 192.0.2.9, 192.0.2.1\n":                                                                                                two,
		"first_ip,last_ip\n192.0.2.1,192.0.2.9\n":                                                                                          "192.0.2.1-192.0.2.9",
		"192.0.2.1 – 192.0.2.9\n192.0.2.1 -192.0.2.9 remark\n":                                                                             "192.0.2.1-192.0.2.9",
		"network,prefix_length\n192.0.2.0,24\n":                                                                                            "192.0.2.0/24",
		"192.0.2.0 255.255.255.0\n192.0.2.0\t192.0.2.255\t24\n192.0.2.0 / 24\n":                                                            "192.0.2.0/24",
		"add a 10.0.0.0/8\nadd a 10.0.0.0/9 nomatch\nadd a 10.0.0.1\nadd a 10.0.0.2 comment \" nomatch\"\n":                                "10.0.0.1 10.0.0.2 10.128.0.0/9",
	}
}

func TestListShapes(t *testing.T) {
	for clean, want := range listShapes(t) {
		forms := asSaved(clean)
		forms["clean"], forms["upper case"] = clean, strings.ToUpper(clean)
		forms["title"] = "Our block list\n\n" + clean
		for form, text := range forms {
			if got, err := readList(text, ""); got != want {
				t.Errorf("%s of %q:\n got %s, %v\nwant %s", form, clean, got, err, want)
			}
		}
	}
}

func TestBadLists(t *testing.T) {
	for text, want := range map[string]string{
		sample(t, "error-page.txt"):    "not a list",
		sample(t, "only-comments.txt"): "no entries",
		sample(t, "typo.txt"):          `list:2: "203.0.113.256"`,

		"":                               "no entries",
		sample(t, "ipset-two-sets.save"): `separate lists ("bad", "trusted")`,
		sample(t, "comma-length.txt"):    "list:2: the number 25 beside 198.51.100.0 could be a length",
		sample(t, "hosts.txt"):           "hosts file",
		sample(t, "registry.txt"):        `separate lists ("YY", "ZZ")`,

		"192.0.2.0 24\n192.0.2.77 24\n":                   "could be a length",
		"arin|ZZ|ipv4|192.0.2.0|256.0|20110414|allocated": "a count",
		"ip,allowed\n192.0.2.1,true\n192.0.2.9,false":     `verdict of their own ("allowed=true")`,
		`{"ip": "192.0.2.1", "prefixes": ["10.0.0.0/8"]}`: "stands beside a list",
		"192.0.2.0;256":                                     "could be a length, a count",
		"2001:db8::\t32":                                    "could be a length",
		"ip,count\n192.0.2.0,256":                           "a count",
		`{"ip": "192.0.2.0", "size": 256}`:                  "a count",
		"127.0.0.1 ads.example":                             "hosts file",
		"192.0.2.0 netmask 0xffffff00":                      "could be a mask",
		"192.0.2.0/24 except 192.0.2.5":                     "exception",
		"192.0.2.0/24 nomatch":                              "verdict of their own",
		"net,except\n192.0.2.0/24,192.0.2.5":                "exception",
		`{"cidr": "192.0.2.0/24", "except": ["192.0.2.5"]}`: "stands beside a list",
		"192.0.2.1 through 192.0.2.9":                       "the end of a range",
		"192.0.2.1 - 9":                                     "the end of a range",
		"192.0.2.1,allow\n192.0.2.9,deny":                   `verdict of their own ("allow")`,
		"allow 192.0.2.1;\ndeny all;":                       "separate lists",
		`{"block": ["192.0.2.1"], "pass": ["192.0.2.9"]}`:   `separate lists ("block", "pass")`,
		`["192.0.2.1", "192.0.2.256"]`:                      `"192.0.2.256"`,
		`[["192.0.2.1", "192.0.2.9"]]`:                      "could be a range",
		`[["192.0.2.0", 24]]`:                               `"24"`,
		`{"origin": "192.0.2.1"}`:                           "may not be an entry",
		`{"status": "down"}`:                                "has no cidr",
		"{\"prefixes\": [\n\"192.0.2.1\",\n":                "cut short",
		"table ip t {\nset a {\nelements = { 192.0.2.1,":    "never closed",
		"set a { type ipv4_addr . inet_service; elements = { 192.0.2.1 . 22 } }": "more than an address",
		"table ip t { chain c { ip saddr 192.0.2.1 drop; } }":                    "outside any set",
		"ripencc|ZZ|ipv4|255.255.255.0|512|20110414|allocated":                   "a count",
		"\xfd7zXZ\x00":                        "unpack it",
		strings.Repeat("[", 100):              "nested too deeply",
		`["` + strings.Repeat("a", 3<<20):     "longer than 1 MiB",
		"block 192.0.2.1, 192.0.2.2":          `either "block 192.0.2.1" or "192.0.2.2"`,
		"src,dst\n192.0.2.256,198.51.100.1":   `list:2: "192.0.2.256"`,
		"src_ip,dst_ip\n,198.51.100.1":        "nothing in column 1",
		"192,0,2,1\n192.0.2.2":                "list:1: ",
		"404: Not Found":                      "not a list",
		"Your address 192.0.2.1 was blocked":  "list:1: ",
		"203.0.113.256\n192.0.2.1":            `list:1: "203.0.113.256"`,
		"203.0.113\n192.0.2.1":                `list:1: "203.0.113"`,
		"2001:db8:g::1\n192.0.2.1":            "list:1: ",
		"bad.example\n192.0.2.1":              "list:1: ",
		"192.0.2.1\nand so on":                "list:2: ",
		"192.0.2.0/33":                        `"192.0.2.0/33"`,
		"192.0.2.1 - 192.0.2.300":             `"192.0.2.1-192.0.2.300"`,
		"192.0.2.010":                         `"192.0.2.010"`,
		"192.0.2.1 192.0.2.9":                 "could be two addresses or a range",
		"a,b,c\nx,192.0.2.1,192.0.2.9":        `head one column "source"`,
		"id,ip\n1,192.0.2.1\n2,":              "list:3: ",
		"ip,note\n192.0.2.1,\"open\n10.0.0.1": "never closed",
		`{"error": "slow down"}`:              "slow down",
		"{\"cidr\":\"192.0.2.0/24\"}\n{\"cid": "list:2: ",
		"\x1f\x8b\x08\x00":                    "cannot read list",
		strings.Repeat("1", 2<<20):            "longer than 1 MiB",
	} {
		_, err := readList(text, "")
		wantError(t, text, err, want)
	}
}

func TestWhatMayChangeAnEntryIsNeverSkipped(t *testing.T) {
	for want, texts := range map[string][]string{
		"could be a mask": {
			"network,wildcard\n192.0.2.0,0.0.0.255", "192.0.2.0 wildcard 0.0.0.255", `{"ip": "192.0.2.0", "hostmask": "0.0.0.255"}`,
			"192.0.2.0 255.255.255.0 10.0.0.1", "192.0.2.0,192.0.2.255,10.0.0.1", "ip,broadcast\n192.0.2.0,192.0.2.255", "192.0.2.0 0xffffff00",
			`{"ip": "192.0.2.0", "net": {"mask": "255.255.255.0"}}`,
		},
		"could be a length": {
			"ip,pfx\n192.0.2.0,24", "start,amount\n192.0.2.0,256", `{"address": "192.0.2.0", "width": 24}`, "192.0.2.0 (256)",
			`{"ip": "192.0.2.0", "net": {"prefix_length": 24}}`, `[{"meta": {"block": {"size": 256}}, "ip": "192.0.2.0"}]`,
			`{"ip": "192.0.2.0", "mask": [24]}`, `{"prefix_length": 24, "addresses": ["192.0.2.0", "10.0.0.0"]}`,
			`[{"network": {"address": "192.0.2.0"}, "length": 24}]`,
		},
		"the end of a range": {"ip,ip_end\n192.0.2.1,192.0.2.9", `{"ip": "192.0.2.1", "end": "192.0.2.9"}`},
		"exception":          {"192.0.2.0/24 (except 192.0.2.5)", "192.0.2.0/24 apart from 192.0.2.5"},
		"list:1: ":           {"\x1b[32mcreate a hash:ip netmask 24\x1b[0m\nadd a 192.0.2.0"},
		"verdict of their own": {
			"ip,exclude\n192.0.2.0/24,0\n192.0.2.5,1", "192.0.2.0/24 block\n192.0.2.5 pass", "ip,action\n192.0.2.0/24,ban\n192.0.2.5,allow",
			"192.0.2.0/24\n192.0.2.5 whitelisted", "ip,note\n192.0.2.0/24,\n192.0.2.5,exempt",
			"192.0.2.0/24\n192.0.2.5 OK", "192.0.2.5 OK\n192.0.2.0/24 550 go away", "ip,note\n192.0.2.0/24,\n192.0.2.5,ok",
			"192.0.2.0/24 1;\n192.0.2.5 0;", "192.0.2.0/24 bad;\n192.0.2.5 \"\"; # ours",
		},
	} {
		for _, text := range texts {
			_, err := readList(text, "")
			wantError(t, text, err, want)
		}
	}
}

func TestSelect(t *testing.T) {
	const cloud = `{"values": [{"properties": {"addressPrefixes": ["192.0.2.1"]}, "name": "Front"},
		{"tags": ["Store"], "properties": {"addressPrefixes": ["192.0.2.9"]}}]}`
	for _, c := range []struct{ text, selected, want, complaint string }{
		{sample(t, "ipset-two-sets.save"), "bad", "198.51.100.0/24", ""},
		{sample(t, "registry.txt"), "ZZ", country, ""},
		{sample(t, "registry.txt"), "yy", "192.0.2.0/24", ""},
		{sample(t, "provider.json"), "CDN", "192.0.2.0/24 2001:db8::/40", ""},
		{sample(t, "nft-set.txt"), "blocked", "198.51.100.0/24 203.0.113.4-203.0.113.9", ""},
		{cloud, "front", "192.0.2.1", ""},
		{cloud, "store", "192.0.2.9", ""},
		{`{"hooks": ["192.0.2.1"], "web": ["192.0.2.9"]}`, "web", "192.0.2.9", ""},
		{"from,to,country\n10.0.0.0,10.0.0.9,ZZ\n10.1.0.0,10.1.0.9,YY\n", "ZZ", "10.0.0.0-10.0.0.9", ""},
		{"192.0.2.1,allowed\n192.0.2.9,blocked", "deny", "192.0.2.9", ""},
		{"allow 192.0.2.0/25;\ndeny 192.0.2.0/24;\nallow 192.0.2.200;", "deny", "192.0.2.128/25", ""},
		{"allow 192.0.2.1;\ndeny all;", "allow", "192.0.2.1", ""},
		{`[{"name": "a", "cidr": "192.0.2.0/24", "except": ["192.0.2.5"]}]`, "a", "", `"key=except"`},
		{sample(t, "registry.txt"), "XX", "", `select one of "YY", "ZZ"`},
		{sample(t, "provider.json"), "CND", "", `"CDN", "COMPUTE"`},
		{sample(t, "example.netset"), "bad", "", "nothing to select by"},
	} {
		for form, text := range asSaved(c.text) {
			got, err := readList(text, c.selected)
			if c.complaint != "" {
				wantError(t, text, err, c.complaint)
			} else if got != c.want {
				t.Errorf("%s in %s of %q:\n got %s, %v\nwant %s", c.selected, form, c.text, got, err, c.want)
			}
		}
	}
}

func TestGzipThatIsCutShortIsRefused(t *testing.T) {
	whole := gzipped(sample(t, "example.netset"))
	for size := 2; size < len(whole); size++ {
		_, err := readList(whole[:size], "")
		wantError(t, whole[:size], err, "cannot read list")
	}
}

func TestJSONMayBeOneLongLine(t *testing.T) {
	const count = 100_000
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, `"10.%d.%d.%d/32",`, i>>16, i>>8&255, i&255)
	}
	if got, err := Read(strings.NewReader(`{"addresses":[`+text.String()+`"::1"]}`), "list", ""); err != nil || got.Count != count+1 {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestTooLongAListIsRefused(t *testing.T) {
	_, err := readList(strings.Repeat("1.1.1.1\n", MaxEntries+1), "")
	wantError(t, "", err, "4 million")
}

func BenchmarkReadMillionEntries(b *testing.B) {
	var text strings.Builder
	random := rand.New(rand.NewPCG(1, 1))
	for range 1_000_000 {
		fmt.Fprintf(&text, "%d.%d.%d.%d\t3\n", random.IntN(224), random.IntN(256), random.IntN(256), random.IntN(256))
	}
	for b.Loop() {
		if _, err := Read(strings.NewReader(text.String()), "list", ""); err != nil {
			b.Fatal(err)
		}
	}
}

// The seeds have every format, so this fuzzes every reader.
func FuzzRead(f *testing.F) {
	for text := range listShapes(f) {
		f.Add(text, "")
	}
	f.Add(sample(f, "registry.txt"), "ZZ")
	f.Add(sample(f, "provider.json"), "CDN")
	f.Add("allow 192.0.2.1;\ndeny 192.0.2.0/24;", "deny")
	f.Add(gzipped(sample(f, "nft-set.txt")), "blocked")
	f.Add(geoDatabase(f), "DE")
	f.Add(azure, "Front")
	f.Add(lines(proxies), "NO")
	f.Fuzz(func(t *testing.T, text, selected string) {
		if entries, err := readList(text, strings.TrimLeft(selected, "\x00")); err == nil {
			if again, err := readList(strings.ReplaceAll(entries, " ", "\n"), ""); again != entries {
				t.Errorf("%q reads back as %q, %v", entries, again, err)
			}
		}
	})
}
