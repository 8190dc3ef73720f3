package loader

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/xdplimit/xdplimit/loader/outgoing"
	"github.com/xdplimit/xdplimit/maps"
)

// UpgradingPin is in a folder from when it takes the place of one of an older
// layout, until it has taken over that one's links and state.
const UpgradingPin = "upgrading"

// Staging is where an upgrade to another layout builds the new state, and where
// the old one then waits to be read and removed.
func (f Folder) Staging() Folder {
	name := strings.Replace(filepath.Base(string(f.Pins)), folderPrefix, "upgrade_", 1)
	return Folder{maps.Pins(filepath.Join(f.parent(), name))}
}

// Abandon removes a staging folder that never took over. Its XDP links are the
// running limiter's, and stay attached.
func (f Folder) Abandon() error {
	if exists, err := f.Exists(); !exists {
		return err
	}
	return errors.Join(outgoing.Remove(f.Pins), os.RemoveAll(string(f.Pins)))
}
