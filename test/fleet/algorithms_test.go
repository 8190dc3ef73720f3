package fleet_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

var otherAlgorithms = []policy.Algorithm{policy.FixedWindow, policy.SlidingWindow, policy.LeakyBucket}

// limitedBy only observes a leaky bucket, since not every kernel has the fq for its queue. The program meters alike.
func limitedBy(algorithm policy.Algorithm, per policy.Per, rate string) string {
	mode := policy.Enforce
	if algorithm == policy.LeakyBucket {
		mode = policy.Observe
	}
	return fmt.Sprintf("rules: [{name: app, mode: %s, ports: [9000], limits: [{per: %s, rate: %s, algorithm: %s, fleet: true}]}]", mode, per, rate, algorithm)
}

// counted returns how many packets the server has counted for a reason.
func (s *server) counted(reason control.Reason) float64 {
	return float64(s.status().Reasons[reason].Packets)
}

// admittedWhile returns what each server finds to be within the limit while a function runs.
func (r *rig) admittedWhile(meanwhile func()) rates {
	type reading struct {
		packets float64
		at      time.Time
	}
	read := func(s *server) reading { return reading{s.counted(maps.Within), time.Now()} }
	before := onEach(r, read)
	meanwhile()
	var admitted rates
	for i, after := range onEach(r, read) {
		admitted = append(admitted, (after.packets-before[i].packets)/limit/after.at.Sub(before[i].at).Seconds())
	}
	return admitted
}

func TestEachAlgorithmFollowsTheLoad(t *testing.T) {
	t.Parallel()
	for _, algorithm := range otherAlgorithms {
		t.Run(string(algorithm), func(t *testing.T) {
			t.Parallel()
			r := startRig(t, limitedBy(algorithm, policy.PerRule, "300/s"))
			for _, c := range [][2]rates{{{4, 0, 0.2}, {0.8, 0, 0.2}}, {{0, 4, 0.2}, {0, 0.8, 0.2}}} {
				r.offer(c[0]...)
				r.eventually(fmt.Sprint("the servers to admit ", c[1]), func() bool {
					return r.admittedWhile(func() { time.Sleep(2 * time.Second) }).near(c[1]...)
				})
			}
		})
	}
}

func TestASpentWindowIsNotGivenOutAgain(t *testing.T) {
	t.Parallel()
	const quota = 600
	r := startRig(t, limitedBy(policy.SlidingWindow, policy.PerRule, fmt.Sprint(quota, "/h")))
	admitted := 0
	take := func() {
		for _, s := range r.servers {
			admitted += s.sink.Take().Total()
		}
	}
	r.offer(2)
	r.eventually("one host to spend the window", func() bool { take(); return admitted >= quota*95/100 })
	r.offer(0, 0.05, 0.05) // so slow that a late exchange lets in few
	r.eventually("the other hosts to refuse", func() bool {
		return r.servers[1].counted(maps.Rule) > 0 && r.servers[2].counted(maps.Rule) > 0
	})
	if take(); admitted > quota*5/4 {
		t.Errorf("the fleet admitted %d of a window of %d", admitted, quota)
	}
}

// BenchmarkAlgorithms offers five times a limit, nine tenths of it to one host, which later changes every six
// seconds. It leaves out the first two seconds, in which a source is found and a bucket's burst is spent.
func BenchmarkAlgorithms(b *testing.B) {
	const phase = 6 * time.Second
	for _, algorithm := range append(otherAlgorithms, policy.TokenBucket) {
		for _, per := range []policy.Per{policy.PerRule, policy.PerSource} {
			b.Run(fmt.Sprint(algorithm, "/", per), func(b *testing.B) {
				r := startRig(b, limitedBy(algorithm, per, "300/s"))
				r.offer(4.5, 0.25, 0.25)
				time.Sleep(2 * time.Second)
				skewed := r.admittedWhile(func() { time.Sleep(3 * phase) })
				moving := r.admittedWhile(func() {
					for _, load := range []rates{{0.25, 4.5, 0.25}, {0.25, 0.25, 4.5}, {4.5, 0.25, 0.25}} {
						next := time.After(phase)
						r.offer(load...)
						<-next
					}
				})
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(skewed.total(), "skewed/limit")
				b.ReportMetric(moving.total(), "moving/limit")
			})
		}
	}
}
