package feeds

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/internal/base/statedir"
	"github.com/xdplimit/xdplimit/policy"
	"github.com/xdplimit/xdplimit/policy/lists"
)

// Copies is a folder with the last good copy of each list, before its exceptions
// are taken out. A copy is itself a plain list, with a heading in its first line.
// Its time of modification is when its feed was last found good.
type Copies struct{ folder statedir.Folder }

// CopiesIn returns the copies of a state folder.
func CopiesIn(stateDir string) Copies {
	return Copies{statedir.New(stateDir, "lists", `[0-9a-f]{32}\.(txt|wait)`)}
}

func copyName(feed policy.Feed) string {
	return lists.Digest(fmt.Appendf(nil, "%q %q", feed.Location(), feed.Select)) + ".txt"
}

// heading is what a copy says of itself. All but the digest may be absent.
type heading struct {
	digest  string
	Version version `json:"version,omitzero"`
	Peak    peak    `json:"peak,omitzero"`
}

var headingPattern = regexp.MustCompile(`^# ([0-9a-f]{32}), from "(?:[^"\\]|\\.)*"(.*)\n$`)

func readHeading(from *bufio.Reader) (h heading) {
	line, _ := from.ReadString('\n')
	if parts := headingPattern.FindStringSubmatch(line); parts != nil {
		h.digest = parts[1]
		_ = json.Unmarshal([]byte(parts[2]), &h)
	}
	return h
}

// heading is zero for a file that is missing, or is not a copy.
func (c Copies) heading(name string) heading {
	file, err := c.folder.Open(name)
	if err != nil {
		return heading{}
	}
	defer file.Close()
	return readHeading(bufio.NewReader(file))
}

// Time returns when a feed was last found good, or zero.
func (c Copies) Time(feed policy.Feed) time.Time { return c.folder.Time(copyName(feed)) }

// Load returns a feed's copy, or nil if it has none that is whole.
func (c Copies) Load(feed policy.Feed) *policy.Addresses {
	entries, _ := c.load(feed)
	return entries
}

func (c Copies) load(feed policy.Feed) (*policy.Addresses, heading) {
	file, err := c.folder.Open(copyName(feed))
	if err != nil {
		return nil, heading{}
	}
	defer file.Close()
	text := bufio.NewReader(file)
	h := readHeading(text)
	entries, err := lists.Read(text, file.Name(), "")
	if err != nil || entries.Digest != h.digest {
		return nil, heading{}
	}
	return entries, h
}

// save replaces a feed's copy in one step.
func (c Copies) save(feed policy.Feed, read reading, now time.Time) error {
	kept, old := c.load(feed)
	h := heading{digest: read.Digest, Version: read.version}
	if kept != nil {
		if kept.Digest == read.Digest && old.Version == read.version {
			return c.folder.Touch(copyName(feed), now)
		}
		h.Peak = old.Peak.after(kept.Count, read.Count, now)
	}
	return c.folder.Write(copyName(feed), func(file *os.File) error {
		out := bufio.NewWriter(file)
		fmt.Fprintf(out, "# %s, from %q ", h.digest, feed.String())
		return errors.Join(
			json.NewEncoder(out).Encode(h),
			read.Each(func(entry netipx.IPRange) { fmt.Fprintln(out, lists.FormatRange(entry)) }),
			out.Flush(),
			os.Chtimes(file.Name(), now, now))
	})
}

// prune removes what has not been in use for a month. A file must both be named and start as ours do.
func (c Copies) prune(now time.Time, used []policy.Feed) {
	const month = 30 * 24 * time.Hour
	names, _ := c.folder.Names() // saving a copy tells what is wrong with the folder
	for _, name := range names {
		inUse := func(feed policy.Feed) bool { return copyName(feed) == name || feed.File == c.folder.Path(name) }
		if now.Sub(c.folder.Time(name)) < month || slices.ContainsFunc(used, inUse) {
			continue
		}
		if strings.HasSuffix(name, ".wait") && !c.readWait(name).IsZero() || c.heading(name).digest != "" {
			_ = c.folder.Remove(name) // tomorrow is another try
		}
	}
}
