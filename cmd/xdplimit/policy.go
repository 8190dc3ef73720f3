package main

import (
	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
)

func init() { register(groupPolicy, newPolicyCommand) }

func newPolicyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "policy",
		Short:   "Print the live policy, in a form that apply reads",
		Example: "  xdplimit policy > saved.yaml",
		Args:    takes(0, 0),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return withLimiter(cmd, func(l *control.Limiter) error {
			p, err := l.Policy()
			if err != nil {
				return err
			}
			if *asJSON {
				data, err := p.FormatJSON()
				if err != nil {
					return err
				}
				return printJSON(cmd, data)
			}
			text, err := p.Format()
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return err
		})
	}
	return cmd
}
