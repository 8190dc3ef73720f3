package agent

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/integrations/notify"
	"github.com/xdplimit/xdplimit/internal/observe/incident"
	"github.com/xdplimit/xdplimit/internal/page"
)

const (
	// Bans are told at once, and then in batches at intervals that double up to the longest.
	firstBatch, longestBatch = time.Minute, time.Hour
	// Naming bans means walking over all of them, so it is done no more often than this.
	nameBansEvery = 10 * time.Second
	mostNamedBans = 50
)

// announcer puts events into words for the receivers.
type announcer struct {
	*notify.Notifier
	host string

	untold      incident.Bans
	unnamed     uint64 // bans made since the last walk
	named, told time.Time
	batch       time.Duration
}

func newAnnouncer(receivers []notify.Receiver, log *slog.Logger) *announcer {
	host, _ := os.Hostname() // the messages do without
	return &announcer{Notifier: notify.Start(receivers, log), host: host}
}

func (a *announcer) flood(change incident.Change, i *incident.Incident, saved <-chan struct{}, unrecorded bool) {
	event, phase := "flood_began", string(change)
	if change == incident.Over {
		event, phase = "flood_ended", "ended after "+page.Span(i.Length())
	}
	advice := `See "xdplimit incidents ` + i.ID + `".`
	if unrecorded {
		advice = "It could not be recorded: the agent's log says why."
	}
	verdict := ""
	if c := i.Clients; c != nil {
		verdict = strings.TrimSpace(c.Summary+" "+c.Action) + " "
	}
	brief := page.Told(i)
	brief.Timeline = incident.Timeline{}
	a.Send(notify.Event{Event: event, Host: a.host, Time: time.Now(), Ready: saved, Incident: brief, Text: fmt.Sprintf(
		"%s: a flood of %s %s. %sPeak %s. %s. Sources: %s. %s",
		a.host, page.Victim(i), phase, verdict, page.Peak(i), page.Outcome(i), page.Sources(i, 3), advice)})
}

// watchBans announces the bans that rules make, and returns some of the newest.
func (a *announcer) watchBans(limiter *control.Limiter, s *incident.Second) (newest []control.Ban) {
	made := s.After.AutomaticBans - min(s.Before.AutomaticBans, s.After.AutomaticBans)
	a.untold.Count, a.unnamed = a.untold.Count+made, a.unnamed+made
	due := a.untold.Count > 0 && s.End.Sub(a.told) >= a.batch
	if a.unnamed > 0 && (due || s.End.Sub(a.named) >= nameBansEvery) {
		newest = newestBans(limiter, s.After, int(min(a.unnamed, mostNamedBans)))
		a.untold.Sources = slices.Concat(a.untold.Sources, newest[:min(len(newest), mostNamedBans-len(a.untold.Sources))])
		a.unnamed, a.named = 0, s.End
	}
	if due {
		a.tellBans(s.End)
	}
	return newest
}

func (a *announcer) tellBans(now time.Time) {
	if now.Sub(a.told) > 2*a.batch {
		a.batch = 0
	}
	a.told, a.batch = now, min(max(2*a.batch, firstBatch), longestBatch)
	a.untold.Sources = append([]control.Ban{}, a.untold.Sources...) // so that JSON has [] and not null
	a.Send(notify.Event{Event: "banned", Host: a.host, Time: now, Bans: a.untold, Text: a.host + ": banned " + page.Banned(a.untold, 5) + "."})
	a.untold = incident.Bans{}
}

// newestBans returns the bans that rules made last, in memory that does not grow with their number.
func newestBans(limiter *control.Limiter, status *control.Status, most int) (bans []control.Ban) {
	lengths := map[string]time.Duration{}
	for _, rule := range status.Policy.Rules {
		if rule.Ban != nil {
			lengths[rule.Name] = rule.Ban.For
		}
	}
	trim := func() {
		slices.SortFunc(bans, func(a, b control.Ban) int {
			return b.Until.Add(-lengths[b.Rule]).Compare(a.Until.Add(-lengths[a.Rule]))
		})
		bans = bans[:min(len(bans), most)]
	}
	_ = limiter.EachBan(func(ban control.Ban) { // their number is told even if they cannot be named
		if ban.Rule != "" {
			if bans = append(bans, ban); len(bans) >= 4*mostNamedBans {
				trim()
			}
		}
	})
	trim()
	return bans
}
