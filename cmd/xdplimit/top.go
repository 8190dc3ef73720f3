package main

import (
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/traffic"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupObserve, newTopCommand) }

type topFlags struct {
	once   bool
	asJSON *bool
	window time.Duration
	rows   int
}

func newTopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show live rates, and the heaviest sources, subnets and ports",
		Long: `Show what passes and what is dropped, each rule with how fast its sources send,
and the heaviest sources, subnets and ports. Totals are exact. The rest comes
from every packet at low rates, and from a random sample of a flood.

With --once or --json, or with no terminal, it watches for one window, prints
that and exits.`,
		Example: `  xdplimit top
  xdplimit top --once --window 10s
  xdplimit top --json --rows 100`,
		Args: takes(0, 0),
	}
	f := &topFlags{asJSON: jsonFlag(cmd), window: 3 * time.Second, rows: 10}
	cmd.Flags().BoolVar(&f.once, "once", false, "print one window and exit")
	parsedVar(cmd.Flags(), &f.window, parseWindow, "window", "average over `TIME`, from 1s to 60s (default 3s)")
	parsedVar(cmd.Flags(), &f.rows, parseRows, "rows", "with --once or --json, list `N` sources, subnets and ports (default 10)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return withLimiter(cmd, func(l *control.Limiter) error { return f.run(cmd, l) })
	}
	return cmd
}

func (f *topFlags) run(cmd *cobra.Command, l *control.Limiter) error {
	live := !f.once && !*f.asJSON && page.IsTerminal(cmd.OutOrStdout()) && os.Getenv("TERM") != "dumb"
	if live {
		f.rows = traffic.MaxTalkers
	}
	monitor, err := traffic.NewMonitor(l, f.window, f.rows)
	if err != nil {
		return err
	}
	defer monitor.Close()
	if live {
		return page.LiveTop(cmd.Context(), cmd.OutOrStdout(), monitor)
	}
	snapshot, err := monitor.Window(cmd.Context())
	switch {
	case err != nil:
		return err
	case *f.asJSON:
		return printJSON(cmd, snapshot)
	}
	page.Top(cmd.OutOrStdout(), snapshot)
	return nil
}

func parseWindow(text string) (time.Duration, error) {
	window, err := policy.ParseDuration(text)
	if err == nil && (window%time.Second != 0 || window > traffic.MaxWindow) {
		err = policy.Invalidf("%q will not do: give whole seconds, from 1s to 60s", text)
	}
	return window, err
}

func parseRows(text string) (int, error) {
	rows, err := policy.ParseCount(text)
	if err == nil && rows > traffic.MaxTalkers {
		err = policy.Invalidf("%q is too many: give at most %d", text, traffic.MaxTalkers)
	}
	return rows, err
}
