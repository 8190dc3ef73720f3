package agent

import (
	"log/slog"
	"sync"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/internal/observe/incident"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/maps"
)

// floods follows incidents: it logs them, has them saved, and announces them.
type floods struct {
	log       *slog.Logger
	impact    impactMeter
	archive   *archive
	announcer *announcer
	receivers sockets.Receivers
	tracker   *incident.Tracker // nil until there is a limiter

	last                  *control.Status
	lastAt, saved, logged time.Time
	unsaved               bool

	sampled sync.Mutex
	samples []control.Sample // since the last look
}

func newFloods(config Config) *floods {
	return &floods{
		log: config.Log, archive: openArchive(incident.StoreIn(config.StateDir), config.Log),
		announcer: newAnnouncer(config.Receivers, config.Log),
	}
}

// addSample is called on the sampler's goroutine.
func (f *floods) addSample(sample *control.Sample) {
	f.sampled.Lock()
	defer f.sampled.Unlock()
	if len(f.samples) < 4*sampleRate { // a look may be long in coming
		f.samples = append(f.samples, *sample)
	}
}

func (f *floods) takeSamples() (samples []control.Sample) {
	f.sampled.Lock()
	defer f.sampled.Unlock()
	samples, f.samples = f.samples, make([]control.Sample, 0, len(f.samples)*5/4)
	return samples
}

// watch takes the status of each look, and what was seen since the last.
func (f *floods) watch(limiter *control.Limiter, second incident.Second) {
	if f.tracker == nil {
		usual, learnFor := usualTraffic(second.After.Interfaces)
		f.tracker = incident.NewTracker(usual, learnFor, f.archive.last())
	}
	second.Before, second.Length, second.Receiver = f.last, second.End.Sub(f.lastAt), f.receivers.Of
	if second.Length < period/2 { // an extra look, as after a reload, is too short to show a rate
		return
	}
	f.last, f.lastAt, second.Samples = second.After, second.End, f.takeSamples()
	second.Clients = f.impact.add(limiter, second.After, f.tracker.Flooded())
	if isNewLimiter(second.Before, second.After) {
		return
	}
	second.Bans = f.announcer.watchBans(limiter, &second)
	f.unsaved = f.unsaved || len(second.Bans) > 0 && f.tracker.Ongoing()
	f.report(second.End, f.tracker.Add(&second))
}

// isNewLimiter reports that two statuses' counts cannot be compared.
func isNewLimiter(before, after *control.Status) bool {
	return before == nil || after.Passed.Packets < before.Passed.Packets || after.Dropped.Packets < before.Dropped.Packets
}

func (f *floods) report(now time.Time, change incident.Change) {
	news := change != incident.None && change != incident.Grew
	f.unsaved = f.unsaved || change != incident.None
	if !news && (!f.unsaved || now.Sub(f.saved) < incident.SaveEvery) {
		return
	}
	i := f.tracker.Incident()
	f.saved, f.unsaved = now, false
	saved := f.archive.save(i, f.tracker.Frames())
	if news {
		f.announcer.flood(change, i, saved, f.archive.failing.Load())
	}
	if news || change == incident.Grew && now.Sub(f.logged) >= reminder {
		f.logged = now
		f.logFlood(change, i)
	}
}

func (f *floods) logFlood(change incident.Change, i *incident.Incident) {
	log := f.log.Warn
	if change == incident.Over {
		log = f.log.Info
	}
	log("flood "+string(change), "incident", i.ID, "victim", page.Victim(i), "peak", page.Peak(i), "sources", page.Sources(i, 3),
		"lasted", i.Length().Round(time.Second), "dropped_packets", i.Dropped, "passed_packets", i.Passed)
}

// victim names what gets the most traffic now.
func (f *floods) victim() string {
	if f.tracker == nil {
		return ""
	}
	return f.tracker.Victim()
}

// interrupt is for when the limiter can be watched no longer.
func (f *floods) interrupt() {
	f.impact.reset()
	if f.last = nil; f.tracker != nil && f.tracker.Interrupt() {
		f.archive.save(f.tracker.Incident(), f.tracker.Frames())
	}
}

func (f *floods) close() {
	f.interrupt()
	f.archive.close()
	f.announcer.Close()
}

// usualTraffic is the interfaces' mean since boot, so that an agent that starts in a flood
// sees it, and one that starts on a busy host sees none. Soon after boot it has to be learned.
func usualTraffic(interfaces []control.Interface) (perSecond float64, learnFor time.Duration) {
	const settled = 5 * time.Minute
	uptime := time.Duration(maps.SystemClock{}.Now())
	for _, i := range interfaces {
		if link, err := netlink.LinkByIndex(i.Index); err == nil && link.Attrs().Statistics != nil {
			perSecond += float64(link.Attrs().Statistics.RxPackets) / (uptime.Seconds() + 1)
		}
	}
	return perSecond, settled - uptime
}
