package incident

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/xdplimit/xdplimit/policy"
)

const (
	// An ID is the time of the start, in UTC, so IDs sort by age.
	idLayout = "20060102-150405"
	// Kept is how many incidents stay on disk. Each takes under 256 KiB.
	Kept = 100
	// SaveEvery is how often an ongoing incident is saved.
	SaveEvery = 5 * time.Second

	recordSuffix, captureSuffix = ".json", ".pcapng"
)

// Store is the folder of incidents. Only its owner can read it, since it has addresses and packets.
type Store struct{ dir string }

// StoreIn returns the store of a state folder. Neither need exist.
func StoreIn(stateDir string) Store { return Store{filepath.Join(stateDir, "incidents")} }

// Save writes an incident, and its capture if that is not empty. A failure leaves what was saved before.
func (s Store) Save(i *Incident, capture []byte) error {
	record, err := json.Marshal(i)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	if err := s.prune(i.ID); err != nil {
		return err
	}
	if err := s.write(i.ID+recordSuffix, record); err != nil || len(capture) == 0 {
		return err
	}
	return s.write(i.ID+captureSuffix, capture)
}

// write replaces a file whole, or not at all.
func (s Store) write(name string, data []byte) error {
	return renameio.WriteFile(filepath.Join(s.dir, name), data, 0o600, renameio.WithTempDir(s.dir))
}

// prune makes room for one incident. It also removes what a crash left half written.
func (s Store) prune(saving string) error {
	ids, err := s.ids()
	if err != nil {
		return err
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return id == saving })
	ids = append(ids[:min(len(ids), Kept-1)], saving)
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		name, unfinished := strings.CutPrefix(entry.Name(), ".")
		if id, _, _ := strings.Cut(name, "."); isID(id) && (unfinished || !slices.Contains(ids, id)) {
			err = errors.Join(err, os.Remove(filepath.Join(s.dir, entry.Name())))
		}
	}
	return err
}

func isID(text string) bool {
	_, err := time.Parse(idLayout, text)
	return err == nil && len(text) == len(idLayout)
}

// ids returns the newest first.
func (s Store) ids() (ids []string, err error) {
	entries, err := os.ReadDir(s.dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w: only root can read incidents, so use sudo", err)
	}
	for _, entry := range slices.Backward(entries) {
		if id, ok := strings.CutSuffix(entry.Name(), recordSuffix); ok && isID(id) {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// List returns the incidents, the newest first, and apart from them why any could not be read.
func (s Store) List() (incidents []*Incident, unread []error, err error) {
	ids, err := s.ids()
	incidents = []*Incident{}
	for _, id := range ids {
		if i, err := s.read(id); err == nil {
			incidents = append(incidents, i)
		} else if !errors.Is(err, fs.ErrNotExist) {
			unread = append(unread, err)
		}
	}
	return incidents, unread, err
}

// Last stands for the ID of the newest incident.
const Last = "last"

// Find returns the incident with an ID, or Last.
func (s Store) Find(id string) (*Incident, error) {
	ids, err := s.ids()
	switch {
	case err != nil:
		return nil, err
	case len(ids) > 0 && strings.EqualFold(id, Last):
		return s.read(ids[0])
	case slices.Contains(ids, id):
		return s.read(id)
	}
	return nil, policy.Invalidf(`%s has no incident %q: "xdplimit incidents" lists them`, s.dir, id)
}

func (s Store) read(id string) (*Incident, error) {
	path := filepath.Join(s.dir, id+recordSuffix)
	record, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	i := new(Incident)
	err = json.Unmarshal(record, i)
	switch t := i.Timeline; {
	case i.Version > Version:
		return nil, fmt.Errorf("%s has format version %d, and this xdplimit reads up to %d: upgrade it", path, i.Version, Version)
	case err != nil || i.Version < 1 || i.ID != id || i.Reasons == nil || t.Step < 1 || t.Seconds < 1 || len(t.Points) != (t.Seconds-1)/t.Step+1:
		return nil, fmt.Errorf("%s is damaged: remove it", path)
	}
	if i.State == Ongoing && time.Since(i.End) > longCalm+time.Minute {
		i.State = Interrupted
	}
	i.Capture = filepath.Join(s.dir, id+captureSuffix)
	if _, err := os.Stat(i.Capture); err != nil {
		i.Capture = ""
	}
	return i, nil
}
