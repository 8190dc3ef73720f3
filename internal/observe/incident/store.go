package incident

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/internal/base/statedir"
	"github.com/xdplimit/xdplimit/policy"
)

const (
	// An ID is the time of the start, in UTC, so IDs sort by age.
	idLayout = "20060102-150405"
	// kept is how many incidents stay on disk. Each takes under 256 KiB.
	kept = 100
	// SaveEvery is how often an ongoing incident is saved.
	SaveEvery = 5 * time.Second

	recordSuffix, captureSuffix = ".json", ".pcapng"
)

// Store is the folder of incidents. Only its owner can read it, since it has addresses and packets.
type Store struct{ folder statedir.Folder }

// StoreIn returns the store of a state folder. Neither need exist.
func StoreIn(stateDir string) Store {
	return Store{statedir.New(stateDir, "incidents", `\d{8}-\d{6}\.(json|pcapng)`)}
}

// Save writes an incident, and its capture if that is not empty. A failure leaves what was saved before.
func (s Store) Save(i *Incident, capture []byte) error {
	record, err := json.Marshal(i)
	if err != nil {
		return err
	}
	if err := s.prune(i.ID); err != nil {
		return err
	}
	if err := s.folder.WriteFile(i.ID+recordSuffix, record); err != nil || len(capture) == 0 {
		return err
	}
	return s.folder.WriteFile(i.ID+captureSuffix, capture)
}

// prune makes room for one incident. A record that cannot be read may not be ours, and stays.
func (s Store) prune(saving string) error {
	ids, err := s.ids()
	if err != nil {
		return err
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return id == saving })
	for _, id := range ids[min(len(ids), kept-1):] {
		if _, unread := s.read(id); unread == nil {
			err = errors.Join(err, s.folder.Remove(id+captureSuffix), s.folder.Remove(id+recordSuffix))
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
	names, err := s.folder.Names()
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w: only root can read incidents, so use sudo", err)
	}
	for _, name := range slices.Backward(names) {
		if id, ok := strings.CutSuffix(name, recordSuffix); ok && isID(id) {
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
	return nil, policy.Invalidf(`%s has no incident %q: "xdplimit incidents" lists them`, s.folder.Path(""), id)
}

func (s Store) read(id string) (*Incident, error) {
	path := s.folder.Path(id + recordSuffix)
	record, err := s.folder.ReadFile(id + recordSuffix)
	if err != nil {
		return nil, err
	}
	i := new(Incident)
	err = json.Unmarshal(record, i)
	switch t := i.Timeline; {
	case i.Version > version:
		return nil, fmt.Errorf("%s has format version %d, and this xdplimit reads up to %d: upgrade it", path, i.Version, version)
	case err != nil || i.Version < 1 || i.ID != id || i.Reasons == nil || t.Step < 1 || t.Seconds < 1 || len(t.Points) != (t.Seconds-1)/t.Step+1:
		return nil, fmt.Errorf("%s is damaged: remove it", path)
	}
	if i.State == Ongoing && time.Since(i.End) > longCalm+time.Minute {
		i.State = Interrupted
	}
	if i.Capture = ""; !s.folder.Time(id + captureSuffix).IsZero() {
		i.Capture = s.folder.Path(id + captureSuffix)
	}
	return i, nil
}
