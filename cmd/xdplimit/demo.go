package main

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/spf13/cobra"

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
			err := demo.Run(ctx, cmd.OutOrStdout())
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
