package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/xdplimit/xdplimit/policy"
)

// bpffsDir returns --bpffs, which is empty for the default.
func bpffsDir(cmd *cobra.Command) string {
	return cmd.Flag("bpffs").Value.String()
}

// stateDir returns --state-dir. The folder may not exist yet.
func stateDir(cmd *cobra.Command) string {
	return cmd.Flag("state-dir").Value.String()
}

// jsonFlag adds --json to a command.
func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON")
}

// parsedVar adds a flag whose value is read by parse, so that a bad one is
// refused before the command starts.
func parsedVar[T any](flags *pflag.FlagSet, target *T, parse func(string) (T, error), name, usage string) {
	flags.Func(name, usage, func(text string) error {
		value, err := parse(text)
		if err == nil {
			*target = value
		}
		return err
	})
}

// durationVar adds a flag that takes 90s, 10m, 7d or a number of seconds.
func durationVar(flags *pflag.FlagSet, target *time.Duration, name, usage string) {
	parsedVar(flags, target, policy.ParseDuration, name, usage)
}

// flagError keeps our own errors, which already quote the value, out of pflag's wording.
func flagError(cmd *cobra.Command, err error) error {
	if args := cmd.Flags().Args(); cmd.HasSubCommands() && len(args) > 0 {
		return cmp.Or(cmd.ValidateArgs(args), err) // the flag is of a command that was mistyped
	}
	if bad, ok := errors.AsType[*pflag.InvalidValueError](err); ok && policy.IsInvalid(bad.Unwrap()) {
		return policy.Invalidf("--%s %w", bad.GetFlag().Name, bad.Unwrap())
	}
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
		if nearest := nearestFlag(cmd, unknown.GetSpecifiedName()); nearest != "" {
			return policy.Invalidf("%w: the nearest is --%s", err, nearest)
		}
	}
	return err
}

// nearestFlag borrows cobra's search for mistyped commands. Two edits would turn one short name into any other.
func nearestFlag(cmd *cobra.Command, typed string) string {
	names := &cobra.Command{SuggestionsMinimumDistance: min(len(typed)/3, 2)}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "force" { // which must never be typed by mistake, as it would for --for
			names.AddCommand(&cobra.Command{Use: flag.Name, Run: func(*cobra.Command, []string) {}})
		}
	})
	return nearestCommand(names, typed)
}

const environmentAnnotation = "environment"

// fromEnvironment lets flags come from the environment: --bpffs from XDPLIMIT_BPFFS.
func fromEnvironment(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		variable := "XDPLIMIT_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		flags.Lookup(name).Usage += " [$" + variable + "]"
		_ = flags.SetAnnotation(name, environmentAnnotation, []string{variable}) // the flag was just found
	}
}

func readEnvironment(cmd *cobra.Command) (err error) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		for _, variable := range flag.Annotations[environmentAnnotation] {
			text := os.Getenv(variable)
			if text == "" || flag.Changed {
				continue
			}
			flag.Changed = true
			if bad := setFlag(flag, text); bad != nil {
				err = policy.Invalidf("%s: %w", variable, bad)
			}
		}
	})
	return err
}

func setFlag(flag *pflag.Flag, text string) error {
	if flag.Value.Type() != "bool" {
		return flag.Value.Set(text)
	}
	switch strings.ToLower(text) {
	case "on", "yes", "true", "1":
		return flag.Value.Set("true")
	case "off", "no", "false", "0":
		return flag.Value.Set("false")
	}
	return fmt.Errorf("%q is unknown: write on or off", text)
}

// takes checks the number of a command's arguments, and shows its usage line
// if that is wrong. A negative most means any number.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return policy.Invalidf("an argument is missing: write %q", cmd.UseLine())
		case most >= 0 && len(args) > most:
			return policy.Invalidf("%q is one argument too many: write %q", args[most], cmd.UseLine())
		}
		return nil
	}
}
