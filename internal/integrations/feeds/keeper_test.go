package feeds

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

// rig is a keeper with one feed, its publisher, and a clock that the test moves.
type rig struct {
	t      *testing.T
	keeper *Keeper
	status control.Status
	feed   policy.Feed
	now    time.Time

	mu               sync.Mutex
	answer           http.HandlerFunc
	requests, bodies int
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, now: time.Now()}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.requests++
		r.answer(w, request)
	}))
	t.Cleanup(server.Close)
	r.feed = policy.Feed{URL: server.URL + "/drop"}
	r.status.Policy = &policy.Policy{Deny: policy.List{{URL: r.feed.URL, Every: time.Hour, Addresses: policy.NewAddresses(nil)}}}
	r.start(CopiesIn(t.TempDir()))
	return r
}

func (r *rig) start(copies Copies) {
	r.keeper = &Keeper{Fetcher: Default, Copies: copies, Log: slog.New(slog.DiscardHandler), Change: func(edit func(*policy.Policy) error) error {
		next := r.status.Policy.Clone()
		err := edit(next)
		if err == nil {
			r.status.Policy = next
		}
		return err
	}}
}

func (r *rig) serve(answer http.HandlerFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer, r.requests, r.bodies = answer, 0, 0
}

// publish serves so many entries, and names their version in one header.
func (r *rig) publish(count int, header, condition string) {
	version := time.Unix(int64(count), 0).UTC().Format(http.TimeFormat)
	r.serve(func(w http.ResponseWriter, request *http.Request) {
		if w.Header().Set(header, version); request.Header.Get(condition) == version {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		r.bodies++
		for i := range count {
			fmt.Fprintf(w, "10.0.%d.%d\n", i/100, i%100*2)
		}
	})
}

// pass lets time go by, with a look every ten seconds.
func (r *rig) pass(length time.Duration) {
	for end := r.now.Add(length); r.now.Before(end); r.now = r.now.Add(10 * time.Second) {
		r.keeper.Look(r.t.Context(), r.now, &r.status)
		r.keeper.Wait()
	}
}

func (r *rig) want(when string, entries, requests, bodies int, stale bool) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	got := fmt.Sprint(r.status.Policy.Deny.Count(), r.requests, r.bodies, r.keeper.States()[r.feed.String()].Stale)
	if want := fmt.Sprint(entries, requests, bodies, stale); got != want {
		r.t.Errorf("%s: entries, requests, bodies and staleness are %s, want %s", when, got, want)
	}
}

func (r *rig) reader() *Reader {
	return &Reader{Fetcher: Default, Copies: r.keeper.Copies, Warn: func(error) {}}
}

func TestAnUnchangedFeedIsNotSentAgain(t *testing.T) {
	for header, condition := range map[string]string{"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"} {
		r := newRig(t)
		r.publish(100, header, condition)
		r.pass(3 * time.Hour)
		r.want(header, 100, 3, 1, false)
		r.start(r.keeper.Copies)
		r.pass(time.Hour)
		r.want("after a restart", 100, 4, 1, false)
		if read, err := r.reader().Read(t.Context(), r.feed); err != nil || read.Count != 100 {
			t.Errorf("a command read %v, %v", read, err)
		}
		r.want("after a command", 100, 5, 1, false)

		if err := os.Truncate(r.keeper.Copies.folder.Path(copyName(r.feed)), 500); err != nil || r.keeper.Copies.Load(r.feed) != nil {
			t.Errorf("a copy that was cut short is used (%v)", err)
		}
		r.pass(time.Hour)
		r.want("with a damaged copy", 100, 6, 2, false)
		r.publish(101, header, condition)
		r.pass(2 * time.Hour)
		r.want("after a change", 101, 2, 1, false)
	}
}

func TestRetryAfterIsKeptByEveryReader(t *testing.T) {
	for _, code := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		r := newRig(t)
		r.serve(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "7200")
			w.WriteHeader(code)
		})
		r.pass(time.Hour)
		r.keeper.Expire([]policy.Feed{r.feed})
		r.pass(time.Minute)
		r.start(r.keeper.Copies)
		r.pass(58 * time.Minute)
		if _, err := r.reader().Read(t.Context(), r.feed); err == nil || !strings.Contains(err.Error(), "no request before") {
			t.Errorf("a command got %v", err)
		}
		r.want("before the time", 0, 1, 0, true)
		r.publish(100, "ETag", "If-None-Match")
		r.pass(5 * time.Minute)
		r.want("after it", 100, 1, 1, false)
	}
}

func TestAnUnwelcomeRequestIsSeldomRepeated(t *testing.T) {
	r := newRig(t)
	r.serve(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) })
	r.pass(4 * time.Minute)
	r.want("with no Retry-After", 0, 3, 0, true)
}

func TestAFeedCannotDwindleInSteps(t *testing.T) {
	r := newRig(t)
	step := func(published, inForce int) {
		t.Helper()
		r.publish(published, "ETag", "If-None-Match")
		r.pass(time.Hour)
		r.want(fmt.Sprint("at ", published), inForce, 1, 1, published != inForce)
	}
	step(1000, 1000)
	step(600, 600)
	step(350, 600)
	r.start(r.keeper.Copies)
	step(620, 620)
	step(350, 620)
	if best, err := r.reader().Best(t.Context(), r.feed); err != nil || best.Count != 620 {
		t.Errorf("apply would take %v, %v", best, err)
	}
	step(200, 620)

	accepting := r.reader()
	read, err := accepting.Fresh(t.Context(), r.feed)
	if err != nil {
		t.Fatal(err)
	}
	accepting.Keep()
	r.status.Policy.Deny[0].Addresses = read
	r.now = r.now.Add(time.Hour)
	step(190, 190)

	if old := (peak{1000, r.now}); old.check(350, r.now.Add(peakLasts+time.Hour)) != nil {
		t.Error("a peak counts for ever")
	}
}

func TestPruningTakesOnlyUnusedCopies(t *testing.T) {
	r := newRig(t)
	r.publish(3, "ETag", "If-None-Match")
	r.pass(time.Minute)
	copies, entries := r.keeper.Copies, r.status.Policy.Deny[0].Addresses
	in := copies.folder.Path
	plain := fmt.Sprintf("# %s, from \"a\"\n10.0.0.0\n10.0.0.2\n10.0.0.4\n", entries.Digest) // with nothing but the digest
	unused, hex := policy.Feed{File: "/a"}, strings.Repeat("a", 32)
	theirs := map[string]string{
		"blocked.txt": "192.0.2.1\n", "old.txt.bak": "", "saved.txt": plain, copyName(unused) + ".orig": plain, hex + ".txt": "192.0.2.1\n", hex + ".wait": "",
	}
	err := errors.Join(os.WriteFile(in(copyName(unused)), []byte(plain), 0o600), os.Symlink("saved.txt", in("b"+hex[1:]+".txt")))
	for name, text := range theirs {
		err = errors.Join(err, os.WriteFile(in(name), []byte(text), 0o600))
	}
	if err != nil || copies.Load(unused) == nil {
		t.Fatalf("a plain copy is not read (%v)", err)
	}
	r.now = r.now.AddDate(0, 0, 40)
	r.serve(http.NotFound)
	r.pass(time.Minute)
	left, _ := os.ReadDir(in(""))
	if copies.Load(r.feed) == nil || copies.Load(unused) != nil || len(left) != len(theirs)+2 {
		t.Errorf("it left %v", left)
	}
}
