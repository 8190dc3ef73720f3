package replay

import (
	"slices"
	"time"
)

const (
	// maxSteps is the most steps that a Timeline has: they fit 80 columns.
	maxSteps = 64
	// fineSteps is the most that are kept while the capture's length is unknown.
	fineSteps = 100 * maxSteps
)

// Timeline is the packets in each step of a capture, from its first packet on.
type Timeline struct {
	Step     time.Duration `json:"step_ns"`
	Passed   []uint64      `json:"passed"`
	Dropped  []uint64      `json:"dropped"`
	Observed []uint64      `json:"observed"`
}

func newTimeline() Timeline {
	return Timeline{Step: time.Millisecond, Passed: []uint64{}, Dropped: []uint64{}, Observed: []uint64{}}
}

func (t *Timeline) add(since time.Duration, dropped, observed bool) {
	for since/t.Step >= fineSteps {
		t.coarsen(10)
	}
	step := int(since / t.Step)
	for len(t.Passed) <= step {
		t.Passed, t.Dropped, t.Observed = append(t.Passed, 0), append(t.Dropped, 0), append(t.Observed, 0)
	}
	if dropped {
		t.Dropped[step]++
	} else {
		t.Passed[step]++
	}
	if observed {
		t.Observed[step]++
	}
}

// finish picks the shortest round step that needs no more than maxSteps.
func (t *Timeline) finish() {
	for _, factor := range []int{1, 2, 5, 10, 20, 30, 50, 100} {
		if len(t.Passed) <= factor*maxSteps {
			t.coarsen(factor)
			return
		}
	}
}

func (t *Timeline) coarsen(factor int) {
	t.Step *= time.Duration(factor)
	for _, counts := range []*[]uint64{&t.Passed, &t.Dropped, &t.Observed} {
		merged := []uint64{}
		for group := range slices.Chunk(*counts, factor) {
			var sum uint64
			for _, count := range group {
				sum += count
			}
			merged = append(merged, sum)
		}
		*counts = merged
	}
}
