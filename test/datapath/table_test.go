package datapath

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/maps"
)

// A source that has been pushed out and has not been heir for five seconds gets a packet for free.
func TestNoSourceExceedsItsLimitInAFullTable(t *testing.T) {
	b := newBox(t)
	const seconds, firstVisits = 10, 2
	for algorithm, most := range map[string]int{"token-bucket": 5 + 5*seconds, "fixed-window": 5 * seconds} {
		b.start(limited("{rate: 5/s, sources: 10, algorithm: " + algorithm + "}"))
		before := b.counters().SharedBuckets
		random, passed, packets := rand.New(rand.NewPCG(3, 4)), make([]int, 2000), sized(100_000, 8000)
		for range packets {
			source := random.IntN(len(passed))
			if random.IntN(2) == 0 {
				source %= 5 // the heavy ones, which the rest keep pushing out
			}
			passed[source] += b.offer(udp(nth(flooders, source), 53), 1, seconds*time.Second/time.Duration(packets))
		}
		if got := slices.Max(passed); got > most+firstVisits || got < most/4 {
			t.Errorf("%s: the luckiest source got %d, want most of %d and only its first visits more", algorithm, got, most)
		}
		if b.counters().SharedBuckets == before {
			t.Errorf("%s: no counter says that the table was full", algorithm)
		}
	}
}

func TestFullTableGoesOnLimitingAndKeepsBans(t *testing.T) {
	b := newBox(t)
	for _, algorithm := range []string{"token-bucket", "fixed-window", "sliding-window"} {
		b.start("rules: [{name: default, ban: {after: 5, within: 1s, for: 1h}, limits: [{rate: 3/min, sources: 20, algorithm: " + algorithm + "}]}]")
		b.expectPassed(udp(client4, 53), 10, 3)
		const sources, buckets = 1500, 96
		passed := 0
		for i := range sources {
			passed += b.offer(udp(nth(flooders, i), 53), 4, 0)
		}
		if want := sources + 2*buckets; passed < want-buckets/4 || passed > want {
			t.Errorf("%s: %d passed, want about %d: each first visit, and the rest of each bucket", algorithm, passed, want)
		}
		b.expectPassed(udp(client6, 53), 20, 1) // dropped for the debts of others, which earns no ban
		b.wait(2 * time.Minute)
		b.expect(udp(client4, 53), maps.Banned)
		b.expect(udp(client6, 53), maps.Within)
	}
}

func TestInnocentsAreUnharmedAtTheStatedSources(t *testing.T) {
	b := newBox(t)
	for _, algorithm := range sized([]string{"token-bucket", "fixed-window", "sliding-window"}, []string{"token-bucket"}) {
		sources, innocents := sized(100_000, 5000), sized(20_000, 5000)
		b.start(limited(fmt.Sprintf("{rate: 1/min, sources: %d, algorithm: %s}", sources, algorithm)))
		// The innocents count among the sources, since their buckets do not refill either.
		for i := range sources - innocents {
			b.send(udp(nth(flooders, i), 53))
		}
		passed := 0
		for i := range innocents {
			passed += b.offer(udp(nth(clients, i), 53), 1, 0)
		}
		expectNear(t, algorithm+": innocents admitted", passed, float64(innocents), 0.001)
	}
}
