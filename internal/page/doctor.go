package page

import (
	"fmt"
	"io"

	"github.com/xdplimit/xdplimit/loader/probe"
)

// Doctor lists the findings of the host, and then those of each interface.
func Doctor(out io.Writer, findings []probe.Finding) {
	colour := PaletteFor(out)
	paint := map[probe.Level]func(string) string{probe.OK: colour.Green, probe.Warning: colour.Yellow, probe.Problem: colour.Red}
	fmt.Fprintln(out, colour.Bold("host"))
	heading := ""
	for _, f := range findings {
		if f.Interface != heading {
			heading = f.Interface
			fmt.Fprintf(out, "\n%s\n", colour.Bold(Safe(heading)))
		}
		fmt.Fprintf(out, "  %s  %-12s  %s\n", paint[f.Level](fmt.Sprintf("%-7s", f.Level)), f.Check, OneLine(f.Detail))
		if f.Remedy != "" {
			fmt.Fprintf(out, "  %-7s  %-12s  %s\n", "", "", colour.Bold(OneLine(f.Remedy)))
		}
	}
}
