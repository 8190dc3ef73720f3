package feeds

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/xdplimit/xdplimit/internal/base/web"
	"github.com/xdplimit/xdplimit/policy"
	"github.com/xdplimit/xdplimit/policy/lists"
)

// version is how a server names what it sent, so that it need not send the same again.
type version struct {
	ETag         string `json:"etag,omitempty"`
	LastModified string `json:"last_modified,omitempty"`
}

func versionOf(header http.Header) version {
	v := version{header.Get("ETag"), header.Get("Last-Modified")}
	if v.LastModified == header.Get("Date") { // it may change again within that second
		v.LastModified = ""
	}
	return v
}

func (v version) askIfChanged(header http.Header) {
	if v.ETag != "" {
		header.Set("If-None-Match", v.ETag)
	}
	if v.LastModified != "" {
		header.Set("If-Modified-Since", v.LastModified)
	}
}

// reading is what a feed held at one time.
type reading struct {
	*policy.Addresses
	version version
}

// postponed is a feed whose server has asked to be left alone.
type postponed struct {
	feed  policy.Feed
	cause string
	until time.Time
}

func (p *postponed) Error() string {
	return fmt.Sprintf("cannot fetch %s: %s for no request before %s", p.feed.Name(), p.cause, p.until.Local().Format(time.DateTime))
}

// read is Fetcher.Read as publishers want it. It asks only for what differs from the copy, and not
// before the time that Retry-After gave. That time is stored, so that restarts and timers keep to it.
func (c Copies) read(ctx context.Context, f Fetcher, feed policy.Feed, now time.Time) (reading, error) {
	if feed.URL == "" {
		return f.read(ctx, feed, reading{})
	}
	waitName := lists.Digest([]byte(feed.URL)) + ".wait"
	if until := c.readWait(waitName); until.After(now) && until.Sub(now) <= 2*web.LongestWait { // or the clock was wrong
		return reading{}, &postponed{feed, "the server has asked", until}
	}
	kept, h := c.load(feed)
	read, err := f.read(ctx, feed, reading{kept, h.Version})
	if refusal, ok := errors.AsType[*web.Refusal](err); ok && refusal.Wait > 0 {
		until := now.Add(refusal.Wait)
		if waited := time.Now().Add(refusal.Wait); waited.After(until) { // the answer took time to come
			until = waited
		}
		_ = c.folder.WriteFile(waitName, []byte(until.Format(time.RFC3339Nano))) // without it, only this process waits
		return reading{}, &postponed{feed, refusal.Error() + ", and asks", until}
	}
	return read, err
}

func (c Copies) readWait(name string) time.Time {
	text, _ := c.folder.ReadFile(name)
	until, _ := time.Parse(time.RFC3339Nano, string(text))
	return until
}

// earliestRetry is the time before which a failed fetch must not be tried again.
func earliestRetry(err error, now time.Time, every time.Duration) time.Time {
	if p, ok := errors.AsType[*postponed](err); ok {
		return p.until
	}
	if refusal, ok := errors.AsType[*web.Refusal](err); ok && refusal.Code/100 == 4 { // the request itself is unwelcome
		return now.Add(min(every, time.Minute))
	}
	return time.Time{}
}
