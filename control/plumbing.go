package control

import "github.com/xdplimit/xdplimit/maps"

// Plumbing is what xdplimit's own agent and commands do with a limiter beyond its API: they keep notes, renew
// holds and fleet shares, follow the host and tend the history. Other programs need none of it, and it may change.
type Plumbing struct{ *Limiter }

// Plumbing returns the methods that only xdplimit itself calls.
func (l *Limiter) Plumbing() Plumbing { return Plumbing{l} }

// WriteNote keeps a small value, as JSON, for as long as the limiter exists.
func (l Plumbing) WriteNote(name string, value any) error {
	return l.locked(func() error { return l.putNote(name, value) })
}

func (l *Limiter) putNote(name string, value any) error {
	return maps.PutJSON(l.folder.Pins, maps.NotePrefix+name, value)
}

// ReadNote reads a note. The error for an absent one is fs.ErrNotExist.
func (l Plumbing) ReadNote(name string, value any) error {
	return maps.GetJSON(l.folder.Pins, maps.NotePrefix+name, value)
}

// KindCounts reads what tells how real clients fare.
func (l Plumbing) KindCounts() (*maps.KindCounts, error) { return l.maps.KindCounts() }
