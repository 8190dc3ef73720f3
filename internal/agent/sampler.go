package agent

import (
	"context"
	"log/slog"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/backoff"
)

const (
	// The agent reads so many samples a second in a flood, and so many on an ordinary day, on any host.
	sampleRate, calmSampleRate = 4000, 1000
	readEvery                  = 125 * time.Millisecond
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

// nextRate takes it for a flood if a tenth of the packets were refused, which background noise seldom is.
func (b batch) nextRate() int {
	refused := 0
	for i := range b.samples {
		if b.samples[i].Drop || b.samples[i].Observed {
			refused++
		}
	}
	if 10*refused >= len(b.samples) {
		return sampleRate
	}
	return calmSampleRate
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
	// A limiter that has gone sends no samples, so the costly question is put only then.
	for readAt, expected := time.Now(), 0; err == nil && backoff.Sleep(ctx, readEvery) && (expected > 0 || !limiter.Detached()); {
		b := batch{end: time.Now(), samples: make([]control.Sample, 0, expected)}
		b.length, readAt = b.end.Sub(readAt), b.end
		err = watcher.Read(func(sample control.Sample) { b.samples = append(b.samples, sample) })
		expected = len(b.samples) * 5 / 4
		for i := range b.samples {
			detector.Add(&b.samples[i])
			for _, visit := range s.listeners {
				visit(&b.samples[i])
			}
		}
		watcher.SetRate(b.nextRate())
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
