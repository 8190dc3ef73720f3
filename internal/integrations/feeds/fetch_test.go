package feeds

import (
	"compress/gzip"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/policy"
)

const twoEntries = "192.0.2.0/24\n198.51.100.0/24\n"

func sendRaw(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			fmt.Fprint(conn, text)
			conn.Close()
		}
	}
}

// endless sends text again and again, with pauses, until the client leaves or a minute has passed.
func endless(text string, pause time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for end := time.Now().Add(time.Minute); time.Now().Before(end); {
			fmt.Fprint(w, text)
			_ = http.NewResponseController(w).Flush()
			select {
			case <-r.Context().Done():
				return
			case <-time.After(pause):
			}
		}
	}
}

func TestFetch(t *testing.T) {
	patient := Fetcher{Silence: time.Minute, Total: time.Minute, MostSize: 1 << 20}
	hasty, brief := patient, patient
	hasty.Silence, brief.Total = 200*time.Millisecond, 200*time.Millisecond
	for name, c := range map[string]struct {
		fetcher   Fetcher
		answer    http.HandlerFunc
		complaint string
	}{
		"redirect":  {patient, http.RedirectHandler("/good", http.StatusFound).ServeHTTP, ""},
		"no length": {patient, sendRaw("HTTP/1.0 200 OK\r\n\r\n" + twoEntries), ""},
		"gzip": {patient, func(w http.ResponseWriter, _ *http.Request) {
			packed := gzip.NewWriter(w)
			fmt.Fprint(packed, twoEntries)
			packed.Close()
		}, ""},
		"not found":          {patient, http.NotFound, "404 Not Found"},
		"partial":            {patient, sendRaw("HTTP/1.0 206 Partial Content\r\n\r\n" + twoEntries), "206"},
		"empty":              {patient, func(http.ResponseWriter, *http.Request) {}, "no entries"},
		"redirect for ever":  {patient, http.RedirectHandler("/secret/drop", http.StatusFound).ServeHTTP, "more than 5 times"},
		"bad redirect":       {patient, sendRaw("HTTP/1.0 302 Found\r\nLocation: /secret/%zz\r\n\r\n"), "redirects to something"},
		"echo":               {patient, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "Cannot GET ", r.URL) }, "Cannot GET /***"},
		"echo in a page":     {patient, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "<p>", r.URL) }, "<p>/***"},
		"echo for a status":  {patient, sendRaw("/secret/drop?key=secret\r\n\r\n"), "malformed"},
		"echo for a header":  {patient, sendRaw("HTTP/1.0 200 OK\r\n/secret/drop?key=secret\r\n\r\n"), "malformed"},
		"echo for a reason":  {patient, sendRaw("HTTP/1.0 403 secret\r\n\r\n"), "403 Forbidden"},
		"unasked 304":        {patient, sendRaw("HTTP/1.0 304 Not Modified\r\n\r\n"), "304"},
		"permanent redirect": {patient, http.RedirectHandler("/good", http.StatusPermanentRedirect).ServeHTTP, ""},
		"cut in a line":      {patient, sendRaw("HTTP/1.0 200 OK\r\n\r\n192.0.2.0/2"), "unexpected EOF"},
		"cut in a chunk":     {patient, sendRaw("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nd\r\n192.0.2.0/24\n\r\n"), "unexpected EOF"},
		"too large":          {patient, endless(strings.Repeat(twoEntries, 10_000), 0), "larger than 1 MiB"},
		"silent":             {hasty, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, "sent nothing for 200ms"},
		"stalled":            {hasty, endless(twoEntries, time.Minute), "sent nothing for 200ms"},
		"dripping":           {brief, endless(twoEntries, 10*time.Millisecond), "longer than 200ms"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			routes := http.NewServeMux()
			routes.Handle("/secret/drop", c.answer)
			routes.HandleFunc("/good", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Referer()+twoEntries) })
			server := httptest.NewServer(routes)
			defer server.Close()
			got, err := c.fetcher.Read(t.Context(), policy.Feed{URL: server.URL + "/secret/drop?key=secret"})
			switch {
			case c.complaint == "" && (err != nil || got.Count != 2):
				t.Errorf("got %v, %v", got, err)
			case c.complaint != "" && (err == nil || !strings.Contains(err.Error(), c.complaint) || strings.Contains(err.Error(), "secret")):
				t.Errorf("got %v, want an error with %q and no key", err, c.complaint)
			}
		})
	}
}

func TestWhatAnotherUserMayHavePlanted(t *testing.T) {
	const nobody = 65534
	shared := t.TempDir()
	in := func(name string) string { return filepath.Join(shared, name) }
	if err := errors.Join(
		os.Chmod(shared, 0o777|os.ModeSticky), os.WriteFile(in("ours"), nil, 0o600),
		os.Symlink("ours", in("link")), os.Lchown(in("link"), nobody, nobody),
		os.Mkdir(in("folder"), 0o755), os.Link(in("ours"), in("folder/list")), os.Chown(in("folder"), nobody, nobody),
	); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{"ours": false, "missing": false, "link": true, "folder/list": true} {
		if got := mayBePlanted(in(name)); got != want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
