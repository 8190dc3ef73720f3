package maps

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps/compiler"
	"github.com/xdplimit/xdplimit/policy"
)

// The words of the compiler that users of this package need.
type (
	// Setting is what a generation is compiled from.
	Setting = compiler.Setting
	// Host is what was found out about the host.
	Host = compiler.Host
	// Generation is a setting with the tables and clocks that carry it out.
	Generation = compiler.Generation
)

// Queues reports whether a policy makes packets wait.
func Queues(p *policy.Policy) bool { return compiler.Queues(p) }

// Manifest describes the generations in force. It is stored, in JSON, under
// their serial number, so storing that number in the root commits both.
type Manifest struct {
	Serial   uint64      `json:"-"`
	Current  *Generation `json:"current"`
	Fallback *Generation `json:"fallback,omitempty"` // in force from the deadline on
	Deadline uint64      `json:"deadline,omitempty"`
	Rows     []Row       `json:"rows"` // least recently used first
}

// Row is a rule's place in the counters. A rule that goes keeps it until it is
// needed for another, and so carries on counting if it comes back.
type Row struct {
	Rule  string   `json:"rule"`
	Index uint16   `json:"index"`
	Start *bpf.Row `json:"start,omitempty"` // what earlier rules had counted there
}

// NotePrefix starts the pin of each note, which is a small value in JSON.
const NotePrefix = "note_"

const (
	manifestPrefix = "manifest_"
	listPrefix     = "list_"
	maxRereads     = 100
)

// errNoPolicy means that nothing was ever committed.
var errNoPolicy = errors.New("no policy has been committed")

func manifestName(serial uint64) string { return fmt.Sprint(manifestPrefix, serial) }

// Manifest returns the last commit. Callers must not change it.
func (m *Maps) Manifest() (manifest *Manifest, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// A commit may sweep the manifest between our two steps.
	for range maxRereads {
		if manifest, err = m.readManifest(); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return manifest, err
}

func (m *Maps) readManifest() (*Manifest, error) {
	root, err := m.readRoot()
	serial := root.Serial
	switch {
	case err != nil:
		return nil, err
	case serial == 0:
		return nil, errNoPolicy
	case m.manifest != nil && m.manifest.Serial == serial:
		return m.manifest, nil
	}
	manifest := &Manifest{Serial: serial}
	if err := GetJSON(m.store, manifestName(serial), manifest); err != nil {
		return nil, err
	}
	if manifest.Current == nil {
		return nil, fmt.Errorf("%s holds no policy", manifestName(serial))
	}
	for _, g := range manifest.generations() {
		if err := g.Policy.FetchListsFrom(m.PackedList); err != nil {
			return nil, err
		}
	}
	m.upgradeOrigins(manifest)
	m.manifest = manifest
	return manifest, nil
}

// PackedList returns the entries of one of the last commit's lists, as they are stored.
func (m *Maps) PackedList(digest string) ([]byte, error) { return getBytes(m.store, listPrefix+digest) }

func (m *Manifest) generations() []*Generation {
	if m.Fallback == nil {
		return []*Generation{m.Current}
	}
	return []*Generation{m.Current, m.Fallback}
}

// Live is the manifest as it stands at one moment.
type Live struct {
	*Generation // in force
	Manifest    *Manifest
	Pending     time.Duration // until the fallback takes over; zero if there is none to come
}

// RolledBack reports that a change ran out of time, and its fallback is in force.
func (l *Live) RolledBack() bool { return l.Generation == l.Manifest.Fallback }

// OriginInForce is the origin of the policy in force. Its File is that of the last
// commit, even if that was rolled back, so that a restart does not apply the file again.
func (l *Live) OriginInForce() compiler.Origin {
	origin := l.Origin
	origin.File = l.Manifest.Current.Origin.File
	return origin
}

// MayQueue reports whether packets can have to wait, now or once a pending change is rolled back.
func (l *Live) MayQueue() bool {
	return Queues(l.Policy) || l.Pending > 0 && Queues(l.Manifest.Fallback.Policy)
}

// Live returns what is in force now.
func (m *Maps) Live() (*Live, error) {
	manifest, err := m.Manifest()
	if err != nil {
		return nil, err
	}
	live := &Live{Generation: manifest.Current, Manifest: manifest}
	if now := m.clock.Now(); manifest.Fallback != nil && now < manifest.Deadline {
		live.Pending = time.Duration(manifest.Deadline - now)
	} else if manifest.Fallback != nil {
		live.Generation = manifest.Fallback
	}
	return live, nil
}

// ruleOf returns the name of the rule that counts in a row, or "".
func (m *Manifest) ruleOf(row uint16) string {
	for i := len(m.Rows) - 1; i >= 0; i-- {
		if m.Rows[i].Index == row {
			return m.Rows[i].Rule
		}
	}
	return ""
}

func (m *Manifest) rowsByRule() map[string]Row {
	rows := make(map[string]Row, len(m.Rows))
	for _, row := range m.Rows {
		rows[row.Rule] = row
	}
	return rows
}
