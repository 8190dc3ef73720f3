package agent

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/internal/integrations/feeds"
	"github.com/xdplimit/xdplimit/policy"
)

func newKeeper(config Config) *feeds.Keeper {
	keeper := &feeds.Keeper{
		Fetcher: feeds.Default, Copies: feeds.CopiesIn(config.StateDir), Log: config.Log,
		Change: func(edit func(*policy.Policy) error) error {
			limiter, err := config.openLimiter()
			if err != nil {
				return err
			}
			defer limiter.Close()
			outcome, err := limiter.Plumbing().Via("a refresh of lists").Change(edit, control.Options{}) // --force is for the operator's file, not for a third party
			outcome.LogWarnings(config.Log)
			return err
		},
	}
	keeper.Name(config.FleetLists)
	return keeper
}

func (a *agent) nameLists(named []policy.Feed) {
	locations := slices.Clone(a.FleetLists)
	for _, feed := range named {
		locations = append(locations, feed.Location())
	}
	a.keeper.Name(locations)
}

// tendLists is the lists' part of a look.
func (a *agent) tendLists(ctx context.Context, status *control.Status) {
	a.claimFile(status)
	a.keeper.Look(ctx, time.Now(), status)
	a.noteStaleFeeds()
	if a.incomplete == nil || status.Drifted || status.Origin.Name != a.PolicyFile || lacksAdmitting(status.Policy, a.incomplete) {
		return
	}
	a.incomplete = nil
	a.noteFile(a.applyFile(ctx, ifChanged))
}

// noteStaleFeeds lets status tell of them, for those who have no alerts.
func (a *agent) noteStaleFeeds() {
	states := a.keeper.States()
	stale := slices.DeleteFunc(slices.Sorted(maps.Keys(states)), func(name string) bool { return !states[name].Stale })
	_ = a.limiter.Plumbing().NoteStaleFeeds(stale) // the log has told of each, and the next look tries again
}

// choice says which entries the lists of the policy file get.
type choice int

const (
	newest choice = iota
	lastGood
	nothing
)

// fileLists reads the lists for one load of the policy file.
type fileLists struct {
	feeds.Reader
	choice  choice
	asked   []policy.Feed
	missing []policy.Feed // they got no entries
}

func (a *agent) newLists(live *policy.Policy, c choice) *fileLists {
	warn := func(err error) { a.Log.Warn("a list differs from its file or URL", "error", err) }
	return &fileLists{Reader: feeds.Reader{Fetcher: feeds.Default, Copies: a.keeper.Copies, Live: live, Warn: warn}, choice: c}
}

// reader waits only for a URL that has no copy, and not for long: the keeper fetches it afterwards.
func (l *fileLists) reader(ctx context.Context) func(policy.Feed) (*policy.Addresses, error) {
	const patience = 3 * time.Second
	deadline := time.Now().Add(patience)
	return func(feed policy.Feed) (read *policy.Addresses, err error) {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		l.asked = append(l.asked, feed)
		if l.choice == lastGood || l.choice == newest && feed.URL != "" {
			read = l.Kept(feed)
		}
		if read == nil && l.choice == newest {
			read, err = l.Best(ctx, feed)
		}
		switch {
		case read != nil:
			return read, nil
		case l.Live != nil && feed.File != "": // most likely a mistake, and the live limits stay
			return feed.ReadFile()
		case err != nil:
			l.Warn(err)
		}
		l.missing = append(l.missing, feed)
		return policy.NewAddresses(nil), nil
	}
}

// lacksAdmitting reports whether one of the feeds has no entries, and is in a list that may save traffic from a drop.
func lacksAdmitting(p *policy.Policy, named []policy.Feed) bool {
	admitting := slices.Clone(p.Allow)
	for _, rule := range p.Rules {
		if !rule.Drop {
			admitting = slices.Concat(admitting, rule.From, rule.To)
		}
	}
	return slices.ContainsFunc(admitting, func(part policy.Part) bool {
		return part.Addresses.Count == 0 && slices.Contains(named, part.Feed())
	})
}

// stopDropping leaves only the limits in force, and reports whether there was more.
func stopDropping(p *policy.Policy) bool {
	dropped := len(p.Deny) > 0
	p.Deny = nil
	for i := range p.Rules {
		if rule := &p.Rules[i]; rule.Drop {
			rule.Mode, dropped = policy.Observe, true
		}
	}
	return dropped
}

var (
	listAge = prometheus.NewDesc("xdplimit_list_age_seconds",
		"Time since a list's entries in force were fetched, or their file was written.", []string{"list"}, nil)
	listStale = prometheus.NewDesc("xdplimit_list_stale",
		"Whether the last refresh of a list failed or was rejected.", []string{"list"}, nil)
)

func (a *agent) collectLists(out chan<- prometheus.Metric) {
	for name, state := range a.keeper.States() {
		name, stale := printable.Text(name), 0.0
		if state.Stale {
			stale = 1
		}
		out <- prometheus.MustNewConstMetric(listAge, prometheus.GaugeValue, time.Since(state.Since).Seconds(), name)
		out <- prometheus.MustNewConstMetric(listStale, prometheus.GaugeValue, stale, name)
	}
}
