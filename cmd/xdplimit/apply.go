package main

import (
	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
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
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		lists := newListReader(cmd)
		p, err := loadPolicy(cmd, lists, args[0], *baseDir)
		if err != nil {
			return err
		}
		c.Origin = fileOrigin(args[0])
		if _, err = c.edit(control.Replace(p)); err == nil {
			c.keep(lists)
		}
		return err
	}
	return cmd
}

func baseDirFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("base-dir", "", "look for relative lists in `DIR` (default the policy file's)")
}
