package feeds

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy"
	"github.com/xdplimit/xdplimit/policy/lists"
)

// Copies is a folder with the last good copy of each list, before its exceptions
// are taken out. A copy is itself a plain list, with its digest in the first line.
// Its time of modification is when its feed was last found good.
type Copies string

// CopiesIn returns the copies of a state folder.
func CopiesIn(stateDir string) Copies { return Copies(filepath.Join(stateDir, "lists")) }

func (c Copies) path(feed policy.Feed) string {
	return filepath.Join(string(c), lists.Digest(fmt.Appendf(nil, "%q %q", feed.Location(), feed.Select))+".txt")
}

func heading(entries *policy.Addresses) string { return "# " + entries.Digest + "," }

func startsWith(path, heading string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	line, _ := bufio.NewReader(file).ReadString('\n')
	return strings.HasPrefix(line, heading)
}

// Time returns when a feed was last found good, or zero.
func (c Copies) Time(feed policy.Feed) time.Time {
	if info, err := os.Stat(c.path(feed)); err == nil {
		return info.ModTime()
	}
	return time.Time{}
}

// Load returns a feed's copy, or nil if it has none that is whole.
func (c Copies) Load(feed policy.Feed) *policy.Addresses {
	path := c.path(feed)
	entries, err := policy.Feed{File: path}.ReadFile()
	if err != nil || !startsWith(path, heading(entries)) {
		return nil
	}
	return entries
}

// Save replaces a feed's copy in one step.
func (c Copies) Save(feed policy.Feed, entries *policy.Addresses) error {
	path := c.path(feed)
	if kept := c.Load(feed); kept != nil && kept.Digest == entries.Digest {
		return os.Chtimes(path, time.Time{}, time.Now())
	}
	if err := os.MkdirAll(string(c), 0o700); err != nil {
		return err
	}
	file, err := renameio.TempFile(string(c), path)
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // prune removes what is left
	out := bufio.NewWriter(file)
	fmt.Fprintf(out, "%s from %q\n", heading(entries), feed.String())
	err = entries.Each(func(entry netipx.IPRange) { fmt.Fprintln(out, lists.FormatRange(entry)) })
	if err := errors.Join(err, out.Flush()); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// prune removes the copies that have not been in use for a month, and those that a crash left half written.
func (c Copies) prune(now time.Time, used []policy.Feed) {
	const month = 30 * 24 * time.Hour
	files, _ := os.ReadDir(string(c)) // there may be no folder yet
	for _, file := range files {
		path := filepath.Join(string(c), file.Name())
		info, err := file.Info()
		if err == nil && strings.Contains(file.Name(), ".txt") && now.Sub(info.ModTime()) > month &&
			!slices.ContainsFunc(used, func(feed policy.Feed) bool { return c.path(feed) == path }) {
			os.Remove(path)
		}
	}
}
