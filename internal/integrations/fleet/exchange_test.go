package fleet

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// settle lets hosts with these demands for one bucket exchange a few times.
func settle(t testing.TB, f *Fleet, rounds int, demands ...float64) (shares []float64) {
	t.Helper()
	shares = make([]float64, len(demands))
	for range rounds {
		for i, demand := range demands {
			a, err := f.exchange(t.Context(), request{host: fmt.Sprint(i), common: []claim{{bucket: "bucket", demand: demand}}})
			testbed.Check(t, err)
			shares[i] = a.grants[0].Share
		}
	}
	return shares
}

// waterLevel is max-min fairness, by sorting.
func waterLevel(demands []float64) float64 {
	left := 1.0
	for i, demand := range slices.Sorted(slices.Values(demands)) {
		if level := left / float64(len(demands)-i); demand > level {
			return level
		}
		left -= demand
	}
	return 1
}

func TestSharesAreMaxMinFair(t *testing.T) {
	t.Parallel()
	f, server := newFleet(t)
	demand := rapid.OneOf(rapid.Just(0.0), rapid.Float64Range(0, 0.3), rapid.Float64Range(0, 100))
	for seed := range 40 {
		server.Do("FLUSHALL")
		hosts := 1 + seed%12
		for change := range 3 {
			demands := rapid.SliceOfN(demand, hosts, hosts).Example(3*seed + change)
			level := waterLevel(demands)
			for i, share := range settle(t, f, 6, demands...) {
				near(t, fmt.Sprintf("what host %d of %.3g admits", i, demands), min(share, demands[i]), min(level, demands[i]), 0.001)
				if share < 1/float64(hosts) {
					t.Errorf("host %d of %.3g has %g, less than an equal share", i, demands, share)
				}
			}
		}
	}
}

func TestASuddenFloodEverywhereIsNotLentTheLimitManyTimes(t *testing.T) {
	t.Parallel()
	f, _ := newFleet(t)
	settle(t, f, 2, make([]float64, 100)...)
	var sum float64
	for _, share := range settle(t, f, 1, slices.Repeat([]float64{10}, 100)...) {
		sum += share
	}
	near(t, "the sum of shares after one round", sum, 1.5, 0.5)
}

func TestASourceIsDividedAmongTheHostsThatSeeIt(t *testing.T) {
	f, _ := newFleet(t)
	settle(t, f, 1, make([]float64, 10)...)
	claimSource := func(host string) grant {
		a, err := f.exchange(t.Context(), request{host: host, sources: []claim{{bucket: "source", demand: 0.01}}})
		testbed.Check(t, err)
		return a.grants[0]
	}
	near(t, "the share of the only host that sees it", claimSource("0").Share, 1, 0)
	near(t, "the share of the second", claimSource("1").Share, 0.5, 0)
}

func TestASilentHostKeepsAnEqualShareAndNoMore(t *testing.T) {
	t.Parallel()
	f, server := newFleet(t)
	near(t, "the share of the last host", settle(t, f, 3, 0, 0, 5)[2], 1, 0)
	testbed.Eventually(t, "the others get what the silent host had", func() bool {
		time.Sleep(round / 4)
		return settle(t, f, 1, 5, 0)[0] > 0.5
	})
	near(t, "the share beside a silent host", settle(t, f, 2, 5, 0)[0], 2.0/3, 0.001)

	server.Do("ZINCRBY", f.prefix+"heard", -reserveFor.Milliseconds(), "2")
	near(t, "the share once that host is given up", settle(t, f, 2, 5, 0)[0], 1, 0)
}

func TestTheFirstHostBackInAnEmptiedRedisTakesOnlyItsPart(t *testing.T) {
	f, server := newFleet(t)
	settle(t, f, 1, 5, 5, 5)
	var b budget
	b.follow(testbed.Policy(t, "capacity: [{rate: 1000/s, fleet: true}]"))
	b.common[0].offered.rate = 5
	trade := func() grant {
		granted, _, err := b.trade(t.Context(), f, "0", nil)
		testbed.Check(t, err)
		return granted[0].grant
	}
	trade()
	server.Do("FLUSHALL")
	near(t, "the share at first", trade().Share, 1.0/3, 0.001)
	for range rememberRounds {
		trade()
	}
	near(t, "the share when no other host returns", trade().Share, 1, 0)
}

func TestRedisWorkDoesNotGrowWithTheFleet(t *testing.T) {
	t.Parallel()
	commandsEach := func(hosts int) float64 {
		f, server := newFleet(t)
		demands := slices.Repeat([]float64{1}, hosts)
		settle(t, f, 1, demands...)
		before := server.Info("total_commands_processed")
		settle(t, f, 1000/hosts, demands...)
		return (server.Info("total_commands_processed") - before) / 1000
	}
	near(t, "commands in an exchange among 1000 hosts", commandsEach(1000), commandsEach(10), 1.1)
}

func TestGarbageInTheLedgerHeals(t *testing.T) {
	t.Parallel()
	f, server := newFleet(t)
	spoil := map[string]func(key string){
		"wrong type":   func(key string) { server.Do("SET", key, "garbage") },
		"not a number": func(key string) { server.Admin.HSet(t.Context(), key, "=bucket", strings.Repeat("\xff", 32)) },
		"short":        func(key string) { server.Admin.HSet(t.Context(), key, "=bucket", "x", "0bucket", "y") },
		"epoch":        func(key string) { server.Admin.HSet(t.Context(), key, "epoch", "inf") },
	}
	for name, spoil := range spoil {
		settle(t, f, 2, 5, 5)
		for _, key := range server.Admin.Keys(t.Context(), "*").Val() {
			spoil(key)
		}
		testbed.Eventually(t, "shares recover from garbage: "+name, func() bool {
			return slices.Equal(settle(t, f, 3, 5, 5), []float64{0.5, 0.5})
		})
	}
}
