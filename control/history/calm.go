package history

import (
	"compress/gzip"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/xdplimit/xdplimit/maps"
)

// calmLasts is how long a host may be down and still find the same clients.
const calmLasts = 24 * time.Hour

func (s Store) calmName() string { return s.namespace + ".calm" }

// KeepCalm saves what was learnt in calm. It needs no lock.
func (s Store) KeepCalm(c *maps.Calm) error {
	return s.copies.Write(s.calmName(), func(file *os.File) error {
		packed := gzip.NewWriter(file)
		return errors.Join(gob.NewEncoder(packed).Encode(c), packed.Close())
	})
}

// Calm returns what was saved, or nil if there is nothing recent.
func (s Store) Calm() (*maps.Calm, error) {
	if time.Since(s.copies.Time(s.calmName())) > calmLasts {
		return nil, nil
	}
	file, err := s.copies.Open(s.calmName())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	c := new(maps.Calm)
	unpacked, err := gzip.NewReader(file)
	if err == nil {
		err = gob.NewDecoder(unpacked).Decode(c)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, unpacked) // the checksum is at the end
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged, so the clients must be learnt again", file.Name())
	}
	return c, nil
}
