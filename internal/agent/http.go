package agent

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/internal/observe/metrics"
)

// health says whether all that should be filtered is. A bad policy file or a
// lost Redis leaves the limiter working, and so shows only in the metrics.
type health struct {
	ok   bool
	text string
}

func (a *agent) assess(status *control.Status, err error) health {
	switch {
	case isDetached(err):
		return health{false, "nothing is attached"}
	case err != nil:
		return health{false, err.Error()}
	case len(a.awaited) > 0:
		return health{false, "not filtering " + strings.Join(slices.Sorted(maps.Keys(a.awaited)), ", ")}
	}
	var names []string
	for _, i := range status.Interfaces {
		names = append(names, i.Name)
	}
	return health{true, "filtering " + strings.Join(names, ", ")}
}

// serve starts the HTTP server, whose bounds keep a careless client from making the agent big.
func (a *agent) serve(ctx context.Context) (stop func()) {
	const mostScrapes, patience = 4, 10 * time.Second
	if a.Listen == "" {
		return func() {}
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(a.registry(), promhttp.HandlerOpts{
		MaxRequestsInFlight: mostScrapes, OfferedCompressions: []promhttp.Compression{promhttp.Identity, promhttp.Gzip},
	}))
	routes.HandleFunc("GET /healthz", a.serveHealth)
	server := &http.Server{
		Handler: routes, ReadTimeout: patience, WriteTimeout: patience, ConnState: new(connections).track, MaxHeaderBytes: 16 << 10,
		ErrorLog: slog.NewLogLogger(a.Log.Handler(), slog.LevelDebug),
	}
	server.SetKeepAlivesEnabled(false) // or a request whose body never comes would hold up its scrape
	ctx, cancel := context.WithCancel(ctx)
	go a.serveMetrics(ctx, server)
	return func() {
		cancel()
		_ = server.Close()
	}
}

func (a *agent) serveHealth(w http.ResponseWriter, _ *http.Request) {
	h := a.health.Load()
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if !h.ok {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	fmt.Fprintln(w, printable.Text(h.text))
}

func (a *agent) registry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		metrics.NewCollector(a.BPFFS),
		prometheus.CollectorFunc(a.collectLists),
		prometheus.CollectorFunc(a.floods.impact.collect),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		metrics.Flag("agent_healthy", "Whether all interfaces that should be filtered are.",
			func() bool { return a.health.Load().ok }),
		metrics.Flag("agent_file_applied", "Whether the last attempt to apply the policy file succeeded.", a.fileApplied.Load),
	)
	if a.Fleet != nil {
		registry.MustRegister(a.membership.collectors()...)
	}
	return registry
}
