package policy

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go4.org/netipx"
)

func entriesOf(t *testing.T, list List) string {
	t.Helper()
	entries, err := list.Entries()
	if err != nil {
		t.Fatal(err)
	}
	return nameEntries(entries)
}

func TestFeedKeys(t *testing.T) {
	var asked []Feed
	loader := Loader{Read: func(source Feed) (*Addresses, error) {
		asked = append(asked, source)
		return inline(t, "192.0.2.0/30").Addresses, nil
	}}
	const url = "https://me:secret@lists.example/secret/drop?key=secret"
	p, err := loader.parse([]byte("deny: [{url: "+url+", every: 6h, select: ZZ, except: [192.0.2.3, 192.0.2.2]}]\nallow: [{url: "+url+", select: ZZ}]"), "p.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if len(asked) != 1 || asked[0] != (Feed{URL: url, Select: "ZZ"}) || p.Deny[0].Every != 6*time.Hour || p.Allow[0].Every != time.Hour {
		t.Errorf("asked for %q, and got %+v", asked, p)
	}
	if got := entriesOf(t, p.Deny) + " / " + p.Deny.String(); got != "192.0.2.0/31 / 1 entry in https://lists.example/...ad2167 (ZZ)" {
		t.Errorf("got %s", got)
	}
	printed, _ := p.Format()
	if again, err := loader.parse(printed, "printed"); !p.Equal(again) {
		t.Errorf("%v in\n%s", err, printed)
	}
	for _, asJSON := range []bool{false, true} {
		printed, _ = p.FormatAs(Printing{Standalone: true, JSON: asJSON})
		if again, err := parse(string(printed)); !p.Equal(again) {
			t.Errorf("%v in\n%s", err, printed)
		}
	}
}

func TestMistakenFeeds(t *testing.T) {
	for item, want := range map[string]string{
		"{url: ftp://me:secret@example.com/a}":       "write it like https://",
		"{url: https://example.com/a, every: 1ms}":   "under a second",
		"{url: https://example.com/a, file: a}":      "both a file and a url",
		"{file: https://example.com/a}":              `write "url:"`,
		"https://me:secret@example.com/a":            `put "url:" before it`,
		"{file: lists/scores.txt, every: 1h}":        "every belongs to a url",
		"{file: lists/scores.txt, except: [1.2.3]}":  `except "1.2.3"`,
		"{file: lists/scores.txt, select: anything}": "remove \"select\"",
		"url https://me:secret@example.com/secret":   `"url https://..."`,
		"url: https://example.com/secret: a":         "not valid YAML",
		"{url:https://example.com?secret}":           "https://...",
		"{except: [192.0.2.1]}":                      "need a file or a url",
		"{}":                                         "names no list",
	} {
		_, err := parse("deny:\n  - " + item)
		if wantInvalid(t, err, "p.yaml:2: ", want); strings.Contains(fmt.Sprint(err), "secret") {
			t.Errorf("a password is shown: %v", err)
		}
	}
}

func TestAnExceptionOutlivesSavingAndARefresh(t *testing.T) {
	dir := t.TempDir()
	feed := writeFile(t, filepath.Join(dir, "feed"), "192.0.2.0/31\n")
	p := mustParse(t, fmt.Sprintf("deny: [{file: %q}]", feed))
	written := p.WrittenHash()
	for _, addr := range []string{"198.51.100.1", "192.0.2.1"} {
		if p.WrittenHash() != written {
			t.Error("removing what the feed does not hold changed the policy")
		}
		entry, _ := ParseRange(addr)
		if err := p.Deny.Remove([]netipx.IPRange{entry}); err != nil {
			t.Fatal(err)
		}
	}
	saved := wantRoundTrip(t, p)
	writeFile(t, feed, "192.0.2.0/31\n203.0.113.1\n")
	again := mustParse(t, saved)
	if got := entriesOf(t, again.Deny); got != "192.0.2.0, 203.0.113.1" || again.WrittenHash() != p.WrittenHash() {
		t.Errorf("got %s from\n%s", got, saved)
	}
}

func TestSavedEntriesStandInUntilTheFileChanges(t *testing.T) {
	dir := t.TempDir()
	feed := writeFile(t, filepath.Join(dir, "feed"), "192.0.2.1\n")
	path := writeFile(t, filepath.Join(dir, "p.yaml"), "deny: [{file: feed, entries: 192.0.2.9}]")
	for _, c := range []struct {
		text  string
		later time.Duration
		want  string
	}{{"192.0.2.1", -time.Hour, "192.0.2.9"}, {"<html>", time.Hour, "192.0.2.9"}, {"0.0.0.0/1", time.Hour, "192.0.2.9"}, {"192.0.2.2", time.Hour, "192.0.2.2"}} {
		if err := os.Chtimes(writeFile(t, feed, c.text), time.Time{}, time.Now().Add(c.later)); err != nil {
			t.Fatal(err)
		}
		if p, err := Load(path, ""); err != nil || entriesOf(t, p.Deny) != c.want {
			t.Errorf("%+v: got %v, %v", c, p, err)
		}
	}
}

func TestPrintedPolicyLoadsWhateverItsSize(t *testing.T) {
	entries := make([]netipx.IPRange, 220_000)
	for i := range entries {
		from := netip.MustParseAddr(fmt.Sprintf("2001:1db8:aaaa:bbbb:cccc:%x:%x:1111", 0x1000+i>>12, 0x1000+i&0xfff))
		entries[i] = netipx.IPRangeFrom(from, from.Next())
	}
	dir := t.TempDir()
	for asJSON, file := range map[bool]string{false: writeFile(t, filepath.Join(dir, "changed"), "192.0.2.1"), true: ""} {
		p := New()
		p.Deny = List{{File: file, Addresses: NewAddresses(entries)}}
		printed, err := p.FormatAs(Printing{JSON: asJSON})
		if err != nil || len(printed) <= MaxFileSize {
			t.Fatalf("printed %d bytes, %v", len(printed), err)
		}
		if again, err := Load(writeFile(t, filepath.Join(dir, "p.yaml"), string(printed)), ""); !p.Equal(again) {
			t.Errorf("JSON %t: another policy, or %v", asJSON, err)
		}
	}
}

func TestNoRefreshHidesARule(t *testing.T) {
	p := mustParse(t, "rules: [{name: a, from: [{file: /a, entries: 192.0.2.1}]}, {name: b, from: [{file: /b, entries: 192.0.2.2}]}]")
	for _, part := range p.FeedParts() {
		part.Addresses = NewAddresses(nil)
	}
	if err := p.Validate(); err != nil {
		t.Error(err)
	}
	wantRoundTrip(t, p)
}
