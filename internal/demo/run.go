package demo

import (
	"context"
	"fmt"
	"io"

	"github.com/xdplimit/xdplimit/internal/page"
)

// Run plays the script, and prints each scene's result as it comes.
func Run(ctx context.Context, out io.Writer) error {
	stage, err := newStage()
	if err != nil {
		return err
	}
	defer stage.Close()
	colours := page.PaletteFor(out)
	fmt.Fprintf(out, "A server, a client and a flooder, in throwaway network namespaces. In each row\n"+
		"the flooder sends up to %s packets a second, for %s.\n", page.Count(floodRate), duration)
	for i, act := range script {
		fmt.Fprintf(out, "\n%s\n\n", colours.Bold(fmt.Sprintf("%d. %s", i+1, act.Title)))
		clients := "client that got through"
		if act.Flood == forgedSYNs {
			clients = fmt.Sprintf("visitors served in %.1fs", patience.Seconds())
		}
		fmt.Fprintf(out, "%30s%-26s%s\n", "", "flood that got through", clients)
		for _, scene := range act.Scenes {
			result, err := stage.play(ctx, act, scene)
			if err != nil {
				return err
			}
			printScene(out, colours, scene, result)
		}
		fmt.Fprintf(out, "\n%s\n", act.Moral)
	}
	fmt.Fprintln(out, "\nTo see what a limit would drop on this machine, while dropping nothing:\n"+
		"   sudo xdplimit attach eth0 --rate 1000/s --mode observe")
	return nil
}

func printScene(out io.Writer, colours page.Palette, scene scene, result Result) {
	cell := func(tally Tally, wanted bool) string {
		percent := 100 * float64(tally.Received) / float64(max(tally.Sent, 1))
		text := fmt.Sprintf("%5.1f%% %6d of %-6d", percent, tally.Received, tally.Sent)
		if (percent > 50) == wanted {
			return colours.Green(text)
		}
		return colours.Red(text)
	}
	fmt.Fprintf(out, "   %-27s%s   %s\n", scene.Name, cell(result.Flood, false), cell(result.Client, true))
}
