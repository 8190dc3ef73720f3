package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/capacity"
	"github.com/xdplimit/xdplimit/internal/page"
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
		findings = append(findings, capacity.Findings(bpffsDir(cmd))...)
		works := !slices.ContainsFunc(findings, func(f probe.Finding) bool { return f.Level == probe.Problem })
		if *asJSON {
			err = printJSON(cmd, doctorReport{works, findings})
		} else {
			page.Doctor(cmd.OutOrStdout(), findings)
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
