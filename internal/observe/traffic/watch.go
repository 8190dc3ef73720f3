package traffic

import (
	"context"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/backoff"
)

// pollEvery is well within the time that samples take to fill their ring.
const pollEvery = 50 * time.Millisecond

// poll waits a moment, and then hands over the samples that have arrived.
func poll(ctx context.Context, limiter *control.Limiter, watcher *control.Watcher, visit func(control.Sample)) error {
	backoff.Sleep(ctx, pollEvery)
	return orDetached(limiter, watcher.Read(visit))
}

// orDetached names the cause of whatever goes wrong once the limiter is gone.
func orDetached(limiter *control.Limiter, err error) error {
	if limiter.Detached() {
		return control.ErrNotAttached
	}
	return err
}
