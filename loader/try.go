package loader

import (
	"errors"

	"github.com/xdplimit/xdplimit/maps"
)

// TryLoad shows whether the kernel takes the programs, and leaves nothing behind.
func TryLoad() error {
	var store maps.Handles
	m, err := maps.Create(&store, maps.SystemClock{})
	if err != nil {
		return err
	}
	programs, err := Load(m)
	return errors.Join(err, programs.Close(), m.Close(), maps.RemoveAll(&store, "", nil))
}
