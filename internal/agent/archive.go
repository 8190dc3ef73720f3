package agent

import (
	"bytes"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/incident"
	"github.com/xdplimit/xdplimit/internal/observe/traffic"
)

// archive saves incidents in the background, so that a slow or full disk costs only the record.
type archive struct {
	store   incident.Store
	log     *slog.Logger
	records chan record
	done    chan struct{}
	failing atomic.Bool
}

type record struct {
	*incident.Incident
	frames []control.Sample
	tried  func()
}

func openArchive(store incident.Store, log *slog.Logger) *archive {
	a := &archive{store: store, log: log, records: make(chan record, 16), done: make(chan struct{})}
	go a.run()
	return a
}

// last returns the newest incident of an earlier agent, which a flood may resume, or nil.
func (a *archive) last() *incident.Incident {
	i, err := a.store.Find(incident.Last)
	if err != nil {
		return nil
	}
	if i.Capture = ""; i.State == incident.Ongoing {
		i.State = incident.Interrupted
		a.save(i.Clone(), nil)
	}
	return i
}

// save returns a channel that is closed once the record is written, or that has failed.
func (a *archive) save(i *incident.Incident, frames []control.Sample) <-chan struct{} {
	tried := make(chan struct{})
	select {
	case a.records <- record{i, frames, sync.OnceFunc(func() { close(tried) })}:
	default:
		if !a.failing.Swap(true) {
			a.log.Error("cannot record the incident; filtering goes on", "incident", i.ID, "error", "the disk does not keep up")
		}
	}
	return tried
}

// run keeps trying the last record that failed, in case room is made.
func (a *archive) run() {
	defer close(a.done)
	var latest record
	var retry <-chan time.Time
	var blamed string
	for {
		select {
		case next, open := <-a.records:
			if !open {
				return
			}
			latest = next
		case <-retry:
		}
		err := a.write(latest)
		latest.tried()
		if retry = nil; err != nil {
			retry = time.After(2 * incident.SaveEvery)
		}
		if wasFailing := a.failing.Swap(err != nil); err == nil && wasFailing {
			a.log.Info("incidents are recorded again", "incident", latest.ID)
		} else if err != nil && blamed != latest.ID {
			blamed = latest.ID
			a.log.Error("cannot record the incident; filtering goes on", "incident", latest.ID, "error", err)
		}
	}
}

func (a *archive) write(r record) error {
	var capture bytes.Buffer
	if len(r.frames) > 0 {
		if err := traffic.WriteSamples(&capture, r.frames); err != nil {
			return err
		}
	}
	return a.store.Save(r.Incident, capture.Bytes())
}

func (a *archive) close() {
	close(a.records)
	select {
	case <-a.done:
	case <-time.After(5 * time.Second):
	}
}
