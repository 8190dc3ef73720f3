package floods

import (
	"context"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/xdplimit/xdplimit/internal/frame"
)

// rising is a flood whose rate may change.
type rising struct{ rate, sent, lost atomic.Int64 }

// pace calls send for each batch. It does not make up for being held up, which no ring could take.
func (f *rising) pace(ctx context.Context, batch int, send func(), wait func(until time.Time)) {
	const mostBehind = 2 // batches
	for next := time.Now(); ctx.Err() == nil; wait(next) {
		send()
		f.sent.Add(int64(batch))
		gap := time.Duration(batch) * time.Second / time.Duration(f.rate.Load())
		next = next.Add(gap + max(time.Since(next)-mostBehind*gap, 0))
	}
}

// attacker prepares a flood, and returns what sends it.
type attacker func(*rig) func(context.Context, *rising)

func framesFrom(packet func(*rig) frame.Packet, source func() netip.Addr) attacker {
	spin := func(until time.Time) {
		for time.Now().Before(until) { // a sleep would be far too long
		}
	}
	return func(r *rig) func(context.Context, *rising) {
		m := r.newSender(packet(r), source).divertClients()
		return func(ctx context.Context, f *rising) {
			giveWay(r.t)
			if err := r.client.Do(func() error {
				f.pace(ctx, batchSize, func() { f.lost.Add(int64(m.sendBatch())) }, spin)
				return nil
			}); err != nil {
				r.t.Error(err)
			}
		}
	}
}

// requestsFrom has bots fetch the page with the kernel's own TCP, whether or not their last has come.
// They are as patient as new clients.
func requestsFrom(source func() netip.Addr) attacker {
	const batch, mostSockets = 4, 16_000
	return func(r *rig) func(context.Context, *rising) {
		return func(ctx context.Context, f *rising) {
			var bots errgroup.Group
			bots.SetLimit(mostSockets)
			f.pace(ctx, batch, func() {
				for range batch {
					bots.Go(func() error { r.visit(source(), newPatience); return nil })
				}
			}, func(until time.Time) { time.Sleep(time.Until(until)) })
			_ = bots.Wait() // none fails
		}
	}
}
