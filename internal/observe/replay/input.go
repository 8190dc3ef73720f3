package replay

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/xdplimit/xdplimit/control"
)

const (
	// batches is how many are under way at once: enough to keep each stage of a replay busy.
	batches      = 8
	batchPackets = 1024
	batchBytes   = 256 << 10
)

// batch is packets that go through the stages of a replay together.
type batch struct {
	packets  []packet
	frames   []byte
	verdicts []control.Verdict
}

// input reads a capture ahead of the program.
type input struct {
	batches chan *batch // closed at the end; none is empty
	spare   chan *batch // takes them back
	err     error       // why the end came early; read it only after that

	stream  io.Reader
	ended   <-chan struct{}
	filling *batch
}

// readAhead reads until the capture or the context ends.
func readAhead(ctx context.Context, capture io.Reader) *input {
	stream := interruptible(ctx, capture)
	in := &input{batches: make(chan *batch, batches), spare: make(chan *batch, batches), stream: stream, ended: ctx.Done()}
	for range batches {
		in.spare <- &batch{frames: make([]byte, 0, batchBytes+frameHead)}
	}
	in.filling = <-in.spare
	go func() {
		defer close(in.batches)
		defer stream.Close()
		if err := in.readAll(); !errors.Is(err, io.EOF) {
			in.err = err
		}
		in.send()
	}()
	return in
}

func (in *input) readAll() error {
	packets, err := newReader(in)
	if err != nil {
		return err
	}
	packets.room = func() []byte { return in.filling.frames[len(in.filling.frames):] }
	for {
		p, err := packets.next()
		if err := cmp.Or(in.err, err); err != nil {
			return err
		}
		b := in.filling
		b.packets, b.frames = append(b.packets, p), b.frames[:len(b.frames)+len(p.frame)]
		if len(b.packets) == batchPackets || len(b.frames) >= batchBytes {
			in.send()
		}
	}
}

// Read first sends the packets so far, since a pipe may keep the next ones waiting.
func (in *input) Read(data []byte) (int, error) {
	in.send()
	return in.stream.Read(data)
}

// send swaps the batch for a spare one, unless it is empty. Once the context
// has ended, none may come back, so the reading ends here.
func (in *input) send() {
	if len(in.filling.packets) == 0 {
		return
	}
	select {
	case spare := <-in.spare:
		in.batches <- in.filling
		in.filling = spare
	case <-in.ended:
		in.err = context.Canceled
	}
	in.filling.packets, in.filling.frames = in.filling.packets[:0], in.filling.frames[:0]
}
