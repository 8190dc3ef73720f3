// Package socket is the agent's Unix socket, through which a program with no privileges bans and
// vouches. The socket's file mode says who may. Nothing here changes the policy or overrides the guard.
package socket

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/guard"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/policy"
)

// Handler serves the socket's requests.
func Handler(bpffs string) http.Handler {
	routes := http.NewServeMux()
	// Vouches have a lane of their own, so that slow requests do not use up their time.
	quick, slow := &lane{bpffs: bpffs, perSecond: 10_000}, &lane{bpffs: bpffs, perSecond: 100}
	routes.Handle("POST /v1/vouch", quick.serve(vouch))
	routes.Handle("POST /v1/ban", slow.serve(ban))
	routes.Handle("POST /v1/unban", slow.serve(unban))
	routes.Handle("GET /v1/status", slow.serve(func(l *control.Limiter, _ request) (any, error) { return page.ReadStatus(l) }))
	return routes
}

type counts map[string]int

func ban(l *control.Limiter, r request) (any, error) {
	if r.remove {
		return nil, policy.Invalidf(`"remove" ends a vouch: send this to /v1/unban`)
	}
	bans := make([]control.NewBan, len(r.sources))
	for i, source := range r.sources {
		bans[i] = control.NewBan{Source: source, Tag: r.tag, Length: cmp.Or(r.length, control.UsualBanLength)}
	}
	return counts{"banned": len(bans)}, l.AddBans(bans, control.Options{})
}

func unban(l *control.Limiter, r request) (any, error) {
	lifted, err := l.LiftBans(r.sources, r.tag)
	return counts{"lifted": lifted}, err
}

func vouch(l *control.Limiter, r request) (any, error) {
	if r.remove {
		ended, err := l.EndVouches(r.sources, r.tag)
		return counts{"ended": ended}, err
	}
	return counts{"vouched": len(r.sources)}, l.Vouch(r.sources, r.tag, cmp.Or(r.length, control.UsualVouchLength))
}

// lane serves one request at a time, and so many in a second.
type lane struct {
	bpffs     string
	perSecond int

	rate      sync.Mutex
	paidUntil time.Time

	turn    sync.Mutex
	limiter *control.Limiter
}

var errTooFast = errors.New("too many requests: wait a second, and put several sources in one")

func (n *lane) serve(do func(*control.Limiter, request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, longestBody)
		answer, err := n.answer(r, do)
		status := statusOf(err)
		if err != nil {
			answer = map[string]string{"error": err.Error()}
		}
		if status == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", "1")
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(answer) // the client may have gone
	}
}

func (n *lane) answer(r *http.Request, do func(*control.Limiter, request) (any, error)) (answer any, err error) {
	if !n.admits(time.Now()) {
		return nil, errTooFast
	}
	var body request
	if r.Method == http.MethodPost {
		if body, err = readRequest(r.Body); err != nil {
			return nil, err
		}
	}
	n.turn.Lock()
	defer n.turn.Unlock()
	if err := cmp.Or(r.Context().Err(), n.open()); err != nil {
		return nil, err
	}
	return do(n.limiter.Plumbing().Via("the socket"), body)
}

// admits is a token bucket with a second's burst.
func (n *lane) admits(now time.Time) bool {
	n.rate.Lock()
	defer n.rate.Unlock()
	debt := max(n.paidUntil.Sub(now), 0) + time.Second/time.Duration(n.perSecond)
	if debt <= time.Second {
		n.paidUntil = now.Add(debt)
	}
	return debt <= time.Second
}

// open keeps a handle only for a moment. That spares most requests the opening, and keeps no
// list or detached limiter in memory.
func (n *lane) open() (err error) {
	const keptFor = 100 * time.Millisecond
	if n.limiter != nil {
		return nil
	}
	if n.limiter, err = control.Open(n.bpffs); err != nil {
		return err
	}
	opened := n.limiter
	opened.Plumbing().GatherVouches()
	time.AfterFunc(keptFor, func() {
		n.turn.Lock()
		n.limiter = nil
		n.turn.Unlock()
		_ = opened.Close() // the vouches hold, even if they cannot be recorded
	})
	return nil
}

func statusOf(err error) int {
	switch {
	case err == nil:
		return http.StatusOK
	case errors.Is(err, errTooFast):
		return http.StatusTooManyRequests
	case errors.As(err, new(*http.MaxBytesError)):
		return http.StatusRequestEntityTooLarge
	case errors.As(err, new(*guard.Refusal)):
		return http.StatusConflict
	case errors.As(err, new(*policy.Invalid)):
		return http.StatusBadRequest
	case errors.Is(err, control.ErrNotAttached):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}
