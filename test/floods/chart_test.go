package floods

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

var chartFile = flag.String("chart", "", "where BenchmarkSurvival draws its results, as SVG")

// panel is one siege's results.
type panel struct {
	title                string
	none, nftables, auto survival
}

const panelWidth, panelHeight = 440, 112

func drawChart(b *testing.B, panels []panel) {
	if *chartFile == "" {
		return
	}
	const columns, top = 2, 40
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="24" font-size="15" font-weight="bold">The largest flood at which a one-core server serves 99%% of known and 95%% of new clients</text>
`, columns*panelWidth, top+(len(panels)+1)/columns*panelHeight)
	for i, p := range panels {
		p.draw(&svg, i%columns*panelWidth, top+i/columns*panelHeight)
	}
	testbed.Check(b, os.WriteFile(*chartFile, []byte(svg.String()+"</svg>\n"), 0o644))
}

func (p panel) draw(svg *strings.Builder, x, y int) {
	const labelWidth, longestBar, rowHeight = 90, 220, 24
	scale := longestBar / max(p.none.sent, p.nftables.sent, p.auto.sent, 1)
	fmt.Fprintf(svg, `<g transform="translate(%d %d)"><text x="12" y="16" font-weight="bold">%s</text>`+"\n", x, y, p.title)
	for i, bar := range []struct {
		name, colour string
		survival
	}{{"No limiter", "#aaa", p.none}, {"nftables", "#777", p.nftables}, {"xdplimit", "#0b6bcb", p.auto}} {
		figure, row := page.Count(bar.sent), 26+i*rowHeight
		if bar.senderSpent {
			figure += " or more"
		}
		fmt.Fprintf(svg, `<text x="12" y="%d">%s</text><rect x="%d" y="%d" width="%.0f" height="18" fill="%s"/><text x="%.0f" y="%[1]d">%[8]s</text>`+"\n",
			row+14, bar.name, labelWidth, row, bar.sent*scale, bar.colour, labelWidth+bar.sent*scale+6, figure)
	}
	svg.WriteString("</g>\n")
}
