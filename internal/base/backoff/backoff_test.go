package backoff

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestGapsDoubleUpToFiveMinutes(t *testing.T) {
	var b Backoff
	var attempts []int
	for second := range 1200 {
		if b.Due(time.Unix(int64(second), 0)) {
			attempts = append(attempts, second)
		}
	}
	if diff := cmp.Diff([]int{0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 811, 1111}, attempts); diff != "" {
		t.Errorf("attempts (-want +got):\n%s", diff)
	}
}
