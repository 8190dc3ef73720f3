// Package agent is the service. It keeps the limiter attached and its policy
// file applied, finds the host's capacity, tells of floods, serves metrics and
// takes part in a fleet. The policy works without it.
package agent

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/internal/integrations/crowdsec"
	"github.com/xdplimit/xdplimit/internal/integrations/feeds"
	"github.com/xdplimit/xdplimit/internal/integrations/fleet"
	"github.com/xdplimit/xdplimit/internal/integrations/notify"
	"github.com/xdplimit/xdplimit/internal/observe/incident"
	"github.com/xdplimit/xdplimit/policy"
)

// Config says what an agent does. It works in the process's network namespace.
type Config struct {
	BPFFS      string
	StateDir   string   // for what outlives a reboot; it may not exist yet
	Interfaces []string // with none, it follows what is attached by hand
	XDP        control.XDPMode
	PolicyFile string   // absolute; with none, a new limiter only counts
	Watch      bool     // apply the policy file whenever it changes
	DaemonSet  string   // that runs the agent, if any: when it is removed, so is the limiter
	FleetLists []string // the files and URLs that a fleet's policy may have this host read
	Force      bool     // override the lock-out guard

	Listen      string           // the address for /metrics and /healthz; may be empty
	Socket      string           // the path of the Unix socket; may be empty
	SocketGroup string           // that may use it, beside root
	Fleet       *fleet.Fleet     // may be nil
	CrowdSec    *crowdsec.Client // may be nil
	Receivers   []notify.Receiver
	Reload      <-chan os.Signal
	Log         *slog.Logger
}

// period is how often the agent looks at the limiter. An overload lasts at
// least this long, so none goes unseen.
const period = time.Second

type agent struct {
	Config
	listener   net.Listener     // nil if the address could not be taken at the start
	limiter    *control.Limiter // nil while nothing is attached
	awaited    map[string]*awaited
	inherited  bool // an earlier pod may have left interfaces that are not this one's
	repliesDue time.Time
	journal    journal
	floods     *floods
	holder     *holder // nil without "capacity: auto"
	membership membership
	hostCheck  hostCheck
	historian  historian
	calmKeeper calmKeeper
	watch      watch
	keeper     *feeds.Keeper
	incomplete []policy.Feed // missing lists, for want of which the file's drops are not in force
	onCopy     bool          // the policy file failed, and its last good copy stands in
	copied     string        // the hash of the last policy that was to be copied
	sampler    sampler

	// The HTTP server reads these.
	fileApplied atomic.Bool
	health      atomic.Pointer[health]
}

// Run serves until the context ends. It does not start if
// there is no limiter to look after or another agent does that.
func Run(ctx context.Context, config Config) error {
	release, err := config.excludeTwin()
	if err != nil {
		return err
	}
	defer release()
	a := &agent{Config: config, awaited: map[string]*awaited{}, journal: journal{log: config.Log}}
	if a.listener = config.listen(); a.listener != nil {
		defer a.listener.Close()
	}
	a.membership.Config, a.membership.started = config, time.Now()
	a.sampler = sampler{open: config.openLimiter, log: config.Log, batches: make(chan batch, 2)}
	a.inherited = a.DaemonSet != ""
	a.fileApplied.Store(true)
	a.keeper = newKeeper(config)
	defer a.keeper.Wait()
	a.floods = newFloods(config)
	a.sampler.listen(a.floods.addSample)
	defer a.floods.close()
	defer a.release()
	a.watch.read = versionOf(a.PolicyFile)
	if err := a.converge(ctx, ifChanged); err != nil {
		return err
	}
	a.look(ctx)
	defer a.sampler.start(ctx)()
	defer a.serve(ctx)()
	defer config.startSocket(ctx)()
	if a.CrowdSec != nil {
		defer inBackground(ctx, func(ctx context.Context) { a.CrowdSec.Follow(ctx, a.BPFFS, a.Log) })()
	}
	tellSystemd(daemon.SdNotifyReady)
	a.Log.Info("ready", a.describe()...)

	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			tellSystemd(daemon.SdNotifyStopping)
			return a.leave()
		case <-a.Reload:
			a.reload(ctx)
		case <-ticker.C:
			a.look(ctx)
			tellSystemd(daemon.SdNotifyWatchdog)
		}
	}
}

func (a *agent) describe() (attributes []any) {
	if a.listener != nil {
		attributes = append(attributes, "metrics", "http://"+a.listener.Addr().String()+"/metrics")
	}
	if a.Fleet != nil {
		attributes = append(attributes, "fleet", a.Fleet.String())
	}
	return attributes
}

func (a *agent) reload(ctx context.Context) {
	tellSystemd(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
	defer tellSystemd(daemon.SdNotifyReady)
	if err := a.converge(ctx, always); err != nil {
		a.Log.Error("cannot reload", "error", err)
	}
	a.look(ctx)
}

// look reads the limiter, mends what it can, and reports.
func (a *agent) look(ctx context.Context) {
	status, err := a.status()
	if err == nil && a.mend(status) {
		status, err = a.status()
	}
	if err == nil && a.detachInherited(status) {
		status, err = a.status()
	}
	if err == nil {
		a.keepHistory(status)
		a.keepCalm(status)
		a.floods.watch(a.limiter, incident.Second{End: time.Now(), After: status, Holds: a.holder.holds()})
		a.followCapacity(status)
		a.membership.join(ctx)
		a.keepCopy(status)
		a.tendLists(ctx, status)
		a.followHost(time.Now())
		a.watchFile(ctx, status)
	}
	a.journal.victim = a.floods.victim()
	if a.journal.record(time.Now(), status, err) {
		debug.FreeOSMemory() // the policy changed, maybe by way of a list of millions
	}
	now := a.assess(status, err)
	if before := a.health.Swap(&now); before == nil || *before != now {
		tellSystemd("STATUS=" + printable.Text(now.text))
	}
}

// openLimiter is how every job of the agent gets a handle. Each takes its own, because the
// jobs end at different times, and a handle keeps in memory the lists that it has read.
func (c Config) openLimiter() (*control.Limiter, error) { return control.Open(c.BPFFS) }

// open makes limiter the one that runs now, or returns control.ErrNotAttached.
func (a *agent) open() (err error) {
	if a.limiter != nil && a.limiter.Detached() {
		a.release()
		clear(a.awaited) // whoever detached by hand meant it
	}
	if a.limiter == nil {
		a.limiter, err = a.openLimiter()
	}
	return err
}

func (a *agent) status() (*control.Status, error) {
	if err := a.open(); err != nil {
		return nil, err
	}
	return a.limiter.Status()
}

func (a *agent) release() {
	a.membership.leave()
	a.floods.interrupt()
	a.stopHolder()
	if a.limiter != nil {
		_ = a.limiter.Close() // only descriptors
		a.limiter = nil
	}
}

// inBackground runs a job until the context ends or stop is called, which waits for it.
func inBackground(ctx context.Context, job func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { job(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

func isDetached(err error) bool { return errors.Is(err, control.ErrNotAttached) }

// tellSystemd does nothing unless systemd started the agent. There is nobody to tell of a failure.
func tellSystemd(state string) { _, _ = daemon.SdNotify(false, state) }
