package page

import (
	"io"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/printable"
)

// Bans writes the page of "bans". It has a column of tags only if a ban has one.
func Bans(out io.Writer, bans []control.Ban) {
	rows := [][]string{{"SOURCE", "ENDS IN", "BANNED FROM", ""}}
	for _, ban := range bans {
		ends, from := "never", "the host"
		if !ban.Until.IsZero() {
			ends = Span(time.Until(ban.Until))
		}
		if ban.Rule != "" {
			from = "rule " + Safe(ban.Rule)
		}
		if ban.Tag != "" {
			rows[0][3] = "TAG"
		}
		rows = append(rows, []string{printable.Source(ban.Source), ends, from, Safe(ban.Tag)})
	}
	table(out, "", rows)
}
