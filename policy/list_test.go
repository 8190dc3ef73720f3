package policy

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go4.org/netipx"
)

func inline(t testing.TB, texts ...string) Part {
	t.Helper()
	var entries []netipx.IPRange
	for _, text := range texts {
		entry, err := ParseRange(text)
		if err != nil {
			t.Fatal(err)
		}
		entries = append(entries, entry)
	}
	return Part{Addresses: NewAddresses(entries)}
}

// readList returns a list's entries with spaces between them.
func readList(text string) (string, error) {
	addresses, err := ReadList(strings.NewReader(text), "list")
	if err != nil {
		return "", err
	}
	var entries []string
	err = addresses.Each(func(r netipx.IPRange) { entries = append(entries, FormatRange(r)) })
	return strings.Join(entries, " "), err
}

func sample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", "lists", name))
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

		"ip,reason\n192.0.2.1,scan\n192.0.2.9,\"seen, with 192.0.2.3\"\n":                                   two,
		"\"id\",\"IP Address\"\n\"1\",\"192.0.2.1\"\n,,\n\"2\",\"192.0.2.9\"\n":                             two,
		"Export of 31.12.2026 12:30:00\n\nwho;ip\nSmith, J;192.0.2.1\n;192.0.2.9\n":                         two,
		"2026-12-31 10:00:00,192.0.2.1,443\n2026-12-31 10:00:01,192.0.2.9,80\n":                             two,
		"note,ip\nticket #5,192.0.2.1\n#6,192.0.2.7\nnote,ip\nx,192.0.2.9\n":                                two,
		"dst_ip,src_ip\n198.51.100.1,192.0.2.1\n198.51.100.1,192.0.2.9\n":                                   two,
		"ip,reporter\n192.0.2.1,198.51.100.1\n192.0.2.9,198.51.100.1\n":                                     two,
		"ip,note\n192.0.2.1,\"two\n192.0.2.7 lines\"\n192.0.2.9,5\" disk\n":                                 two,
		"192.0.2.1 - scanner\n192.0.2.9 # was 192.0.2.3\n// 192.0.2.4\n":                                    two,
		"192.0.2.1\n\ufeff::ffff:192.0.2.9\u00a0\n192.0.2.1\n":                                              two,
		"192.0.2.1, 192.0.2.9, 192.0.2.1\n":                                                                 two,
		"first_ip,last_ip\n192.0.2.1,192.0.2.9\n":                                                           "192.0.2.1-192.0.2.9",
		"192.0.2.1 – 192.0.2.9\n192.0.2.1 -192.0.2.9 remark\n":                                              "192.0.2.1-192.0.2.9",
		"network,prefix_length\n192.0.2.0,24\n":                                                             "192.0.2.0/24",
		"192.0.2.0 255.255.255.0\n192.0.2.0\t192.0.2.255\t24\n192.0.2.0 / 24\n":                             "192.0.2.0/24",
		"add a 10.0.0.0/8\nadd a 10.0.0.0/9 nomatch\nadd a 10.0.0.1\nadd b 10.0.0.2 comment \" nomatch\"\n": "10.0.0.1 10.0.0.2 10.128.0.0/9",
	}
}

