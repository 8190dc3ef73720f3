// Package web makes HTTP requests as their servers ask, and with errors that hold no secret of the URL.
package web

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/internal/base/secret"
)

const mostRedirects = 5

// KeyHeader carries a key, which no redirect takes to another server.
const KeyHeader = "X-Api-Key"

// ErrRedirect is a redirect that is not followed.
var ErrRedirect = errors.New("it redirects")

// The client verifies TLS against the system's authorities, and uses the proxy that the environment names.
var client = &http.Client{
	Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10},
	CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		next.Header.Del("Referer") // it would pass on a key in the query
		if next.URL.Host != earlier[0].URL.Host {
			next.Header.Del(KeyHeader)
		}
		switch last := earlier[len(earlier)-1]; {
		case len(earlier) > mostRedirects:
			return fmt.Errorf("%w more than %d times", ErrRedirect, mostRedirects)
		case last.URL.Scheme == "https" && next.URL.Scheme != "https":
			return fmt.Errorf("%w from https to plain http", ErrRedirect)
		case next.Method != last.Method:
			return fmt.Errorf("%w with %d, which would leave the message behind: name the new URL", ErrRedirect, next.Response.StatusCode)
		}
		return nil
	},
}

// Do sends a request, and returns the answer whatever its status.
func Do(request *http.Request) (*http.Response, error) {
	request.Header.Set("User-Agent", "xdplimit")
	response, err := client.Do(request)
	if named, ok := errors.AsType[*url.Error](err); ok {
		err = named.Err
	}
	if err != nil && strings.Contains(err.Error(), "Location header") { // the client has no type for this one
		return nil, fmt.Errorf("%w to something that is not a URL", ErrRedirect)
	}
	return response, secret.Hide(err, request.URL.String())
}

// Refusal is an answer with an unwanted status. It has none of the server's own words, which may quote the URL.
type Refusal struct {
	Code int
	Wait time.Duration // how long the server wants to be left alone, or zero
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("the server answers %d %s", r.Code, http.StatusText(r.Code))
}

// LongestWait bounds a server's wish, so that one wrong answer does not end all requests.
const LongestWait = 24 * time.Hour

// Refused returns the refusal that a response is.
func Refused(response *http.Response) *Refusal {
	text := response.Header.Get("Retry-After")
	seconds, err := strconv.ParseFloat(text, 64)
	if err != nil {
		seconds = secondsUntil(text, response.Header.Get("Date"))
	}
	refusal := &Refusal{Code: response.StatusCode}
	if seconds > 0 {
		refusal.Wait = time.Duration(min(seconds, LongestWait.Seconds()) * float64(time.Second))
	}
	return refusal
}

// secondsUntil goes by the server's own clock if that is given.
func secondsUntil(date, serverNow string) float64 {
	then, err := http.ParseTime(date)
	if err != nil {
		return 0
	}
	if now, err := http.ParseTime(serverNow); err == nil {
		return then.Sub(now).Seconds()
	}
	return time.Until(then).Seconds()
}
