package agent

import (
	"log/slog"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/clients"
	"github.com/xdplimit/xdplimit/internal/observe/signature"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/policy"
)

// detector keeps one limiter's signatures up with the floods that its samples show.
type detector struct {
	*signature.Tracker
	limiter *control.Limiter
	log     *slog.Logger
	next    time.Time // of a step
	setSome bool

	publisher *publisher
	published string // the signatures, in words, that the model was last published for

	// A flood that keeps changing must not fill the log.
	logged      map[string]bool
	loggedSince time.Time
}

func newDetector(limiter *control.Limiter, log *slog.Logger) *detector {
	now := time.Now()
	d := &detector{Tracker: signature.NewTracker(now), limiter: limiter, log: log, next: now.Add(signature.Period)}
	d.Clients, d.publisher = clients.NewLearner(clients.Read(limiter)), startPublisher(limiter, log)
	return d
}

// advance renews the signatures, if a step is due.
func (d *detector) advance(now time.Time) error {
	if now.Before(d.next) {
		return nil
	}
	d.next = now.Add(signature.Period - readEvery/2)
	p, err := control.Reread(d.limiter, (*control.Limiter).Policy)
	if err != nil {
		return err
	}
	d.Off = p.SignaturesOff
	d.Step(now)
	due := d.Due(p)
	d.publish(now, due)
	if len(due) == 0 && !d.setSome {
		return nil
	}
	d.setSome = len(due) > 0
	d.report(now, due)
	return d.limiter.Plumbing().SetSignatures(due, signature.Lease)
}

// publish is urgent for a new signature, since the packets that show it may be what refutes its command.
func (d *detector) publish(now time.Time, signatures signature.List) {
	words := page.Join(signatures, func(c policy.Conditions) string { return c.Describe() })
	d.publisher.update(now, d.Clients, words != d.published)
	d.published = words
}

// report logs each signature once in a while, and only so many.
func (d *detector) report(now time.Time, signatures signature.List) {
	const most, span = 16, 10 * time.Minute
	if d.logged == nil || now.Sub(d.loggedSince) > span {
		d.logged, d.loggedSince = map[string]bool{}, now
	}
	for _, c := range signatures {
		if words := c.Describe(); !d.logged[words] && len(d.logged) < most {
			d.logged[words] = true
			if command, objection := d.Clients.Model().Offer(&c); objection == "" {
				d.log.Warn("flood signature", "matches", words, "to_drop", command)
			} else {
				d.log.Warn("flood signature", "matches", words, "no_command_because", objection)
			}
		}
	}
}
