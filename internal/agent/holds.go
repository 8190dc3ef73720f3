package agent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/capacity"
	"github.com/xdplimit/xdplimit/internal/observe/incident"
	"github.com/xdplimit/xdplimit/internal/page"
)

// holder runs "capacity: auto" for one limiter. It has goroutines of its own,
// since the agent's may be busy with a large list for longer than a lease.
type holder struct {
	log     *slog.Logger
	limiter *control.Limiter
	status  atomic.Pointer[control.Status]
	report  atomic.Pointer[capacity.Report]
	changed chan struct{}
	cancel  context.CancelFunc
	running sync.WaitGroup

	controller *capacity.Controller
	counted    map[control.Hold]control.Outcomes // by each hold's identity
	holding    bool
	logged     map[string]time.Time // when each hold's beginning was last logged
	announced  map[string]bool
}

// followCapacity starts or stops the holder, as the policy says.
func (a *agent) followCapacity(status *control.Status) {
	if !status.Policy.AutoCapacity {
		a.stopHolder()
		return
	}
	if a.holder != nil {
		a.holder.status.Store(status)
		return
	}
	limiter, err := a.openLimiter()
	if err != nil {
		return // the next look tells of it, or tries again
	}
	ctx, cancel := context.WithCancel(context.Background())
	h := &holder{
		log: a.Log, limiter: limiter, cancel: cancel, changed: make(chan struct{}, 1),
		logged: map[string]time.Time{}, announced: map[string]bool{},
	}
	h.controller = capacity.NewController(limiter, h.devices)
	h.status.Store(status)
	h.report.Store(&capacity.Report{Holds: []capacity.Hold{}})
	h.running.Go(func() { h.govern(ctx, a.sampler.batches) })
	go h.publish(ctx)
	a.holder = h
}

func (a *agent) stopHolder() {
	if a.holder != nil {
		a.holder.cancel()
		a.holder.running.Wait()
		a.holder = nil
	}
}

// holds returns what is being held, for the incident.
func (h *holder) holds() (holds []incident.Hold) {
	if h != nil {
		for _, hold := range h.report.Load().Holds {
			holds = append(holds, incident.Hold{Name: hold.Name(), Packets: hold.Rate, Evidence: page.Evidence(hold)})
		}
	}
	return holds
}

func (h *holder) devices() (indexes []int) {
	for _, i := range h.status.Load().Interfaces {
		indexes = append(indexes, i.Index)
	}
	return indexes
}

// govern wakes for each batch of samples, and whenever a queue is due to be read.
func (h *holder) govern(ctx context.Context, batches <-chan batch) {
	var due <-chan time.Time
	for countedAt := time.Now(); ; {
		var problem error
		select {
		case <-ctx.Done():
			_ = h.limiter.Plumbing().SetHolds(nil, 0) // or else they lapse
			return
		case b := <-batches:
			if b.end.After(countedAt) { // or else it was read before this holder began
				countedAt = b.end
				h.controller.Count(time.Now(), b.samples, b.length)
			}
		case <-due:
		case <-time.After(capacity.Heartbeat):
		}
		if stale := time.Since(countedAt); stale >= capacity.Lease {
			problem = errNoSamples
		} else if stale >= capacity.Heartbeat && h.standbyRefuses() { // it stays until samples show why
			due = nil
			continue
		}
		holds, next, err := h.step()
		if due = nil; !next.IsZero() {
			due = time.After(time.Until(next))
		}
		h.tell(slices.DeleteFunc(append([]capacity.Hold{}, holds...), capacity.Hold.Idle), cmp.Or(err, problem))
	}
}

var errNoSamples = errors.New("it gets no samples of the traffic")

func (h *holder) standbyRefuses() bool {
	live, _ := h.limiter.Plumbing().Holds() // the next step tells of a failure
	return slices.ContainsFunc(live, func(hold control.LiveHold) bool { return hold.Standby && hold.Refused > 0 })
}

