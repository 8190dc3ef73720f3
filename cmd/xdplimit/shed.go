package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupBlock, newShedCommand) }

func newShedCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "shed low|normal|off",
		Short: "Switch off the traffic at or below a priority, or back on",
		Long: `Drop all traffic of the rules at or below a priority. Traffic that matches no
rule is of normal priority. Allowed sources, replies, control traffic and TCP to
admin_ports still pass. Shedding outlasts "apply", until "shed off".`,
		Args:      takes(1, 1),
		ValidArgs: []string{"low", "normal", "off"},
	}
	c := changeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		priority, ok := map[string]policy.Priority{"low": policy.Low, "normal": policy.Normal, "off": ""}[strings.ToLower(args[0])]
		if !ok {
			return policy.Invalidf("%q cannot be shed: write low, normal or off", args[0])
		}
		return withLimiter(cmd, func(l *control.Limiter) error {
			outcome, err := l.Shed(priority, c.Options)
			if err != nil {
				return err
			}
			if !*c.json && priority != "" {
				fmt.Fprintln(cmd.OutOrStdout(), "switched off:", page.Shed(outcome.After, priority))
			} else if !*c.json && outcome.Changed {
				fmt.Fprintln(cmd.OutOrStdout(), "switched on:", page.Shed(outcome.After, outcome.ShedBefore))
			}
			return c.report(outcome)
		})
	}
	return cmd
}

func shedWord(priority policy.Priority) string { return cmp.Or(string(priority), "off") }
