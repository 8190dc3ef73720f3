package agent

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/xdplimit/xdplimit/internal/backoff"
	"github.com/xdplimit/xdplimit/internal/socket"
)

// serveSocket serves until the context ends, and tries again for as long as it cannot.
// It closes tried after the first attempt to make the socket.
func (c Config) serveSocket(ctx context.Context, tried chan<- struct{}) {
	const patience = 10 * time.Second
	server := &http.Server{
		Handler: socket.Handler(c.BPFFS), ReadTimeout: patience, WriteTimeout: 3 * patience, IdleTimeout: time.Hour,
		ConnState: new(connections).track, MaxHeaderBytes: 16 << 10, ErrorLog: slog.NewLogLogger(c.Log.Handler(), slog.LevelDebug),
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	var logged string
	for more := true; more; more = backoff.Sleep(ctx, period) {
		listener, err := socket.Listen(ctx, c.Socket, c.SocketGroup)
		if tried != nil {
			close(tried)
			tried = nil
		}
		if err == nil {
			err, logged = server.Serve(listener), ""
		}
		if ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			c.Log.Error("cannot serve the socket; filtering goes on, and the agent keeps trying", "error", err)
		}
	}
}

// startSocket returns once the socket is there, if it can be made.
func (c Config) startSocket(ctx context.Context) (stop func()) {
	if c.Socket == "" {
		return func() {}
	}
	tried := make(chan struct{})
	stop = inBackground(ctx, func(ctx context.Context) { c.serveSocket(ctx, tried) })
	<-tried
	return stop
}
