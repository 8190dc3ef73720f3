package worlds

import (
	"flag"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

var (
	chosen   = flag.String("worlds", "", `the worlds to play: seeds, ranges, names or "named", with commas between`)
	bySecond = flag.Bool("seconds", false, "print each world second by second")
)

// reached returns the bar that the program is held to, where docs/performance.md says that it falls short of a promise.
func reached(w *World, v Verdict) float64 {
	switch {
	case v.Promise == FromOnset:
		return 0.93
	case v.Promise == Known && w.Flood.WarmUp.Rate > 0:
		return 0.99
	case w.Name == "5000-bots" && v.Who == "pages":
		return 0.88
	}
	return v.Least
}

func TestWorlds(t *testing.T) {
	for _, r := range judgeAll(t, "named,1-6") {
		for _, v := range r.Verdicts() {
			if v.Least = reached(r.World, v); v.Missed() {
				t.Errorf("world %s: %s", r.World.Name, v)
			}
		}
	}
}

func BenchmarkWorlds(b *testing.B) {
	var missed, worse int
	for _, r := range judgeAll(b, "1-200,one-8") {
		if slices.ContainsFunc(r.Verdicts(), Verdict.Missed) {
			missed++
		}
		worse += len(r.Worse())
	}
	b.ReportMetric(float64(missed), "worlds-missed")
	b.ReportMetric(float64(worse), "classes-worse")
}

// judgeAll plays worlds on every CPU, and prints each as soon as those before it are done.
func judgeAll(t testing.TB, usual string) []*Result {
	testbed.RequireRoot(t)
	if *chosen != "" {
		usual = *chosen
	}
	worlds := choose(t, usual)
	plays, next := make([]func() (*Result, error), len(worlds)), make(chan int, len(worlds))
	for i, w := range worlds {
		plays[i] = sync.OnceValues(func() (*Result, error) { return Judge(w) })
		next <- i
	}
	close(next)
	for range runtime.GOMAXPROCS(0) {
		go func() {
			for i := range next {
				_, _ = plays[i]() // the loop below gets the same values
			}
		}()
	}
	var results []*Result
	for _, play := range plays {
		r, err := play()
		testbed.Check(t, err)
		results = append(results, r)
		fmt.Println(r)
		if *bySecond {
			fmt.Print(r.Timeline())
		}
	}
	fmt.Print(Summary(results))
	return results
}

func choose(t testing.TB, list string) (worlds []*World) {
	for item := range strings.SplitSeq(list, ",") {
		named := slices.DeleteFunc(Named(), func(w *World) bool { return item != w.Name && (item != "named" || w.Slow) })
		if worlds = append(worlds, named...); len(named) > 0 {
			continue
		}
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(from, 10, 32)
		last, errLast := strconv.ParseUint(to, 10, 32)
		if errFirst != nil || errLast != nil || first > last {
			t.Fatalf("-worlds: %q is no seed, range such as 1-60, or name in named.go", item)
		}
		for seed := first; seed <= last; seed++ {
			worlds = append(worlds, Generate(seed))
		}
	}
	return worlds
}
