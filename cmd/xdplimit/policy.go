package main

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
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
			text, err := control.Reread(l, func(l *control.Limiter) ([]byte, error) {
				origin, p, err := l.Plumbing().Origin()
				if err != nil {
					return nil, err
				}
				return p.FormatAs(policy.Printing{JSON: *asJSON, Standalone: origin.ListsAreForeign()})
			})
			switch {
			case err != nil:
				return err
			case *asJSON:
				return printJSON(cmd, json.RawMessage(text))
			}
			_, err = cmd.OutOrStdout().Write(text)
			return err
		})
	}
	return cmd
}