func TestListShapes(t *testing.T) {
	for clean, want := range listShapes(t) {
		forms := asSaved(clean)
		forms["clean"], forms["upper case"] = clean, strings.ToUpper(clean)
		forms["title"] = "Our block list\n\n" + clean
		for form, text := range forms {
			if got, err := readList(text); got != want {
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

		"":                                      "no entries",
		`["192.0.2.1","192.0.2.2","192.0.2.3"]`: "JSON array",
		"block 192.0.2.1, 192.0.2.2":            `either "block 192.0.2.1" or "192.0.2.2"`,
		"src,dst\n192.0.2.256,198.51.100.1":     `list:2: "192.0.2.256"`,
		"src_ip,dst_ip\n,198.51.100.1":          "nothing in column 1",
		"192,0,2,1\n192.0.2.2":                  "list:1: ",
		"404: Not Found":                        "not a list",
		"Your address 192.0.2.1 was blocked":    "list:1: ",
		"203.0.113.256\n192.0.2.1":              `list:1: "203.0.113.256"`,
		"203.0.113\n192.0.2.1":                  `list:1: "203.0.113"`,
		"2001:db8:g::1\n192.0.2.1":              "list:1: ",
		"bad.example\n192.0.2.1":                "list:1: ",
		"192.0.2.1\nand so on":                  "list:2: ",
		"192.0.2.0/33":                          `"192.0.2.0/33"`,
		"192.0.2.1 - 192.0.2.300":               `"192.0.2.1-192.0.2.300"`,
		"192.0.2.010":                           `"192.0.2.010"`,
		"192.0.2.1 192.0.2.9":                   "could be two addresses or a range",
		"a,b,c\nx,192.0.2.1,192.0.2.9":          `head one column "source"`,
		"id,ip\n1,192.0.2.1\n2,":                "list:3: ",
		"ip,note\n192.0.2.1,\"open\n10.0.0.1":   "never closed",
		`{"error": "slow down"}`:                "has no cidr",
		"{\"cidr\":\"192.0.2.0/24\"}\n{\"cid":   "list:2: ",
		"\x1f\x8b\x08\x00":                      "unpack it",
		strings.Repeat("1", 2<<20):              "longer than 1 MiB",
	} {
		_, err := readList(text)
		wantInvalid(t, err, want)
	}
}

func TestTooLongAListIsRefused(t *testing.T) {
	_, err := LoadList(writeFile(t, filepath.Join(t.TempDir(), "list"), strings.Repeat("1::\n", MaxListEntries+1)))
	wantInvalid(t, err, "4 million")
}

func BenchmarkLoadMillionEntries(b *testing.B) {
	var text strings.Builder
	random := rand.New(rand.NewPCG(1, 1))
	for range 1_000_000 {
		fmt.Fprintf(&text, "%d.%d.%d.%d\t3\n", random.IntN(224), random.IntN(256), random.IntN(256), random.IntN(256))
	}
	path := writeFile(b, filepath.Join(b.TempDir(), "list"), text.String())
	for b.Loop() {
		if _, err := LoadList(path); err != nil {
			b.Fatal(err)
		}
	}
}

func FuzzList(f *testing.F) {
	for text := range listShapes(f) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		entries, err := readList(text)
		if err != nil {
			wantInvalid(t, err)
		} else if again, err := readList(strings.ReplaceAll(entries, " ", "\n")); again != entries {
			t.Errorf("%q reads back as %q, %v", entries, again, err)
		}
	})
}

func TestFindNamesTheInnermostEntry(t *testing.T) {
	list := List{inline(t, "10.0.0.0/8"), {"/l", inline(t, "10.1.0.0/16", "0.0.0.0/0").Addresses}}
	for addr, want := range map[string]string{"10.1.2.3": "10.1.0.0/16 in /l", "::ffff:10.2.0.1": "10.0.0.0/8", "::1": "<nil>"} {
		if got, err := list.Find(netip.MustParseAddr(addr)); fmt.Sprint(got) != want || err != nil {
			t.Errorf("Find(%s) = %v, %v; want %s", addr, got, err, want)
		}
	}
}

// The addresses lie at the top of IPv4, where a step past the end would show.
func TestListEditsAgreeWithASet(t *testing.T) {
	const size = 32
	address := func(i int) netip.Addr { return netip.AddrFrom4([4]byte{255, 255, 255, byte(256 - size + i)}) }
	random := rand.New(rand.NewPCG(2, 2))
	list := List{{"/l", inline(t, "255.255.255.224/27").Addresses}}
	model := slices.Repeat([]bool{true}, size)
	for step := range 500 {
		adding := random.IntN(2) == 0
		var ranges []netipx.IPRange
		for range 1 + random.IntN(3) {
			first := random.IntN(size)
			last := min(size-1, first+random.IntN(6))
			ranges = append(ranges, netipx.IPRangeFrom(address(first), address(last)))
			copy(model[first:last+1], slices.Repeat([]bool{adding}, size))
		}
		edit := list.Remove
		if adding {
			edit = list.Add
		}
		if err := edit(ranges); err != nil {
			t.Fatal(err)
		}
		for i, want := range model {
			if entry, err := list.Find(address(i)); (entry != nil) != want || err != nil {
				t.Fatalf("step %d: %s is in %v, %v; want %t", step, address(i), entry, err, want)
			}
		}
	}
}
