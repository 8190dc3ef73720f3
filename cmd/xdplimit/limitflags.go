package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/internal/integrations/feeds"
	"github.com/xdplimit/xdplimit/policy"
)

// limitFlags adds the limit flags to a command.
func limitFlags(cmd *cobra.Command, e *policy.Edit) {
	amount := func(text string) (*policy.Amount, error) {
		a, err := policy.ParseAmount(text)
		return &a, err
	}
	onlyRate := func(text string) (policy.Rate, error) {
		if e.Rate != (policy.Rate{}) {
			return e.Rate, policy.Invalidf("is given twice, and flags describe one limit: add %q afterwards with \"xdplimit set\", or use a policy file", text)
		}
		return policy.ParseRate(text)
	}
	oneMoreRate := func(text string) ([]policy.Rate, error) {
		if strings.EqualFold(text, policy.Auto) {
			e.AutoCapacity = true
			return e.Capacity, nil
		}
		if slices.Contains([]string{"0", "off", "none", "unlimited"}, strings.ToLower(text)) {
			return nil, policy.Invalidf("%q is not a rate: to have no capacity, run \"xdplimit set --per capacity --remove\"", text)
		}
		rate, err := policy.ParseRate(text)
		if err != nil {
			return nil, fmt.Errorf("%w; auto leaves the number to the agent", err)
		}
		return append(e.Capacity, rate), nil
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	parsedVar(flags, &e.Rate, onlyRate, "rate", "limit each source to `RATE`, such as 1000/s, 10/min or 10Mbit/s")
	parsedVar(flags, &e.Burst, amount, "burst",
		"let a token bucket admit `AMOUNT` at once, such as 200 or 64KiB (default the rate's count)")
	parsedVar(flags, &e.Algorithm, policy.ParseAlgorithm, "algorithm", "`NAME` is "+choices(policy.Algorithms()))
	parsedVar(flags, &e.Slices, policy.ParseCount, "slices", "cut a sliding window into `N` slices, 2 to 60 (default 10)")
	parsedVar(flags, &e.Queue, amount, "queue", "let `AMOUNT` wait in a leaky bucket (default a second's worth)")
	parsedVar(flags, &e.Sources, policy.ParseCount, "sources", "size the table for `N` active sources (default 100k)")
	parsedVar(flags, &e.Capacity, oneMoreRate, "capacity", "limit the whole host to `RATE`, or to what the agent finds with auto; repeat it for packets and bytes")
	parsedVar(flags, &e.Mode, policy.ParseMode, "mode", "`MODE` is enforce, or observe to count drops without making them")
	completeWords(cmd, "algorithm", policy.Algorithms()...)
	completeWords(cmd, "mode", "enforce", "observe")
}

// choices lists the words that a flag takes. The first is its default.
func choices[T ~string](words []T) string {
	all := texts(words)
	all[0] += " (default)"
	return strings.Join(all[:len(all)-1], ", ") + " or " + all[len(all)-1]
}

func texts[T ~string](words []T) (all []string) {
	for _, word := range words {
		all = append(all, string(word))
	}
	return all
}

func completeWords[T ~string](cmd *cobra.Command, flag string, words ...T) {
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(texts(words), cobra.ShellCompDirectiveNoFileComp))
}

// policySource is a policy given by --policy or by the limit flags.
type policySource struct {
	cmd   *cobra.Command
	lists *feeds.Reader // of the file, once it is loaded
	file  string
	edit  policy.Edit
}

// policyFlags adds --policy and the limit flags to a command.
func policyFlags(cmd *cobra.Command) *policySource {
	source := &policySource{cmd: cmd, lists: &feeds.Reader{}}
	cmd.Flags().StringVar(&source.file, "policy", "", "read the policy from `FILE`")
	limitFlags(cmd, &source.edit)
	return source
}

// load returns the policy, or nil if the flags gave none.
func (s *policySource) load() (*policy.Policy, error) {
	switch {
	case s.file != "" && !s.edit.IsZero():
		return nil, policy.Invalidf("--policy and the limit flags each describe a whole policy: give one or the other")
	case s.file != "":
		s.lists = newListReader(s.cmd)
		return loadPolicy(s.cmd, s.lists, s.file, "")
	case s.edit.IsZero():
		return nil, nil
	}
	p := policy.New()
	if err := p.SetAnew(s.edit); err != nil {
		return nil, err
	}
	return p, p.Validate()
}
