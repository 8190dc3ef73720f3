package lab

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
)

// Ranges to forge sources from. No host of a lab is in them.
var (
	Forged4 = netip.MustParsePrefix("10.0.0.0/8")
	Forged6 = netip.MustParsePrefix("3fff::/20")
)

// longestFlood bounds a flood that names only a count.
const longestFlood = time.Minute

// Flood describes a stream of packets. It ends at Count or after For, and needs one of them.
type Flood struct {
	Packet  frame.Packet
	Sources netip.Prefix        // if set, each packet gets a random source from here
	Vary    func(*frame.Packet) // if set, it changes each packet
	Rate    int                 // packets a second, or zero for as many as one core can send
	Count   int
	For     time.Duration
}

// Flood sends on the host's Interface until the flood or the context ends, and returns how many
// packets it sent. A sender that was held up catches up, so the mean rate holds on a busy machine.
func (h *Host) Flood(ctx context.Context, flood Flood) (int, error) {
	wire, err := h.Wire(Interface)
	if err != nil {
		return 0, err
	}
	defer wire.Close()
	return wire.Flood(ctx, flood)
}

// Flood is Host.Flood on any link.
func (w *Wire) Flood(ctx context.Context, flood Flood) (sent int, err error) {
	if flood.Count <= 0 && flood.For <= 0 {
		return 0, errors.New("a flood needs a count or a duration")
	}
	if flood.Count <= 0 {
		flood.Count = math.MaxInt
	}
	if flood.For <= 0 {
		flood.For = longestFlood
	}
	var batch [64][]byte
	for start := time.Now(); sent < flood.Count && ctx.Err() == nil; {
		elapsed := time.Since(start)
		if elapsed >= flood.For {
			break
		}
		frames := batch[:min(flood.due(elapsed)-sent, len(batch))]
		if len(frames) == 0 {
			time.Sleep(time.Millisecond)
			continue
		}
		flood.fill(frames)
		if err := w.Send(frames...); err != nil {
			return sent, err
		}
		sent += len(frames)
	}
	return sent, nil
}

// due is how many packets should have left by now. The first leaves at once.
func (f *Flood) due(elapsed time.Duration) int {
	if f.Rate <= 0 {
		return f.Count
	}
	return min(f.Count, 1+int(elapsed.Seconds()*float64(f.Rate)))
}

func (f *Flood) fill(frames [][]byte) {
	for i := range frames {
		if f.Sources.IsValid() {
			f.Packet.Source = randomAddress(f.Sources)
		}
		if f.Vary != nil {
			f.Vary(&f.Packet)
		}
		frames[i] = f.Packet.Append(frames[i][:0])
	}
}

func randomAddress(prefix netip.Prefix) netip.Addr {
	address := prefix.Masked().Addr().As16()
	for i, free := len(address)-1, prefix.Addr().BitLen()-prefix.Bits(); free > 0; i, free = i-1, free-8 {
		address[i] |= byte(rand.Uint32() & (1<<min(free, 8) - 1))
	}
	return netip.AddrFrom16(address).Unmap()
}
