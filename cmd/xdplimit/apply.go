package main

import (
	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupPolicy, newApplyCommand) }

func newApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Replace the policy with that of a file",
		Long: `Replace the policy atomically, lists included, and print what changed. Limits
that stay keep their state, and so do bans and shedding. A file with a mistake
changes nothing. "-" is the standard input.`,
		Example: `  xdplimit apply policy.yaml --dry-run
  xdplimit apply policy.yaml --confirm-within 60s`,
		Args: takes(1, 1),
	}
	baseDir := baseDirFlag(cmd)
	c := changeFlags(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		p, err := policy.Load(args[0], *baseDir)
		if err != nil {
			return err
		}
		c.Origin = fileOrigin(args[0])
		_, err = c.edit(control.Replace(p))
		return err
	}
	return cmd
}

func baseDirFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("base-dir", "", "look for relative lists in `DIR` (default the policy file's)")
}
