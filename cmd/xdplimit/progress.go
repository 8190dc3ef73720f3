package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xdplimit/xdplimit/internal/page"
)

// progress reads a file, and says how far it has come if that takes a while:
// in place on a terminal, and in a line now and then to anything else.
type progress struct {
	file     *os.File
	read     atomic.Int64
	done     chan struct{}
	reporter sync.WaitGroup
}

func startProgress(messages io.Writer, file *os.File) *progress {
	p := &progress{file: file, done: make(chan struct{})}
	p.reporter.Go(func() { p.report(messages) })
	return p
}

func (p *progress) Read(buffer []byte) (int, error) {
	n, err := p.file.Read(buffer)
	p.read.Add(int64(n))
	return n, err
}

func (p *progress) stop() {
	close(p.done)
	p.reporter.Wait()
}

func (p *progress) report(messages io.Writer) {
	const clearLine = "\r\x1b[K"
	every, format := 5*time.Second, "%s\n"
	if page.IsTerminal(messages) {
		every, format = 500*time.Millisecond, clearLine+"%s"
		defer fmt.Fprint(messages, clearLine)
	}
	for start := time.Now(); ; {
		select {
		case <-p.done:
			return
		case <-time.After(every):
			fmt.Fprintf(messages, format, p.describe(time.Since(start)))
		}
	}
}

func (p *progress) describe(taken time.Duration) string {
	read := p.read.Load()
	info, err := p.file.Stat()
	if err != nil || !info.Mode().IsRegular() || read == 0 || read > info.Size() {
		return "Read " + page.Bytes(read) + "."
	}
	share := float64(read) / float64(info.Size())
	left := time.Duration(float64(taken)/share) - taken
	return fmt.Sprintf("Read %d%% of %s, about %s left.", int(100*share), page.Bytes(info.Size()), page.Span(left))
}
