package lists

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
)

// Stored is an immutable set of entries in packed form. It is stored apart from its
// policy, under its digest, and fetched only when needed, so that changing a
// rate costs the same with a million entries loaded.
type Stored struct {
	Digest string `json:"digest"`
	Count  int    `json:"count"`

	fetch func() ([]byte, error)
}

func store(packed []byte, count int) Stored {
	return Stored{Digest: Digest(packed), Count: count, fetch: func() ([]byte, error) { return packed, nil }}
}

// Digest returns the name that data is stored under.
func Digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

// FetchFrom tells a set that was read from JSON where its packed entries are.
// They are fetched, and checked, on each use.
func (a *Stored) FetchFrom(fetch func(digest string) ([]byte, error)) {
	a.fetch = func() ([]byte, error) {
		packed, err := fetch(a.Digest)
		if err == nil && Digest(packed) != a.Digest {
			return nil, fmt.Errorf("list %q: %w", a.Digest, errDamaged)
		}
		return packed, err
	}
}

var errDamaged = errors.New("its stored entries are damaged")

// Packed returns the stored form of the entries.
func (a *Stored) Packed() ([]byte, error) {
	if a.fetch == nil {
		return nil, fmt.Errorf("list %q has no stored entries", a.Digest)
	}
	return a.fetch()
}
