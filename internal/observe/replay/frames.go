package replay

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/xdplimit/xdplimit/control"
)

// Frames visits every packet of a capture as a sample that has no verdict. It
// loads no program, so it needs no privileges. A frame lasts only for its visit.
func Frames(ctx context.Context, capture io.Reader, visit func(*control.Sample)) error {
	stream := interruptible(ctx, capture)
	defer stream.Close()
	packets, err := newReader(stream)
	for err == nil {
		var p packet
		if p, err = packets.next(); err == nil {
			visit(new(p.sample(control.Verdict{})))
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return cmp.Or(ctx.Err(), err)
}

// sample returns the packet as a watcher would have been given it.
func (p *packet) sample(v control.Verdict) control.Sample {
	return control.Sample{
		Flow: p.flow, Time: p.time, Weight: 1, Length: p.length, Frame: p.frame[:p.kept],
		Rule: v.Rule, Reason: v.Reason, Rank: v.Rank, Drop: v.Drop, Observed: v.Observed,
	}
}
