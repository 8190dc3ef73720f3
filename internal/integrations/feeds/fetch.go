// Package feeds keeps the lists that come from files and URLs up to date. It
// fetches them, keeps the last good copy of each, and holds back a change that
// looks like an accident.
package feeds

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/internal/base/secret"
	"github.com/xdplimit/xdplimit/internal/base/web"
	"github.com/xdplimit/xdplimit/policy"
	"github.com/xdplimit/xdplimit/policy/lists"
)

// Fetcher downloads lists.
type Fetcher struct {
	Silence  time.Duration // the longest wait for the next byte
	Total    time.Duration
	MostSize int64

	resolver *net.Resolver // nil for the host's
}

// Default has the stated limits.
var Default = Fetcher{Silence: 15 * time.Second, Total: 2 * time.Minute, MostSize: 256 << 20}

// Read returns what a file or a URL holds now.
func (f Fetcher) Read(ctx context.Context, feed policy.Feed) (*policy.Addresses, error) {
	read, err := f.read(ctx, feed, reading{})
	return read.Addresses, err
}

// read returns last if the server says that this is still right.
func (f Fetcher) read(ctx context.Context, feed policy.Feed, last reading) (reading, error) {
	if feed.URL == "" {
		entries, err := feed.ReadFile()
		return reading{Addresses: entries}, err
	}
	if host := feed.Host(); host != "" {
		entries, err := f.resolve(ctx, host)
		return reading{Addresses: entries}, err
	}
	if secret.IsName(feed.URL) {
		return reading{}, policy.Invalidf("%s is only the name under which a fleet knows a URL: write the whole URL", feed.URL)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, f.Total, fmt.Errorf("it takes longer than %s", f.Total))
	defer cancel()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	silence := time.AfterFunc(f.Silence, func() { abort(fmt.Errorf("the server has sent nothing for %s", f.Silence)) })
	defer silence.Stop()

	response, err := get(ctx, feed.URL, last.version)
	if err != nil {
		return reading{}, fmt.Errorf("cannot fetch %s: %w", feed.Name(), err)
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusNotModified && last.version != version{}:
		return last, nil
	case response.StatusCode != http.StatusOK:
		return reading{}, fmt.Errorf("cannot fetch %s: %w", feed.Name(), web.Refused(response))
	}
	entries, err := lists.Read(&body{Fetcher: f, response: response, silence: silence}, feed.Name(), feed.Select)
	return reading{entries, versionOf(response.Header)}, secret.Hide(secret.Hide(err, feed.URL), response.Request.URL.String())
}

func get(ctx context.Context, address string, last version) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, policy.CheckURL(address)
	}
	last.askIfChanged(request.Header)
	return web.Do(request)
}

// body holds a download to its limits.
type body struct {
	Fetcher
	response *http.Response
	silence  *time.Timer

	size        int64
	first, last byte
}

func (b *body) Read(p []byte) (int, error) {
	b.silence.Reset(b.Silence)
	n, err := b.response.Body.Read(p)
	if n > 0 {
		if b.size == 0 {
			b.first = p[0]
		}
		b.size, b.last = b.size+int64(n), p[n-1]
	}
	switch {
	case max(b.size, b.response.ContentLength) > b.MostSize:
		return 0, fmt.Errorf("it is larger than %d MiB", b.MostSize>>20)
	case errors.Is(err, io.EOF) && b.mayBeCut():
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}

// mayBeCut reports whether a download that gave no length stops in the middle of a
// line. That could turn 192.0.2.0/24 into 192.0.2.0/2. gzip has a check of its own.
func (b *body) mayBeCut() bool {
	const gzipStart = 0x1f
	r := b.response
	endsByClosing := r.ContentLength < 0 && len(r.TransferEncoding) == 0 && !r.Uncompressed && r.ProtoMajor == 1
	return endsByClosing && b.first != gzipStart && !strings.ContainsRune("\r\n}]", rune(b.last))
}
