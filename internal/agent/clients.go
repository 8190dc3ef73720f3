package agent

import (
	"log/slog"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/clients"
)

// publisher leaves the model of real clients where status, top and drop read it. That takes
// the limiter's lock, so it writes in the background, and the sampler never waits.
type publisher struct {
	models chan *clients.Model
	done   chan struct{}
	at     time.Time
	learnt int
}

func startPublisher(limiter *control.Limiter, log *slog.Logger) *publisher {
	p := &publisher{models: make(chan *clients.Model, 1), done: make(chan struct{})}
	go func() {
		defer close(p.done)
		failing := false
		for model := range p.models {
			err := model.Publish(limiter)
			if err != nil && !failing && !isDetached(err) {
				log.Error("cannot share what real clients send, so status checks its commands against older traffic", "error", err)
			}
			failing = err != nil
		}
	}()
	return p
}

// update publishes what is new every few seconds, or at once if that is urgent.
func (p *publisher) update(now time.Time, learner *clients.Learner, urgent bool) {
	const every = 5 * time.Second
	if learner.Learnt() == p.learnt || !urgent && now.Sub(p.at) < every {
		return
	}
	p.at, p.learnt = now, learner.Learnt()
	select {
	case <-p.models: // it is still waiting, and out of date
	default:
	}
	p.models <- learner.Model()
}

func (p *publisher) close() {
	close(p.models)
	<-p.done
}
