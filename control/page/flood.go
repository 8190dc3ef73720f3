package page

import (
	"strings"

	"github.com/xdplimit/xdplimit/control/traffic"
)

// dropHeadings are comments to a shell, so that a paste which takes one along does no harm.
var dropHeadings = map[traffic.Basis]string{
	traffic.BySignature:  "# The flood's signatures. To drop what matches, whoever sends it:",
	traffic.BySourcePort: "# To drop all that comes from the flood's source ports:",
	traffic.ByCommon:     "# The flood has no signature. It shares this, and real clients may too:",
	traffic.ByVictim:     "# To give up the flooded address, and save the others:",
}

// dropLines lists commands under their headings. A command too long for the
// width goes on after a backslash, since one cut short would drop more.
func dropLines(drops []traffic.Drop, colour Palette, width int) (lines []string) {
	for i, drop := range drops {
		if i == 0 || drop.By != drops[i-1].By {
			lines = append(lines, colour.Bold(dropHeadings[drop.By]))
		}
		command := strings.ReplaceAll(Wrap(drop.Command, width-len(`   \`)), "\n", " \\\n  ")
		lines = append(lines, strings.Split(command, "\n")...)
	}
	return lines
}
