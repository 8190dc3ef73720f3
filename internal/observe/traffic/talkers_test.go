package traffic

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/xdplimit/xdplimit/policy"
)

func TestTalkersAreExactWhenEveryPacketIsSeen(t *testing.T) {
	seen := NewTally()
	for i, source := range []string{"192.0.2.1", "192.0.2.1", "192.0.2.1", "192.0.2.2", "2001:db8:0:1::1", "2001:db8:0:1::2"} {
		seen.Add(&Packet{Source: netip.MustParseAddr(source), Protocol: policy.UDP, Port: 53, Length: 100, Dropped: i == 0, Weight: 1})
	}
	seen.Add(&Packet{Length: 60, Weight: 1})
	got := [][]Talker{talkers(seen, seen.sources, 2*time.Second, 2), talkers(seen, seen.subnets, 2*time.Second, 9), talkers(seen, seen.ports, 2*time.Second, 9)}
	want := [][]Talker{
		{{"192.0.2.1", Rate{1.5, 150}, 0.5, 0}, {"2001:db8:0:1::/64", Rate{1, 100}, 0, 0}},
		{{"192.0.2.0/24", Rate{2, 200}, 0.5, 0}, {"2001:db8::/48", Rate{1, 100}, 0, 0}},
		{{"udp/53", Rate{3, 300}, 0.5, 0}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestClientsBehindNAT64AreSourcesOfTheirOwn(t *testing.T) {
	seen := NewTally()
	for _, source := range []string{"64:ff9b::192.0.2.1", "64:ff9b::192.0.2.2"} {
		seen.Add(&Packet{Source: netip.MustParseAddr(source), Weight: 1})
	}
	got := seen.Talkers(time.Second, 9)
	if len(got.Sources) != 2 || got.Sources[0].Name != "64:ff9b::c000:201" || got.Subnets[0].Name != "64:ff9b::c000:200/120" {
		t.Errorf("got %+v", got)
	}
}

// Sources that start late must win their places from those that are there.
func TestOnlyTheHeavyStandOutAmongForgedSources(t *testing.T) {
	const samples, weight, heavy = 400_000, 64, 10
	random, seen := rand.New(rand.NewPCG(1, 2)), NewTally()
	sent := map[string]float64{}
	for i := range samples {
		source := host(heavy + random.IntN(1<<23))
		if i > samples/2 && i%20 == 0 {
			source = host(random.IntN(heavy))
			sent[source.String()] += weight
		}
		seen.Add(&Packet{Source: source, Weight: weight})
		if len(seen.sources.entries) > heaviestKept {
			t.Fatalf("it holds %d sources", len(seen.sources.entries))
		}
	}
	seen.trim()
	got := talkers(seen, seen.sources, time.Second, MaxTalkers)
	if len(got) != heavy {
		t.Fatalf("%d sources stand out, want %d", len(got), heavy)
	}
	for _, talker := range got {
		// Twice the standard error of a thousand samples is 6.3%.
		if !within(talker.Packets, sent[talker.Name], 0.01) || !within(talker.Margin, 0.063*talker.Packets, 0.1) {
			t.Errorf("%+v sent %v", talker, sent[talker.Name])
		}
	}
}

func TestALightVisitorIsNotSingledOutAmongForgedSources(t *testing.T) {
	for _, forged := range []int{0, 2000, 20_000} {
		seen := NewTally()
		for n := range forged {
			seen.Add(&Packet{Source: host(n << 8), Weight: 1})
		}
		for range 60 {
			seen.Add(&Packet{Source: netip.MustParseAddr("192.0.2.1"), Weight: 1})
		}
		got := seen.Talkers(time.Second, 10)
		if listed := len(got.Sources)+len(got.Subnets) > 0; listed != (forged == 0) {
			t.Errorf("among %d forged sources it lists %+v", forged, got)
		}
	}
}

func TestLostSamplesAreToldFromChance(t *testing.T) {
	for _, test := range []struct {
		packets, counted uint64
		lost             float64
	}{{3, 4, 0}, {99_000, 100_000, 0}, {101_000, 100_000, 0}, {25_000, 100_000, 0.75}} {
		seen := Tally{packets: test.packets, samples: 1}
		if got := seen.sampling(test.counted).Lost; got != test.lost {
			t.Errorf("%+v: lost %v", test, got)
		}
	}
}
