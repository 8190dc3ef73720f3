package maps

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
)

// Store keeps maps alive under names.
type Store interface {
	// Put replaces any map of that name in one step. The caller still closes m.
	Put(name string, m *ebpf.Map) error
	// Get returns a map to close, or an error that is fs.ErrNotExist.
	Get(name string) (*ebpf.Map, error)
	// Remove succeeds for an absent name.
	Remove(name string) error
	// Names returns the names that have a prefix.
	Names(prefix string) ([]string, error)
}

// Pins is a folder of a BPF file system.
type Pins string

// Put pins a map.
func (p Pins) Put(name string, m *ebpf.Map) error {
	// Pinning a pinned map would move its pin, and a clone has none.
	clone, err := m.Clone()
	if err != nil {
		return err
	}
	defer clone.Close()
	return p.Pin(name, clone)
}

// Pin is Put for a program that is not pinned yet.
func (p Pins) Pin(name string, object interface{ Pin(path string) error }) error {
	const staged = "staged" // the lock keeps two processes from using it at once
	if object.Pin(p.Path(name)) == nil {
		return nil
	}
	if err := p.Remove(staged); err != nil {
		return err
	}
	if err := object.Pin(p.Path(staged)); err != nil {
		return fmt.Errorf("pin %s: %w", p.Path(name), err)
	}
	return os.Rename(p.Path(staged), p.Path(name))
}

// Path returns where a name is pinned.
func (p Pins) Path(name string) string { return filepath.Join(string(p), name) }

// Get opens a pinned map.
func (p Pins) Get(name string) (*ebpf.Map, error) {
	m, err := ebpf.LoadPinnedMap(p.Path(name), nil)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", p.Path(name), err)
	}
	return m, nil
}

// Remove unpins.
func (p Pins) Remove(name string) error {
	if err := os.Remove(p.Path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Names lists pins.
func (p Pins) Names(prefix string) ([]string, error) {
	entries, err := os.ReadDir(string(p))
	var names []string
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// Handles is a Store that ends with the process. The zero value is empty.
type Handles struct{ maps sync.Map }

// Put keeps a handle.
func (h *Handles) Put(name string, m *ebpf.Map) error {
	clone, err := m.Clone()
	if err != nil {
		return err
	}
	if old, ok := h.maps.Swap(name, clone); ok {
		return old.(*ebpf.Map).Close()
	}
	return nil
}

// Get returns another handle.
func (h *Handles) Get(name string) (*ebpf.Map, error) {
	if m, ok := h.maps.Load(name); ok {
		return m.(*ebpf.Map).Clone()
	}
	return nil, fmt.Errorf("open %s: %w", name, fs.ErrNotExist)
}

// Remove closes a handle.
func (h *Handles) Remove(name string) error {
	if m, ok := h.maps.LoadAndDelete(name); ok {
		return m.(*ebpf.Map).Close()
	}
	return nil
}

// Names lists handles.
func (h *Handles) Names(prefix string) (names []string, _ error) {
	for name := range h.maps.Range {
		if strings.HasPrefix(name.(string), prefix) {
			names = append(names, name.(string))
		}
	}
	return names, nil
}

// RemoveAll removes the names with a prefix, except those to keep.
func RemoveAll(store Store, prefix string, keep map[string]bool) error {
	names, err := store.Names(prefix)
	for _, name := range names {
		if !keep[name] {
			err = errors.Join(err, store.Remove(name))
		}
	}
	return err
}

// A BPF file system holds no regular files, so bytes go in a map of one value.
func putBytes(store Store, name string, data []byte) error {
	m, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: "xdplimit_data", Type: ebpf.Array, KeySize: 4, ValueSize: uint32(len(data)), MaxEntries: 1,
	})
	if err != nil {
		return fmt.Errorf("store %s: %w", name, err)
	}
	defer m.Close()
	if err := m.Put(uint32(0), data); err != nil {
		return fmt.Errorf("store %s: %w", name, err)
	}
	return store.Put(name, m)
}

func getBytes(store Store, name string) ([]byte, error) {
	m, err := store.Get(name)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	return m.LookupBytes(uint32(0))
}

// PutJSON stores a value under a name.
func PutJSON(store Store, name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return putBytes(store, name, data)
}

// GetJSON reads what PutJSON stored.
func GetJSON(store Store, name string, value any) error {
	data, err := getBytes(store, name)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("read %s: %w", name, err)
	}
	return nil
}
