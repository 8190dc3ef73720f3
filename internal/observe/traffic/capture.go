package traffic

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/control"
)

// Capture receives a sample of packets, with their first bytes.
type Capture struct {
	limiter *control.Limiter
	watcher *control.Watcher
}

// Captured says how much a capture holds.
type Captured struct {
	Packets  uint64
	StandFor uint64 // about how many packets they were picked from
}

// NewCapture starts sampling the packets that pass, those that are dropped, or both.
func NewCapture(limiter *control.Limiter, passed, dropped bool) (*Capture, error) {
	watcher, err := limiter.Watch(control.Interest{Frames: true, SkipPassed: !passed, SkipDropped: !dropped})
	if err != nil {
		return nil, err
	}
	return &Capture{limiter, watcher}, nil
}

// Close stops sampling.
func (c *Capture) Close() error { return c.watcher.Close() }

// Write writes packets as pcapng until it has so many, or the context ends.
// They go out as they come, so that a reader on a pipe shows them at once.
func (c *Capture) Write(ctx context.Context, w io.Writer, most uint64) (done Captured, err error) {
	file, err := newFile(w)
	if err != nil {
		return done, err
	}
	var writeErr error
	visit := func(s control.Sample) {
		if done.Packets < most && writeErr == nil {
			writeErr = writeSample(file, &s)
			done.Packets++
			done.StandFor += uint64(s.Weight)
		}
	}
	for more := true; more; more = err == nil && done.Packets < most && ctx.Err() == nil {
		err = poll(ctx, c.limiter, c.watcher, visit)
		err = cmp.Or(writeErr, file.Flush(), err)
	}
	return done, err
}

// WriteSamples writes samples as a pcapng file.
func WriteSamples(w io.Writer, samples []control.Sample) error {
	file, err := newFile(w)
	for i := 0; i < len(samples) && err == nil; i++ {
		err = writeSample(file, &samples[i])
	}
	if err != nil {
		return err
	}
	return file.Flush()
}

func newFile(w io.Writer) (*pcapgo.NgWriter, error) {
	return pcapgo.NewNgWriterInterface(w,
		pcapgo.NgInterface{Name: "xdplimit", LinkType: layers.LinkTypeEthernet, SnapLength: bpf.SampleFrameBytes},
		pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "xdplimit"}})
}

func writeSample(file *pcapgo.NgWriter, s *control.Sample) error {
	verdict := "pass"
	if s.Drop {
		verdict = "drop"
	} else if s.Observed {
		verdict = "observed"
	}
	comment := fmt.Sprintf("verdict=%s reason=%s rule=%s weight=%d", verdict, s.Reason, cmp.Or(s.Rule, "-"), s.Weight)
	info := gopacket.CaptureInfo{Timestamp: s.Time, CaptureLength: len(s.Frame), Length: s.Length}
	return file.WritePacketWithOptions(info, s.Frame, pcapgo.NgPacketOptions{Comments: []string{comment}})
}
