package main

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/page"
	"github.com/xdplimit/xdplimit/loader/probe"
)

func init() { register(groupStart, newDoctorCommand) }

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [IFACE]",
		Short: "Say whether this kernel and interface will work, and what to change",
		Long: `Check the kernel, privileges, BPF file system and conntrack, and an interface's
driver, MTU, queues, offloads, bond and other XDP programs. With no interface,
check the limiter's and those of the default routes. Nothing is changed.

A problem stops "attach", and makes the exit status 1. With a warning the
limiter works, but more slowly or without a feature.`,
		Example: `  xdplimit doctor
  xdplimit doctor eth0 --json`,
		Args:              takes(0, 1),
		ValidArgsFunction: completeInterfaces,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		findings, err := control.Doctor(bpffsDir(cmd), append(args, "")[0])
		if err != nil {
			return err
		}
		works := !slices.ContainsFunc(findings, func(f probe.Finding) bool { return f.Level == probe.Problem })
		if *asJSON {
			err = printJSON(cmd, doctorReport{works, findings})
		} else {
			printFindings(cmd.OutOrStdout(), findings)
		}
		if err == nil && !works {
			return errReported
		}
		return err
	}
	return cmd
}

type doctorReport struct {
	OK       bool            `json:"ok"`
	Findings []probe.Finding `json:"findings"`
}

func printFindings(out io.Writer, findings []probe.Finding) {
	colour := page.PaletteFor(out)
	paint := map[probe.Level]func(string) string{probe.OK: colour.Green, probe.Warning: colour.Yellow, probe.Problem: colour.Red}
	fmt.Fprintln(out, colour.Bold("host"))
	heading := ""
	for _, f := range findings {
		if f.Interface != heading {
			heading = f.Interface
			fmt.Fprintf(out, "\n%s\n", colour.Bold(page.Safe(heading)))
		}
		fmt.Fprintf(out, "  %s  %-12s  %s\n", paint[f.Level](fmt.Sprintf("%-7s", f.Level)), f.Check, page.OneLine(f.Detail))
		if f.Remedy != "" {
			fmt.Fprintf(out, "  %-7s  %-12s  %s\n", "", "", colour.Bold(page.OneLine(f.Remedy)))
		}
	}
}
