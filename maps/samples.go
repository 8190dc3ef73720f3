package maps

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"os"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/policy"
)

// leaseTime is how long sampling goes on after a watcher's last Read.
const leaseTime = 3 * time.Second

// defaultSampleRate is the most samples a second that a watcher gets, unless it asks otherwise.
const defaultSampleRate = 25_000

// recordHeader is what the kernel puts ahead of each record in a ring.
const recordHeader = 8

// readsPerSecond is how often a watcher must read for its ring to stay half empty.
const readsPerSecond = 4

// Interest says what a watcher wants.
type Interest struct {
	// Rate is about the most samples a second, from all CPUs together. Below it every packet is one.
	Rate int
	// Frames asks for a longer start of each frame than conditions can reach.
	Frames bool
	// SkipPassed and SkipDropped leave packets out. One that is only observed counts as both.
	SkipPassed, SkipDropped bool
}

func (i Interest) lease() bpf.Lease {
	lease := bpf.Lease{Stride: 1, FrameBytes: bpf.SampleHeadBytes, Fates: 1 << bpf.FateObserve}
	if i.Frames {
		lease.FrameBytes = bpf.SampleFrameBytes
	}
	if !i.SkipPassed {
		lease.Fates |= 1 << bpf.FatePass
	}
	if !i.SkipDropped {
		lease.Fates |= 1 << bpf.FateDrop
	}
	return lease
}

// Sample is one packet, picked at random.
type Sample struct {
	policy.Flow // its source is invalid if the packet is not IP

	Time           time.Time
	Weight         int // how many packets it stands for
	Length         int // of the frame; Flow.Length is that of the IP packet
	Rule           string
	Reason         Reason
	Rank           string // as in a Verdict
	Drop, Observed bool
	Frame          []byte // its first bytes, which a visitor may keep
}

// Watcher receives samples. It is for one goroutine.
type Watcher struct {
	maps   *Maps
	slot   uint32
	lease  bpf.Lease
	ring   *ebpf.Map
	reader *ringbuf.Reader

	rate int
	// What has been read since the stride was last steered.
	since            uint64
	samples, packets int
}

// Watch turns sampling on.
func (m *Maps) Watch(interest Interest) (w *Watcher, err error) {
	w = &Watcher{maps: m, lease: interest.lease(), rate: cmp.Or(interest.Rate, defaultSampleRate), since: m.clock.Now()}
	if w.slot, err = m.freeLease(); err != nil {
		return nil, err
	}
	if w.ring, err = m.newInner("rings", w.ringSize()); err != nil {
		return nil, err
	}
	if w.reader, err = ringbuf.NewReader(w.ring); err != nil {
		return nil, errors.Join(err, w.ring.Close())
	}
	w.reader.SetDeadline(time.Unix(1, 0)) // never wait
	if err := errors.Join(m.Rings.Put(w.slot, w.ring), w.renew()); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// ringSize is a power of two, as the kernel demands, and a whole number of pages.
func (w *Watcher) ringSize() uint32 {
	record := recordHeader + int(unsafe.Sizeof(bpf.Sample{})) + int(w.lease.FrameBytes)
	return 1 << bits.Len(uint(max(2*record*w.rate/readsPerSecond, 128<<10)))
}

// freeLease returns the slot whose lease ran out longest ago.
func (m *Maps) freeLease() (free uint32, err error) {
	oldest := m.clock.Now()
	err = fmt.Errorf("%d commands are already watching packets: stop a top or capture", bpf.MaxWatchers)
	for slot := range uint32(bpf.MaxWatchers) {
		var lease bpf.Lease
		if err := m.Leases.Lookup(slot, &lease); err != nil {
			return 0, err
		}
		if lease.Until < oldest {
			free, oldest, err = slot, lease.Until, nil
		}
	}
	return free, err
}

func (w *Watcher) renew() error {
	w.lease.Until = w.maps.clock.Now() + uint64(leaseTime)
	return w.maps.Leases.Put(w.slot, &w.lease)
}

// holdsSlot is false if the watcher was stopped for so long that another took its place.
func (w *Watcher) holdsSlot() bool {
	var held uint32
	own, err := idOf(w.ring)
	return err == nil && w.maps.Rings.Lookup(w.slot, &held) == nil && held == own
}

// Read visits the samples that have arrived, and does not wait for more. Call
// it at least four times a second, or the samples grow sparse.
func (w *Watcher) Read(visit func(Sample)) error {
	if w.maps.clock.Now() > w.lease.Until && !w.holdsSlot() {
		return errors.New("another command took over the samples while this one was stopped: start it again")
	}
	manifest, err := w.maps.Manifest()
	if err != nil {
		return err
	}
	rules := map[uint16]string{}
	for _, row := range manifest.Rows {
		rules[row.Index] = row.Rule
	}
	offset := w.maps.clock.UnixOffset()
	var record ringbuf.Record
	for left := w.reader.AvailableBytes(); left > 0; left -= len(record.RawSample) + recordHeader {
		if err := w.reader.ReadInto(&record); errors.Is(err, os.ErrDeadlineExceeded) {
			break
		} else if err != nil {
			return err
		}
		s := decodeSample(record.RawSample, rules, offset)
		w.samples, w.packets = w.samples+1, w.packets+s.Weight
		visit(s)
	}
	w.steer()
	return w.renew()
}

// SetRate changes the rate. It should be no more than the watcher began with, since its ring is sized for that.
func (w *Watcher) SetRate(rate int) { w.rate = rate }

// steer sets the stride that would have given the rate wanted, once there is enough to go by.
func (w *Watcher) steer() {
	now := w.maps.clock.Now()
	elapsed := time.Duration(now - w.since)
	if elapsed < time.Second/readsPerSecond && w.samples < w.rate/readsPerSecond {
		return
	}
	stride := math.Ceil(float64(w.packets) / elapsed.Seconds() / float64(w.rate))
	w.lease.Stride = uint32(min(max(stride, 1), bpf.MaxStride))
	w.since, w.samples, w.packets = now, 0, 0
}

func decodeSample(record []byte, rules map[uint16]string, unixOffset uint64) Sample {
	raw := &bpf.View[bpf.Sample](record)[0]
	s := Sample{
		Time: time.Unix(0, int64(raw.Time+unixOffset)), Weight: int(raw.Weight), Length: int(raw.Length),
		Rule: rules[raw.Row], Reason: reasons[raw.Reason], Rank: rankNames[raw.Rank],
		Drop: raw.Fate == bpf.FateDrop, Observed: raw.Fate == bpf.FateObserve,
		Frame: bytes.Clone(record[unsafe.Sizeof(*raw):][:raw.FrameBytes]),
	}
	s.Flow = frame.Parse(s.Frame, s.Length)
	return s
}

// Close turns this watcher's sampling off.
func (w *Watcher) Close() (err error) {
	if w.holdsSlot() {
		// In this order, since a free lease invites the next watcher.
		err = errors.Join(clearSlot(w.maps.Rings, w.slot), w.maps.Leases.Put(w.slot, &bpf.Lease{}))
	}
	return errors.Join(err, w.reader.Close(), w.ring.Close())
}
