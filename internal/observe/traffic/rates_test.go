package traffic

import (
	"math"
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// host returns the nth address of 10.0.0.0/8.
func host(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
}

func send(s *SourceRates, rule string, source netip.Addr, second, count int) {
	for range count {
		s.Add(&Packet{Time: noon.Add(time.Duration(second) * time.Second), Source: source, Rule: rule, Length: 100, Weight: 1})
	}
}

func within(got, want, share float64) bool { return math.Abs(got-want) <= want*share }

func TestASourcesRateIsItsBusiestSecond(t *testing.T) {
	s := NewSourceRates()
	for second, share := range []int{2, 1, 4} {
		for n := 1; n <= 200; n++ {
			send(s, "dns", host(n), second, n/share)
		}
	}
	want := &PerSource{
		Sources: 200, Packets: Spread{100, 198, 200}, Bytes: Spread{10_000, 19_800, 20_000},
		PeakSource: "10.0.0.200", SourcesOneIn: 1, PacketsOneIn: 1,
	}
	if diff := cmp.Diff(want, s.Of("dns")); diff != "" {
		t.Error(diff)
	}
	if got := s.Of("web"); got != nil {
		t.Errorf("a rule with no traffic has %+v", got)
	}
}

func TestAnIPv6SourceIsA64(t *testing.T) {
	s := NewSourceRates()
	for _, addr := range []string{"2001:db8:0:1::1", "2001:db8:0:1::2", "2001:db8:0:2::1"} {
		send(s, "dns", netip.MustParseAddr(addr), 0, 1)
	}
	if got := s.Of("dns"); got.Sources != 2 || got.Packets.Peak != 2 || got.PeakSource != "2001:db8:0:1::/64" {
		t.Errorf("got %+v", got)
	}
}

func TestForgedSourcesTakeFixedMemoryAndLeaveOtherRulesExact(t *testing.T) {
	const forged = 400_000
	s := NewSourceRates()
	for n := range forged {
		send(s, "dns", host(n), 0, 1+n%50/49*2) // one in 50 sends three
		if n%100 == 0 {
			send(s, "dns", netip.MustParseAddr("203.0.113.9"), 0, 1)
			send(s, "web", host(n/100%1000), 0, 1)
		}
		if s.followed > sourcesKept || len(s.current.entries) > heaviestKept {
			t.Fatalf("it holds %d sources, and %d of this second", s.followed, len(s.current.entries))
		}
	}
	dns := s.Of("dns")
	if !within(float64(dns.Sources), forged, 0.03) || dns.SourcesOneIn == 1 || dns.PeakSource != "203.0.113.9" || dns.Packets != (Spread{1, 3, forged / 100}) {
		t.Errorf("the flooded rule has %+v", dns)
	}
	if web := s.Of("web"); web.Sources != 1000 || web.SourcesOneIn != 1 || web.Packets != (Spread{4, 4, 4}) {
		t.Errorf("the quiet rule has %+v", web)
	}
}
