package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/page"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupPolicy, newCheckCommand) }

// checkJSON is what check finds of a valid policy.
type checkJSON struct {
	Rules       int    `json:"rules"`
	ListEntries int    `json:"list_entries"`
	Memory      uint64 `json:"memory_bytes"`
	Hash        string `json:"policy_hash"`
}

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Validate a policy and its lists, with no privileges",
		Long: `Validate a policy and its lists, and say how much kernel memory it takes. It
needs no privileges and no running limiter. "-" is the standard input.`,
		Args: takes(1, 1),
	}
	baseDir, asJSON := baseDirFlag(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		p, err := policy.Load(args[0], *baseDir)
		if err != nil {
			return err
		}
		found := checkJSON{Rules: len(p.Rules), ListEntries: slices.Concat(p.Lists()...).Count(), Hash: p.Hash()}
		if found.Memory, err = control.Memory(p); err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		if *asJSON {
			return printJSON(cmd, found)
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s is valid: %s, %s, %s of kernel memory\n",
			page.Safe(args[0]), page.Plural(found.Rules, "rule"), page.Plural(found.ListEntries, "list entry"), page.Bytes(found.Memory))
		return err
	}
	return cmd
}
