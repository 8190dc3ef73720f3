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

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy"
	"github.com/xdplimit/xdplimit/policy/lists"
)

// Copies is a folder with the last good copy of each list, before its exceptions
// are taken out. A copy is itself a plain list, with its digest in the first line.
// Its time of modification is when its source was last found good.
type Copies string

// CopiesIn returns the copies of a state folder.
func CopiesIn(stateDir string) Copies { return Copies(filepath.Join(stateDir, "lists")) }

func (c Copies) path(source policy.Source) string {
	return filepath.Join(string(c), lists.Digest(fmt.Appendf(nil, "%q %q", source.Location(), source.Select))+".txt")
}

func heading(source policy.Source, entries *policy.Addresses) string {
	return fmt.Sprintf("# %s, from %q\n", entries.Digest, source.String())
}

func startsWith(path, heading string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	line, _ := bufio.NewReader(file).ReadString('\n')
	return line == heading
}

// Time returns when a source was last found good, or zero.
func (c Copies) Time(source policy.Source) time.Time {
	if info, err := os.Stat(c.path(source)); err == nil {
		return info.ModTime()
	}
	return time.Time{}
}

// Load returns a source's copy, or nil if it has none that is whole.
func (c Copies) Load(source policy.Source) *policy.Addresses {
	path := c.path(source)
	entries, err := policy.Source{File: path}.ReadFile()
	if err != nil || !startsWith(path, heading(source, entries)) {
		return nil
	}
	return entries
}

// Save replaces a source's copy in one step.
func (c Copies) Save(source policy.Source, entries *policy.Addresses) error {
	path := c.path(source)
	if kept := c.Load(source); kept != nil && kept.Digest == entries.Digest {
		return os.Chtimes(path, time.Time{}, time.Now())
	}
	if err := os.MkdirAll(string(c), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(string(c), "unfinished-*.txt")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	out := bufio.NewWriter(file)
	fmt.Fprint(out, heading(source, entries))
	err = entries.Each(func(entry netipx.IPRange) { fmt.Fprintln(out, lists.FormatRange(entry)) })
	if err := errors.Join(err, out.Flush(), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// prune removes the copies that are not in use and have not been for a month.
func (c Copies) prune(now time.Time, used []policy.Source) {
	const month = 30 * 24 * time.Hour
	files, _ := os.ReadDir(string(c)) // there may be no folder yet
	for _, file := range files {
		path := filepath.Join(string(c), file.Name())
		info, err := file.Info()
		if err == nil && strings.HasSuffix(path, ".txt") && now.Sub(info.ModTime()) > month &&
			!slices.ContainsFunc(used, func(source policy.Source) bool { return c.path(source) == path }) {
			os.Remove(path)
		}
	}
}
