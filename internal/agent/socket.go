package agent

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/xdplimit/xdplimit/internal/agent/socket"
)

// serveSocket serves until the context ends, and tries again for as long as it cannot.
// It calls tried after each attempt to make the socket.
func (c Config) serveSocket(ctx context.Context, tried func()) {
	const patience = 10 * time.Second
	server := &http.Server{
		Handler: socket.Handler(c.BPFFS), ReadTimeout: patience, WriteTimeout: 3 * patience, IdleTimeout: time.Hour,
		ConnState: new(connections).track, MaxHeaderBytes: 16 << 10, ErrorLog: slog.NewLogLogger(c.Log.Handler(), slog.LevelDebug),
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	keepServing(ctx, server, func() (net.Listener, error) {
		defer tried()
		return socket.Listen(ctx, c.Socket, c.SocketGroup)
	}, func(err error) {
		c.Log.Error("cannot serve the socket; filtering goes on, and the agent keeps trying", "error", err)
	})
}

// startSocket returns once the socket is there, if it can be made.
func (c Config) startSocket(ctx context.Context) (stop func()) {
	if c.Socket == "" {
		return func() {}
	}
	tried := make(chan struct{})
	stop = inBackground(ctx, func(ctx context.Context) { c.serveSocket(ctx, sync.OnceFunc(func() { close(tried) })) })
	<-tried
	return stop
}
