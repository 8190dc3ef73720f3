package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control/page"
	"github.com/xdplimit/xdplimit/internal/demo"
)

func init() { register(groupStart, newDemoCommand) }

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Flood a throwaway server, with and without the limiter",
		Long: `Builds a server, a client and a flooder in throwaway network namespaces, and
shows what each got through under several limits. The packets are real, and none
leaves those namespaces. It touches no interface or limiter of this machine,
and leaves nothing behind however it ends.`,
		Example: "  sudo xdplimit demo",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := untilInterrupted(cmd)
			defer stop()
			err := runDemo(ctx, cmd.OutOrStdout())
			switch {
			case ctx.Err() != nil:
				return errors.New("the demo was interrupted, and has left nothing behind")
			case errors.Is(err, syscall.EPERM):
				return fmt.Errorf("%w: run the demo with sudo, and outside an unprivileged container", err)
			}
			return err
		},
	}
}

func runDemo(ctx context.Context, out io.Writer) error {
	stage, err := demo.NewStage()
	if err != nil {
		return err
	}
	defer stage.Close()
	colours := page.PaletteFor(out)
	fmt.Fprintf(out, "A server, a client and a flooder, in throwaway network namespaces. In each row\n"+
		"the flooder sends up to %s packets a second, for %s.\n", page.Count(demo.FloodRate), demo.Duration)
	for i, act := range demo.Script {
		fmt.Fprintf(out, "\n%s\n\n", colours.Bold(fmt.Sprintf("%d. %s", i+1, act.Title)))
		clients := "client that got through"
		if act.Flood == demo.ForgedSYNs {
			clients = fmt.Sprintf("visitors served in %.1fs", demo.Patience.Seconds())
		}
		fmt.Fprintf(out, "%30s%-26s%s\n", "", "flood that got through", clients)
		for _, scene := range act.Scenes {
			result, err := stage.Play(ctx, act, scene)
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

func printScene(out io.Writer, colours page.Palette, scene demo.Scene, result demo.Result) {
	cell := func(tally demo.Tally, wanted bool) string {
		percent := 100 * float64(tally.Received) / float64(max(tally.Sent, 1))
		text := fmt.Sprintf("%5.1f%% %6d of %-6d", percent, tally.Received, tally.Sent)
		if (percent > 50) == wanted {
			return colours.Green(text)
		}
		return colours.Red(text)
	}
	fmt.Fprintf(out, "   %-27s%s   %s\n", scene.Name, cell(result.Flood, false), cell(result.Client, true))
}
