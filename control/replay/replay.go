// Package replay runs a capture through the shipped program, on the capture's
// clock. It touches no interface and no running limiter.
package replay

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/control"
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
	stream := interruptible(ctx, capture)
	defer stream.Close()
	packets, err := newReader(stream)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	// The first packet's time starts the program's clock.
	first, readErr := packets.next()
	if readErr != nil && !errors.Is(readErr, io.EOF) {
		return nil, cmp.Or(ctx.Err(), readErr)
	}
	o.Policy = orUnlimited(o.Policy)
	sandbox, err := control.NewSandbox(o.Policy, first.time)
	if err != nil {
		return nil, err
	}
	defer sandbox.Close()
	r := &run{Options: o, sandbox: sandbox, figures: newFigures(), detector: newDetector(first.time)}
	for p := first; readErr == nil; p, readErr = packets.next() {
		if err := r.judge(&p); err != nil {
			return nil, err
		}
	}
	if !errors.Is(readErr, io.EOF) && ctx.Err() == nil {
		return nil, readErr
	}
	counters, err := sandbox.Counters()
	if err != nil {
		return nil, err
	}
	r.detector.step(r.figures.capture.Last)
	return r.figures.report(counters, r.detector, o.Policy), ctx.Err()
}

// interruptible lets the context end a read that waits on a pipe.
func interruptible(ctx context.Context, in io.Reader) io.ReadCloser {
	out, feed := io.Pipe()
	go func() {
		defer context.AfterFunc(ctx, func() { feed.CloseWithError(ctx.Err()) })()
		_, err := io.Copy(feed, in)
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
	figures  *figures
	detector *detector
}

func (r *run) judge(p *packet) error {
	if r.isLocal(p.flow.Source) {
		r.figures.capture.LeftOut++
		return nil
	}
	p.time = r.figures.capture.advance(p.time)
	r.detector.advance(p.time)
	verdict, err := r.sandbox.Run(p.frame, p.length, p.time)
	if err != nil {
		return err
	}
	sample := p.sample(verdict)
	r.detector.tracker.Add(&sample)
	r.figures.add(p, &sample, verdict)
	if r.Each == nil {
		return nil
	}
	return r.Each(p.number, verdict)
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
