package page

import (
	"fmt"
	"slices"
	"strings"

	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/internal/observe/clients"
	"github.com/xdplimit/xdplimit/internal/observe/traffic"
)

// dropHeadings are comments to a shell, so that a paste which takes one along does no harm.
var dropHeadings = map[traffic.Basis]string{
	traffic.BySignature:  "# The flood's signatures. No real client was seen to send what these drop:",
	traffic.BySourcePort: "# The flood's source ports. No real client was seen to send from them:",
}

// dropLines lists commands under their headings. A command too long for the
// width goes on after a backslash, since one cut short would drop more.
func dropLines(drops []traffic.Drop, colour Palette, width int) (lines []string) {
	for i, drop := range drops {
		if i == 0 || drop.By != drops[i-1].By {
			lines = append(lines, colour.Bold(dropHeadings[drop.By]))
		}
		command := strings.ReplaceAll(wrap(drop.Command, width-len(`   \`)), "\n", " \\\n  ")
		lines = append(lines, strings.Split(command, "\n")...)
	}
	return lines
}

// withheldLines says, as comments, which signatures get no command and why.
func withheldLines(withheld []traffic.Withheld, width int) (lines []string) {
	for _, w := range withheld {
		text := wrap(Safe(fmt.Sprintf("The flood matches %s. No command is offered, because %s.", w.Signature, w.Because)), min(width, 80)-len("# "))
		lines = append(lines, strings.Split("# "+strings.ReplaceAll(text, "\n", "\n# "), "\n")...)
	}
	return lines
}

// floodLines is all that is said of a flood, after a blank line.
func floodLines(f *traffic.Flood, colour Palette) []string {
	if len(f.Drops)+len(f.Withheld) == 0 {
		return nil
	}
	return slices.Concat([]string{""}, dropLines(f.Drops, colour, unlimited), withheldLines(f.Withheld, unlimited))
}

// Harm says what a drop rule matches of real clients' traffic.
func Harm(h clients.Harm) string {
	switch {
	case h.Clients == 0:
		return "No known client has been seen, so this may match real ones. The agent learns their traffic while there is no flood."
	case h.Hit == 0:
		return fmt.Sprintf("This matches 0%% of known clients' traffic, in a sample of %s.", Plural(h.Clients, "client"))
	}
	return fmt.Sprintf("Warning: this matches %s of known clients' traffic, and hits %d in a sample of %s.",
		printable.Percent(h.Share, 1), h.Hit, Plural(h.Clients, "client"))
}
