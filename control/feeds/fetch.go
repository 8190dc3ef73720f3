// Package feeds keeps the lists that come from files and URLs up to date. It
// fetches them, keeps the last good copy of each, and holds back a change that
// looks like an accident.
package feeds

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/policy"
	"github.com/xdplimit/xdplimit/policy/lists"
)

// Fetcher downloads lists. It verifies TLS against the system's authorities,
// and uses the proxy that the environment names.
type Fetcher struct {
	Silence  time.Duration // the longest wait for the next byte
	Total    time.Duration
	MostSize int64
}

// Default has the stated limits.
var Default = Fetcher{Silence: 15 * time.Second, Total: 2 * time.Minute, MostSize: 256 << 20}

const mostRedirects = 5

var client = &http.Client{
	Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10},
	CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		next.Header.Del("Referer") // it would pass on a key in the query
		switch {
		case len(earlier) > mostRedirects:
			return fmt.Errorf("it redirects more than %d times", mostRedirects)
		case earlier[len(earlier)-1].URL.Scheme == "https" && next.URL.Scheme != "https":
			return errors.New("it redirects from https to plain http")
		}
		return nil
	},
}

// Read returns what a file or a URL holds now.
func (f Fetcher) Read(ctx context.Context, feed policy.Feed) (*policy.Addresses, error) {
	if feed.URL == "" {
		return feed.ReadFile()
	}
	ctx, cancel := context.WithTimeoutCause(ctx, f.Total, fmt.Errorf("it takes longer than %s", f.Total))
	defer cancel()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	silence := time.AfterFunc(f.Silence, func() { abort(fmt.Errorf("the server has sent nothing for %s", f.Silence)) })
	defer silence.Stop()

	response, err := get(ctx, feed.URL)
	if err != nil {
		return nil, fmt.Errorf("cannot fetch %s: %w", feed.Name(), err)
	}
	defer response.Body.Close()
	return lists.Read(&body{Fetcher: f, response: response, silence: silence}, feed.Name(), feed.Select)
}

func get(ctx context.Context, address string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, policy.CheckURL(address)
	}
	request.Header.Set("User-Agent", "xdplimit")
	response, err := client.Do(request)
	if err != nil {
		return nil, withoutURL(err)
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, fmt.Errorf("the server answers %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return response, nil
}

// withoutURL rewords the HTTP client's errors, which quote URLs that may hold a key.
func withoutURL(err error) error {
	if named, ok := errors.AsType[*url.Error](err); ok {
		err = named.Err
	}
	if strings.Contains(err.Error(), "Location header") { // the client has no type for this one
		return errors.New("it redirects to something that is not a URL")
	}
	return err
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
