package maps

import (
	"bytes"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"os"
	"runtime"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/xdplimit/xdplimit/bpf"
)

// leaseTime is how long sampling goes on after a watcher's last Read.
const leaseTime = 3 * time.Second

// DefaultSampleRate is the most samples a second that a CPU takes, unless asked otherwise.
const DefaultSampleRate = 25_000

// Interest says what a watcher wants.
type Interest struct {
	// Frames asks only for packets that are dropped or observed, with their first bytes.
	Frames bool
	// Rate is the most samples a second that each CPU need take; below half of
	// it every packet is one. A watcher gets more while another asks for more.
	Rate int
}

// Sample is one packet, picked at random.
type Sample struct {
	Time             time.Time
	Weight           int        // how many packets it stands for
	Source           netip.Addr // invalid if it has none
	Protocol         int
	HasPorts         bool
	SourcePort, Port uint16
	Length           int
	Rule             string
	Reason           Reason
	Drop, Observed   bool
	Frame            []byte
}

// Watcher receives samples. It is for one goroutine.
type Watcher struct {
	maps   *Maps
	slot   uint32
	lease  bpf.Lease
	ring   *ebpf.Map
	reader *ringbuf.Reader
}

// Watch turns sampling on.
func (m *Maps) Watch(interest Interest) (w *Watcher, err error) {
	if interest.Rate == 0 {
		interest.Rate = DefaultSampleRate
	}
	w = &Watcher{maps: m, lease: bpf.Lease{
		SamplesPerRound: uint32(max(interest.Rate/bpf.SamplingRoundsPerSecond, 8)), WantsFrames: uint32(flag(1, interest.Frames)),
	}}
	if w.slot, err = m.freeLease(); err != nil {
		return nil, err
	}
	if w.ring, err = m.newInner("rings", ringSize(interest)); err != nil {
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

// ringSize holds a third of a second of samples from every CPU, within reason.
func ringSize(interest Interest) uint32 {
	record := int(unsafe.Sizeof(bpf.Sample{})) + 8
	if interest.Frames {
		record += bpf.SampleFrameBytes
	}
	size := max(interest.Rate, DefaultSampleRate) / 3 * record * runtime.NumCPU()
	return uint32(min(1<<bits.Len(uint(size)), 16*mebibyte))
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
// it at least four times a second, or some are lost.
func (w *Watcher) Read(visit func(Sample)) error {
	if w.maps.clock.Now() > w.lease.Until && !w.holdsSlot() {
		return errors.New("another command took over the samples while this one was stopped: start it again")
	}
	manifest, err := w.maps.Manifest()
	if err := errors.Join(err, w.renew()); err != nil {
		return err
	}
	rules := map[uint16]string{}
	for _, row := range manifest.Rows {
		rules[row.Index] = row.Rule
	}
	offset := w.maps.clock.UnixOffset()
	var record ringbuf.Record
	for left := w.reader.AvailableBytes(); left > 0; left -= len(record.RawSample) + 8 {
		if err := w.reader.ReadInto(&record); errors.Is(err, os.ErrDeadlineExceeded) {
			break
		} else if err != nil {
			return err
		}
		visit(decodeSample(record.RawSample, rules, offset))
	}
	return nil
}

func decodeSample(record []byte, rules map[uint16]string, unixOffset uint64) Sample {
	raw := &view[bpf.Sample](record)[0]
	s := Sample{
		Time: time.Unix(0, int64(raw.Time+unixOffset)), Weight: int(raw.Weight), Length: int(raw.Length),
		Protocol: int(raw.Protocol), Rule: rules[raw.Row], Reason: reasons[raw.Reason],
		Drop: raw.Fate == bpf.FateDrop, Observed: raw.Fate == bpf.FateObserve,
	}
	if raw.Flags&bpf.HasSource != 0 {
		s.Source = fromAddress(raw.From, raw.Flags&bpf.IsIPv6 != 0)
	}
	if raw.Flags&bpf.HasPorts != 0 {
		s.HasPorts, s.SourcePort, s.Port = true, raw.SourcePort, raw.Port
	}
	if raw.FrameBytes != 0 {
		s.Frame = bytes.Clone(record[unsafe.Sizeof(*raw):][:raw.FrameBytes])
	}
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
