package lists

import (
	"fmt"
	"strings"
	"testing"
)

func mustRead(t *testing.T, text string) *Addresses {
	t.Helper()
	addresses, err := Read(strings.NewReader(text), "list", "")
	if err != nil {
		t.Fatal(err)
	}
	return addresses
}

func numbered(count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "10.%d.%d.%d\n", i>>16, i>>8&255, i&255)
	}
	return text.String()
}

func TestCheckChange(t *testing.T) {
	for _, c := range []struct{ before, after, want string }{
		{numbered(299_568), numbered(4), "it has shrunk from 299568 entries to 4"},
		{numbered(100), numbered(49), "it has shrunk from 100 entries to 49"},
		{numbered(100), numbered(50), ""},
		{numbered(10), numbered(1), ""},
		{numbered(4), numbered(100_000), ""},
		{numbered(4), numbered(4) + "0.0.0.0/1", "it has gained a vast number of addresses, such as 0.0.0.0/1"},
		{numbered(4), "11.0.0.0/9\n12.0.0.0/9", "it has gained a vast number of addresses, such as 12.0.0.0/9"},
		{numbered(4), "11.0.0.0/9\n2000::/3", "it has gained a vast number of addresses, such as 2000::/3"},
		{"224.0.0.0/3", "224.0.0.0/3\n11.0.0.0/10\n2001:db8::/32", ""},
	} {
		got := ""
		if err := CheckChange(mustRead(t, c.before), mustRead(t, c.after)); err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%.30q to %.30q: got %q, want %q", c.before, c.after, got, c.want)
		}
	}
}

func TestCoverageCountsAnAddressOnce(t *testing.T) {
	got, err := mustRead(t, "0.0.0.0/0\n10.0.0.0/8\n255.255.255.255\n::1-::5\n::3-::9\n::4\n2001:db8::/64").Coverage()
	if err != nil || got.IPv4 != 1<<32 || got.IPv6.String() != "18446744073709551625" {
		t.Errorf("got %v, %v", got, err)
	}
}
