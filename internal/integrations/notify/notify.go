// Package notify tells webhooks and programs of events. Whoever sends an event
// never waits, and no number of events makes more than a few messages.
package notify

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/xdplimit/xdplimit/internal/base/backoff"
)

const (
	// A receiver gets up to burst messages at once, and then one in each pace.
	burst = 10
	pace  = 5 * time.Minute
	// An attempt to deliver may take this long.
	patience = 20 * time.Second
	// At the end, messages that wait get this long to leave.
	farewell = 2 * time.Second
)

// retries are the pauses between attempts. They span minutes, since a flood may fill the uplink.
var retries = []time.Duration{2 * time.Second, 10 * time.Second, 30 * time.Second, 2 * time.Minute}

// Event is a message's JSON.
type Event struct {
	Event string    `json:"event"`
	Text  string    `json:"text"` // one line, which is what a chat's webhook shows
	Host  string    `json:"host"`
	Time  time.Time `json:"time"`
	// Skipped is how many events before this one were left out, as too many.
	Skipped  int `json:"skipped,omitempty"`
	Incident any `json:"incident,omitempty"`
	Bans     any `json:"bans,omitempty"`

	// Ready, if set, holds the message back for up to a second, until its receiver can find what it tells of.
	Ready <-chan struct{} `json:"-"`
}

// Receiver takes messages. Neither its name nor its errors hold a secret.
type Receiver interface {
	String() string
	// Deliver's error is an Again if another attempt may succeed.
	Deliver(ctx context.Context, event Event) error
}

// again marks a failure that is worth another attempt.
type again struct {
	error
	wait time.Duration // the least pause that the receiver asks for
}

// Notifier delivers events in order, to each receiver independently.
type Notifier struct {
	outboxes []*outbox
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

type outbox struct {
	Receiver
	log     *slog.Logger
	events  chan Event
	paidTo  time.Time // when the messages so far would all have left at the steady pace
	quietTo time.Time // the receiver has asked for no message before then
}

// Start returns a notifier, which logs what it cannot deliver.
func Start(receivers []Receiver, log *slog.Logger) *Notifier {
	ctx, cancel := context.WithCancel(context.Background())
	n := &Notifier{cancel: cancel}
	for _, receiver := range receivers {
		o := &outbox{Receiver: receiver, log: log, events: make(chan Event, burst), paidTo: time.Now()}
		n.outboxes = append(n.outboxes, o)
		n.running.Go(func() { o.run(ctx) })
	}
	return n
}

// Send queues an event, which must not change afterwards. It is for one goroutine.
func (n *Notifier) Send(event Event) {
	for _, o := range n.outboxes {
		o.put(event)
	}
}

// Close ends the notifier, after a moment for the messages that wait.
func (n *Notifier) Close() {
	for _, o := range n.outboxes {
		close(o.events)
	}
	defer time.AfterFunc(farewell, n.cancel).Stop()
	n.running.Wait()
	n.cancel()
}

// put makes room by leaving out the oldest event, since the newest says how things stand.
func (o *outbox) put(event Event) {
	for {
		select {
		case o.events <- event:
			return
		default:
		}
		select {
		case oldest := <-o.events:
			event.Skipped += 1 + oldest.Skipped
		default:
		}
	}
}

func (o *outbox) run(ctx context.Context) {
	for event := range o.events {
		if wait := max(time.Until(o.paidTo)-(burst-1)*pace, time.Until(o.quietTo)); wait > 0 {
			if !backoff.Sleep(ctx, wait) {
				return
			}
			event = o.newest(event)
		}
		o.paidTo = time.Now().Add(max(time.Until(o.paidTo), 0) + pace)
		if err := o.deliver(ctx, event); err != nil {
			o.log.Error("cannot notify; the message is lost", "to", o.String(), "event", event.Event, "error", err)
		}
	}
}

// newest skips to the last event that waits.
func (o *outbox) newest(event Event) Event {
	for {
		select {
		case next, open := <-o.events:
			if !open {
				return event
			}
			next.Skipped += 1 + event.Skipped
			event = next
		default:
			return event
		}
	}
}

func (o *outbox) deliver(ctx context.Context, event Event) error {
	if event.Ready != nil {
		select {
		case <-event.Ready:
		case <-time.After(time.Second):
		}
	}
	for attempt := 0; ; attempt++ {
		limited, cancel := context.WithTimeout(ctx, patience)
		err := o.Deliver(limited, event)
		cancel()
		again, worthIt := errors.AsType[again](err)
		if o.quietTo = time.Now().Add(again.wait); !worthIt || attempt == len(retries) {
			return err
		}
		if attempt == 0 {
			o.log.Warn("cannot notify; trying again", "to", o.String(), "event", event.Event, "error", err)
		}
		if !backoff.Sleep(ctx, max(retries[attempt], again.wait)) {
			return err
		}
	}
}
