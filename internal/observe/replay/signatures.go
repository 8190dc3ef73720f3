package replay

import (
	"cmp"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/signature"
	"github.com/xdplimit/xdplimit/policy"
)

// mostListed is how many signatures a report has, of a flood that keeps changing.
const mostListed = 32

// detector looks for signatures on the capture's clock as the agent does, and remembers what it found.
type detector struct {
	tracker *signature.Tracker
	next    time.Time // of a step
	found   []finding // the longest held first
}

type finding struct {
	policy.Conditions
	words string
	steps int
}

func newDetector(start time.Time) *detector {
	return &detector{tracker: signature.NewTracker(start), next: start.Add(signature.Period)}
}

func (d *detector) add(s *control.Sample) {
	d.advance(s.Time)
	d.tracker.Add(s)
}

// advance takes the steps that are due before a packet. One will do for a whole silence.
func (d *detector) advance(now time.Time) {
	if now.Before(d.next) {
		return
	}
	d.step(d.next)
	if d.next = d.next.Add(signature.Period); !now.Before(d.next) {
		d.step(now)
		d.next = now.Add(signature.Period)
	}
}

func (d *detector) step(now time.Time) {
	d.tracker.Step(now)
	for _, c := range d.tracker.Signatures() {
		words := c.Describe()
		if at := slices.IndexFunc(d.found, func(f finding) bool { return f.words == words }); at >= 0 {
			d.found[at].steps++
		} else {
			d.found = append(d.found, finding{c, words, 1})
		}
	}
	slices.SortStableFunc(d.found, func(a, b finding) int { return cmp.Compare(b.steps, a.steps) })
	d.found = d.found[:min(len(d.found), mostListed)]
}

func (d *detector) signatures() (list signature.List) {
	for _, f := range d.found {
		list = append(list, f.Conditions)
	}
	return list
}
