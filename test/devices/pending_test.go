//go:build vm

package devices

import (
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func (r *rig) leavesQueueChangesPending(t *testing.T) {
	testbed.Check(t, r.apply(t, "capacity: [{rate: 1k/s}]"))
	for _, text := range []string{queuePolicy, "capacity: [{rate: 2k/s}]"} {
		r.server.In(t, func() error {
			_, err := r.limiter.Apply(testbed.Policy(t, text), control.Options{ConfirmWithin: time.Hour})
			return err
		})
	}
	r.wantNoQueue(t)
	r.server.In(t, func() error {
		confirmed, err := r.limiter.Confirm()
		if !confirmed {
			t.Error("the change no longer waited to be confirmed")
		}
		return err
	})
}
