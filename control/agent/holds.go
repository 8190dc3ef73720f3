package agent

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/capacity"
	"github.com/xdplimit/xdplimit/control/incident"
	"github.com/xdplimit/xdplimit/control/page"
	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/internal/backoff"
	"github.com/xdplimit/xdplimit/policy"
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

	gauge      capacity.Gauge
	controller capacity.Controller
	counted    map[sockets.Service]capacity.Flow
	readAt     time.Time
	logged     map[sockets.Service]time.Time // when each hold's beginning was last logged
	announced  map[sockets.Service]bool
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
	limiter, err := control.Open(a.BPFFS)
	if err != nil {
		return // the next look tells of it, or tries again
	}
	ctx, cancel := context.WithCancel(context.Background())
	h := &holder{
		log: a.Log, limiter: limiter, cancel: cancel, changed: make(chan struct{}, 1),
		logged: map[sockets.Service]time.Time{}, announced: map[sockets.Service]bool{},
	}
	h.status.Store(status)
	h.report.Store(&capacity.Report{Holds: []capacity.Hold{}})
	h.running.Go(func() { h.govern(ctx) })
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
			holds = append(holds, incident.Hold{Name: hold.Name(), Packets: hold.Rate})
		}
	}
	return holds
}

func (h *holder) govern(ctx context.Context) {
	for {
		holds, err := h.step()
		h.tell(slices.DeleteFunc(append([]capacity.Hold{}, holds...), capacity.Hold.Measuring), err)
		if !backoff.Sleep(ctx, h.controller.Pause()) {
			_ = h.limiter.SetHolds(nil, 0) // or else they lapse
			return
		}
	}
}

func (h *holder) step() ([]capacity.Hold, error) {
	status := h.status.Load()
	var indexes []int
	for _, i := range status.Interfaces {
		indexes = append(indexes, i.Index)
	}
	now := time.Now()
	flows, flowErr := h.flows(status.Mode)
	strains, err := h.gauge.Read(indexes)
	if err = errors.Join(flowErr, err); err != nil {
		return nil, err
	}
	holds := h.controller.Advance(capacity.Reading{Length: now.Sub(h.readAt), Strains: strains, Flows: flows})
	if h.readAt = now; len(holds) == 0 && len(flows) == 0 {
		return nil, nil
	}
	var buckets []control.Hold
	for _, hold := range holds {
		buckets = append(buckets, control.Hold{Protocol: hold.Protocol, Port: hold.Port, SYN: hold.Protocol == policy.TCP, Rate: hold.Rate})
	}
	return holds, h.limiter.SetHolds(buckets, capacity.Lease)
}

// flows returns what each live hold has counted since the last call.
func (h *holder) flows(mode policy.Mode) (map[sockets.Service]capacity.Flow, error) {
	live, err := h.limiter.Holds()
	flows, counted := map[sockets.Service]capacity.Flow{}, map[sockets.Service]capacity.Flow{}
	for _, hold := range live {
		service := sockets.Service{Protocol: hold.Protocol, Port: hold.Port}
		total, before := capacity.Flow{Passed: float64(hold.Admitted), Refused: float64(hold.Refused)}, h.counted[service]
		flow := capacity.Flow{Passed: max(total.Passed-before.Passed, 0), Refused: max(total.Refused-before.Refused, 0)}
		if mode == policy.Observe {
			flow = capacity.Flow{Passed: flow.Passed + flow.Refused}
		}
		flows[service], counted[service] = flow, total
	}
	h.counted = counted
	return flows, err
}

// tell logs what has changed, and has the report published.
func (h *holder) tell(holds []capacity.Hold, err error) {
	report := &capacity.Report{Holds: holds}
	if err != nil {
		report.Problem = err.Error()
	}
	before := h.report.Swap(report)
	if err != nil && before.Problem == "" && !h.limiter.Detached() {
		h.log.Error("capacity auto cannot work", "error", err)
	}
	for _, hold := range holds {
		if time.Since(h.logged[hold.Service]) >= reminder {
			h.logged[hold.Service], h.announced[hold.Service] = time.Now(), true
			h.log.Warn("holding", "service", hold.Name(), "to", page.Count(hold.Rate)+" packets/s", "why", page.Evidence(hold))
		}
	}
	for _, old := range before.Holds {
		if h.announced[old.Service] && !slices.ContainsFunc(holds, func(hold capacity.Hold) bool { return hold.Service == old.Service }) {
			delete(h.announced, old.Service)
			h.log.Info("holding ended", "service", old.Name())
		}
	}
	if len(holds) != len(before.Holds) {
		select {
		case h.changed <- struct{}{}:
		default:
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