func (h *holder) step() ([]capacity.Hold, time.Time, error) {
	flows, err := h.flows()
	if err != nil {
		return nil, time.Time{}, err
	}
	flowOf := func(hold capacity.Hold) capacity.Flow { return flows[hold.Bucket().Identity()] }
	holds, next := h.controller.Advance(time.Now(), flowOf, h.status.Load().Mode)
	var buckets []control.Hold
	for _, hold := range holds {
		buckets = append(buckets, hold.Bucket())
	}
	if h.holding || len(holds) > 0 {
		h.holding, err = len(holds) > 0, h.limiter.Plumbing().SetHolds(buckets, capacity.Lease)
	}
	return holds, next, err
}

// flows returns what each live hold has counted since the last call.
func (h *holder) flows() (map[control.Hold]capacity.Flow, error) {
	if !h.holding {
		h.counted = nil
		return nil, nil
	}
	live, err := h.limiter.Plumbing().Holds()
	flows, counted := map[control.Hold]capacity.Flow{}, map[control.Hold]control.Outcomes{}
	for _, hold := range live {
		id := hold.Identity()
		before := h.counted[id]
		if hold.Standby { // its counts start anew whenever it is set
			before = control.Outcomes{}
			h.logStandby(hold)
		}
		flows[id] = capacity.Flow{
			Passed: max(float64(hold.Admitted)-float64(before.Admitted), 0), Refused: max(float64(hold.Refused)-float64(before.Refused), 0),
		}
		counted[id] = hold.Outcomes
	}
	h.counted = counted
	return flows, err
}

// tell logs what has changed, and has the report published.
func (h *holder) tell(holds []capacity.Hold, err error) {
	report := &capacity.Report{Holds: holds, Concerns: h.controller.Concerns()}
	if err != nil {
		report.Problem = err.Error()
	}
	before := h.report.Swap(report)
	if err != nil && before.Problem == "" && !h.limiter.Detached() {
		h.log.Error("capacity auto cannot work", "error", err)
	}
	h.logHolds(before.Holds, holds)
	if len(holds) != len(before.Holds) || len(report.Concerns) != len(before.Concerns) {
		select {
		case h.changed <- struct{}{}:
		default:
		}
	}
}

func (h *holder) logStandby(hold control.LiveHold) {
	const name = "standby"
	if hold.Refused > 0 && h.logged[name].IsZero() {
		h.logged[name] = time.Now()
		h.log.Warn("the agent was kept from running, so the standby hold took effect", "to", page.Count(hold.Rate)+" packets/s", "refused_packets", hold.Refused)
	}
}

func (h *holder) logHolds(before, holds []capacity.Hold) {
	maps.DeleteFunc(h.logged, func(_ string, at time.Time) bool { return time.Since(at) >= reminder })
	for _, hold := range holds {
		if name := hold.Name(); h.logged[name].IsZero() {
			h.logged[name], h.announced[name] = time.Now(), true
			h.log.Warn("holding", "service", name, "to", page.Count(hold.Rate)+" packets/s", "why", page.Evidence(hold))
		}
	}
	for _, old := range before {
		if name := old.Name(); h.announced[name] && !slices.ContainsFunc(holds, func(hold capacity.Hold) bool { return hold.Name() == name }) {
			delete(h.announced, name)
			h.log.Info("holding ended", "service", name)
		}
	}
}

// publish is apart from govern, and nothing waits for it, since a note takes the commands' lock.
func (h *holder) publish(ctx context.Context) {
	defer h.limiter.Close()
	for ctx.Err() == nil {
		report := *h.report.Load()
		report.Time = time.Now()
		_ = report.Publish(h.limiter) // status then says that no agent is at work
		select {
		case <-ctx.Done():
		case <-h.changed:
		case <-time.After(capacity.ReportEvery):
		}
	}
	h.running.Wait()
}
