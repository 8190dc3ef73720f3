package agent

import (
	"context"
	"log/slog"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/backoff"
)

const (
	// sampleRate is what the agent reads in a second, on any host and in any flood.
	sampleRate = 4000
	readEvery  = 125 * time.Millisecond
)

// sampler is the agent's one reader of samples. It has a goroutine and a handle
// on the limiter of its own, so that a slow reload does not let signatures lapse.
type sampler struct {
	open      func() (*control.Limiter, error)
	log       *slog.Logger
	listeners []func(*control.Sample)
	batches   chan batch // of each read, for whoever takes them
}

// batch is the samples of a length of time.
type batch struct {
	samples []control.Sample
	end     time.Time
	length  time.Duration
}

// listen hands every sample to a function, on the sampler's goroutine. The
// function may keep the sample, but not change it. Call listen before start.
func (s *sampler) listen(visit func(*control.Sample)) { s.listeners = append(s.listeners, visit) }

// start samples whatever limiter runs, until the function that it returns is called.
func (s *sampler) start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.run(ctx)
	}()
	return func() {
		cancel()
		select {
		case <-done:
		case <-time.After(period): // it waits for another command's lock, and its lease will run out
		}
	}
}

func (s *sampler) run(ctx context.Context) {
	var logged string
	for more := true; more; more = backoff.Sleep(ctx, period) {
		if err := s.follow(ctx); err != nil && !isDetached(err) && err.Error() != logged {
			logged = err.Error()
			s.log.Error("cannot sample packets, so floods get no signatures", "error", err)
		}
	}
}

// follow samples one limiter until that fails or goes.
func (s *sampler) follow(ctx context.Context) error {
	limiter, err := s.open()
	if err != nil {
		return err
	}
	defer limiter.Close()
	watcher, err := limiter.Watch(control.Interest{Rate: sampleRate})
	if err != nil {
		return err
	}
	defer watcher.Close()
	detector := newDetector(limiter, s.log)
	defer detector.publisher.close()
	for readAt := time.Now(); err == nil && backoff.Sleep(ctx, readEvery) && !limiter.Detached(); {
		b := batch{end: time.Now()}
		b.length, readAt = b.end.Sub(readAt), b.end
		err = watcher.Read(func(sample control.Sample) {
			b.samples = append(b.samples, sample)
			detector.Add(&sample)
			for _, visit := range s.listeners {
				visit(&sample)
			}
		})
		select {
		case s.batches <- b:
		default:
		}
		if err == nil {
			err = detector.advance(time.Now())
		}
	}
	if limiter.Detached() {
		return control.ErrNotAttached
	}
	return err
}
