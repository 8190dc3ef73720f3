// Package replay runs a capture through the shipped program, on the capture's
// clock. It touches no interface and no running limiter.
package replay

import (
	"cmp"
	"context"
	"io"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// Options say how a capture is replayed.
type Options struct {
	// Policy may be nil: then one rule, with no limit, matches everything.
	Policy *policy.Policy
	// Local is the capturing host, whose own packets are left out.
	Local []netipx.IPRange
	// Each, if set, is called with every verdict. Numbers are the capture's own, from 1.
	Each func(number uint64, verdict control.Verdict) error
}

// Run replays a capture, in memory that does not grow with it. When the context
// ends it returns the report so far, along with the context's error.
func Run(ctx context.Context, capture io.Reader, o Options) (*Report, error) {
	reading, stop := context.WithCancel(ctx)
	defer stop()
	in := readAhead(reading, capture)
	// The first packet's time starts the program's clock.
	var start time.Time
	first := <-in.batches
	if first != nil {
		start = first.packets[0].time
	} else if in.err != nil {
		return nil, cmp.Or(ctx.Err(), in.err)
	}
	o.Policy = orUnlimited(o.Policy)
	sandbox, err := control.NewSandbox(o.Policy, start)
	if err != nil {
		return nil, err
	}
	defer sandbox.Close()
	r := &run{Options: o, sandbox: sandbox, figures: newFigures(), detector: newDetector(start)}
	if err := r.play(first, in); err != nil {
		return nil, err
	}
	if in.err != nil && ctx.Err() == nil {
		return nil, in.err
	}
	counters, err := sandbox.Counters()
	if err != nil {
		return nil, err
	}
	r.detector.step(r.capture.Last)
	return r.figures.report(r.capture, counters, r.detector, o.Policy), ctx.Err()
}

// interruptible lets the context end a read that waits on a pipe.
func interruptible(ctx context.Context, in io.Reader) io.ReadCloser {
	out, feed := io.Pipe()
	go func() {
		defer context.AfterFunc(ctx, func() { feed.CloseWithError(ctx.Err()) })()
		_, err := io.CopyBuffer(feed, in, make([]byte, readSize))
		feed.CloseWithError(err)
	}()
	return out
}

func orUnlimited(p *policy.Policy) *policy.Policy {
	if p == nil {
		p = policy.New()
		p.Rules = []policy.Rule{{Name: policy.DefaultRule, Priority: policy.Normal}}
	}
	return p
}

type run struct {
	Options
	sandbox  *control.Sandbox
	capture  Capture
	trials   []maps.Trial
	figures  *figures
	detector *detector
}

// play judges each batch, while earlier ones are searched for signatures and counted.
// Each of the three sees every packet in order, so the report owes nothing to chance.
func (r *run) play(first *batch, in *input) error {
	judged, searched := make(chan *batch, batches), make(chan *batch, batches)
	var stages sync.WaitGroup
	stages.Go(func() {
		defer close(searched)
		relay(judged, searched, func(s *control.Sample, _ *control.Verdict) { r.detector.add(s) })
	})
	stages.Go(func() { relay(searched, in.spare, r.figures.add) })
	defer stages.Wait()
	defer close(judged)
	for b := first; b != nil; b = <-in.batches {
		if err := r.judge(b); err != nil {
			return err
		}
		judged <- b
	}
	return nil
}

// relay visits the packets of each batch, and hands it on.
func relay(from <-chan *batch, to chan<- *batch, visit func(*control.Sample, *control.Verdict)) {
	var sample control.Sample // one for all, since it escapes to the heap
	for b := range from {
		for i := range b.packets {
			sample = b.packets[i].sample(b.verdicts[i])
			visit(&sample, &b.verdicts[i])
		}
		to <- b
	}
}

// judge takes the host's own packets out of a batch, and gives the rest their verdicts.
func (r *run) judge(b *batch) (err error) {
	read := len(b.packets)
	b.packets = slices.DeleteFunc(b.packets, func(p packet) bool { return r.isLocal(p.flow.Source) })
	r.capture.LeftOut += uint64(read - len(b.packets))
	r.trials = r.trials[:0]
	for i := range b.packets {
		p := &b.packets[i]
		p.time = r.capture.advance(p.time)
		if p.lostPorts {
			r.capture.LostPorts++
		}
		r.trials = append(r.trials, maps.Trial{Frame: p.frame, Length: p.length, At: uint64(p.time.UnixNano())})
	}
	b.verdicts, err = r.sandbox.RunAll(r.trials, b.verdicts[:0])
	for i := 0; err == nil && r.Each != nil && i < len(b.packets); i++ {
		err = r.Each(b.packets[i].number, b.verdicts[i])
	}
	return err
}

func (r *run) isLocal(source netip.Addr) bool {
	return slices.ContainsFunc(r.Local, func(local netipx.IPRange) bool { return local.Contains(source) })
}

// Capture says what was replayed, and what was odd about it.
type Capture struct {
	Packets uint64    `json:"packets"`
	LeftOut uint64    `json:"left_out"` // the capturing host's own
	First   time.Time `json:"first,omitzero"`
	Last    time.Time `json:"last,omitzero"`
	// OutOfOrder is the packets that were older than one before them, by at most StepBack.
	OutOfOrder uint64        `json:"out_of_order"`
	StepBack   time.Duration `json:"step_back_ns"`
	// LostPorts is the packets that the capture cut off ahead of their ports.
	LostPorts uint64 `json:"lost_ports"`
}

// advance counts a packet, and returns the time that it arrives. The clock never
// goes back, which would give a window's allowance twice.
func (c *Capture) advance(at time.Time) time.Time {
	if c.Packets++; c.Packets == 1 {
		c.First, c.Last = at, at
	}
	if at.Before(c.Last) {
		c.OutOfOrder++
		c.StepBack = max(c.StepBack, c.Last.Sub(at))
	} else {
		c.Last = at
	}
	return c.Last
}
