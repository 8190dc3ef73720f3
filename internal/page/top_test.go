package page

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"charm.land/lipgloss/v2"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/traffic"
)

// crowdedPage has the longest names and figures, and more of them than fit.
func crowdedPage() *topPage {
	rate := traffic.Rate{Packets: 12.3e6, Bytes: 12.3e9}
	verdicts := traffic.Verdicts{Passed: rate, Dropped: rate, Observed: rate}
	talkers := func(name string) []traffic.Talker {
		return slices.Repeat([]traffic.Talker{{Name: name, Rate: rate, Dropped: rate.Packets}}, 100)
	}
	s := &traffic.Snapshot{
		Interfaces: []control.Interface{{Name: "eth\x1b[2J", XDP: "native"}}, Verdicts: verdicts, Sampling: traffic.Sampling{OneIn: 4096},
		Talkers: traffic.Talkers{
			Sources: talkers("2001:db8a:aaaa:bbbb::/64"), Subnets: talkers("2001:db8a:aaaa::/48"), Ports: talkers("udp/65535"),
			Destinations: talkers("2001:db8a:aaaa:bbbb:cccc:dddd:eeee:ffff"), SourcePorts: talkers("udp/11211"),
		},
	}
	for i := range 256 {
		perSource := &traffic.PerSource{Sources: 123_000, PacketsOneIn: 4096, Packets: traffic.Spread{Median: 4096, P99: 12_288, Peak: 4.56e6}}
		s.Rules = append(s.Rules, traffic.Rule{Name: fmt.Sprintf("%063d", i), Verdicts: verdicts, PerSource: perSource})
	}
	s.Rules[200].Name, s.Rules[200].Passed.Packets = "busiest", 99e6
	return &topPage{Snapshot: s, history: slices.Repeat([]traffic.Verdicts{verdicts}, 100), colour: true}
}

func TestTopFitsEveryTerminal(t *testing.T) {
	for _, width := range []int{1, 10, 29, 30, 80, 132, 400} {
		for _, height := range []int{0, 1, 2, 5, 6, 9, 17, 18, 24, 120} {
			lines := crowdedPage().screen(width, height, "q quit")
			screen := strings.Join(lines, "\n")
			if len(lines) != height || lipgloss.Width(screen) > width || strings.Contains(screen, "\x1b[2J") {
				t.Errorf("at %dx%d it is %dx%d:\n%s", width, height, lipgloss.Width(screen), len(lines), screen)
			}
		}
	}
}

func TestTopKeepsWhatMattersAt80x24(t *testing.T) {
	screen := strings.Join(crowdedPage().screen(80, 24, "q quit  p pause  b bits  r reset"), "\n")
	for _, want := range []string{"█", "busiest", "≥123k", "≤4096", "~4.56M", "2001:db8a:aaaa:bbbb::/64", "2001:db8a:aaaa::/48", "udp/65535", "1 packet in 4096", "r reset"} {
		if !strings.Contains(screen, want) {
			t.Errorf("%q is not in:\n%s", want, screen)
		}
	}
}

// Half a command would drop more than the whole.
func TestTopShowsACommandWholeOrNotAtAll(t *testing.T) {
	const command = "xdplimit drop --protocol udp --ports 27015 --length 53 --payload ffffffff54536f7572636520456e6769"
	p := crowdedPage()
	p.Drops = slices.Repeat([]traffic.Drop{{By: traffic.BySignature, Command: command}}, 8)
	for _, size := range [][2]int{{80, 24}, {20, 50}, {50, 12}, {132, 50}} {
		screen := strings.Join(p.screen(size[0], size[1], "q quit"), "\n")
		joined := strings.ReplaceAll(screen, "\\\n  ", "")
		whole := strings.Count(joined, command+"\n")
		if whole != strings.Count(joined, "xdplimit drop") || size[0] >= 80 && (whole == 0 || !strings.Contains(screen, "udp/11211")) {
			t.Errorf("at %v:\n%s", size, screen)
		}
	}
}

func TestTopPutsReasonsBesideTheirVerdict(t *testing.T) {
	some := traffic.Rate{Packets: 5, Bytes: 500}
	page := topPage{Snapshot: &traffic.Snapshot{
		Verdicts: traffic.Verdicts{Passed: some, Observed: some},
		Reasons:  map[control.Reason]traffic.Rate{"allow": some, "deny": {Packets: 2}, "source": {Packets: 3}},
	}}
	if lines := page.summary(); !strings.HasSuffix(lines[1], " allow 5") || !strings.HasPrefix(lines[2], "observed") || !strings.HasSuffix(lines[2], " source 3, deny 2") {
		t.Errorf("got %q", lines)
	}
}

func TestAGraphShowsAnythingAboveZero(t *testing.T) {
	got := strings.Join(drawGraph("passed", []float64{1000, 0, 1, 750}, 2, 1, Palette(false).Green), "\n")
	const want = "passed    1000┤█  ▄\n" +
		"              │█ ▁█"
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
