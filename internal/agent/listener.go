package agent

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"

	"github.com/xdplimit/xdplimit/internal/base/backoff"
	"github.com/xdplimit/xdplimit/internal/base/statedir"
)

// excludeTwin refuses to start beside an agent that has the same address in this network
// namespace. A taken port does not prove that there is one, since any user can take it.
func (c Config) excludeTwin() (release func(), err error) {
	namespace, _ := os.Readlink("/proc/self/ns/net")
	if c.Listen == "" || namespace == "" {
		return func() {}, nil
	}
	key := fnv.New64a()
	fmt.Fprint(key, namespace, c.Listen)
	lock, err := statedir.New(c.StateDir, "", `agent\.lock`).Lock("agent.lock", int64(key.Sum64()>>2))
	if errors.Is(err, statedir.ErrLocked) {
		return nil, fmt.Errorf("another agent is running, with --listen %s: stop it first", c.Listen)
	}
	return func() {
		if err == nil { // filtering does not depend on the state folder
			lock.Close()
		}
	}, nil
}

// listen takes the address at once, so that a scrape during the start waits for its answer.
// It returns nil if it cannot, and keepServing then says why.
func (c Config) listen() (listener net.Listener) {
	if c.Listen != "" {
		listener, _ = net.Listen("tcp", c.Listen)
	}
	return listener
}

// connections bounds a server's connections by closing the one that has been quiet
// the longest. To refuse new ones instead would let idle clients shut a scrape out.
type connections struct {
	mu   sync.Mutex
	open []net.Conn // the quietest first
}

func (c *connections) track(conn net.Conn, state http.ConnState) {
	const most = 128
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open = slices.DeleteFunc(c.open, func(other net.Conn) bool { return other == conn })
	if state != http.StateClosed {
		c.open = append(c.open, conn)
	}
	if len(c.open) > most {
		c.open[0].Close()
		c.open = slices.Delete(c.open, 0, 1)
	}
}

// keepServing serves until the context ends, and listens again for as long as that fails. It complains once of each failure.
func keepServing(ctx context.Context, server *http.Server, listen func() (net.Listener, error), complain func(error)) {
	var logged string
	for more := true; more; more = backoff.Sleep(ctx, period) {
		listener, err := listen()
		if err == nil {
			err, logged = server.Serve(listener), ""
		}
		if ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			complain(err)
		}
	}
}

// serveMetrics starts with the listener that was taken at the start, if there is one.
func (a *agent) serveMetrics(ctx context.Context, server *http.Server) {
	first := a.listener
	keepServing(ctx, server, func() (listener net.Listener, err error) {
		if listener, first = first, nil; listener != nil {
			return listener, nil
		}
		if listener, err = net.Listen("tcp", a.Listen); err == nil {
			a.Log.Info("metrics are served now", "address", listener.Addr())
		}
		return listener, err
	}, func(err error) {
		a.Log.Error("cannot serve metrics; filtering goes on, and the agent keeps trying", "error", err,
			"remedy", "free the port, or choose another --listen")
	})
}
