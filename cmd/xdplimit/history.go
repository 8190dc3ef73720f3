package main

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/history"
	"github.com/xdplimit/xdplimit/internal/page"
)

func init() { register(groupObserve, newHistoryCommand) }

// historyJSON is what "history --json" prints.
type historyJSON struct {
	Version int               `json:"version"`
	Records []*history.Record `json:"records"`
}

func newHistoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history [ADDR]",
		Short: "List changes of the policy and bans: when, what, and by whom",
		Long: `List every change of the policy, ban and unban, the oldest first, whether a
person, a rule or another program made it. With ADDR, leave out the bans and
unbans of other sources. Bans by rules are recorded while the agent runs.`,
		Example: `  xdplimit history --since "2h ago"
  xdplimit history 203.0.113.7`,
		Args:              takes(0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var filter history.Filter
	momentVar(cmd, &filter.Since, "since", "leave out what came before `TIME`")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if len(args) > 0 {
			if filter.Source, err = parseOneAddress(args[0]); err != nil {
				return err
			}
		}
		if !*asJSON {
			filter.MostBans = page.MostSources + 1
		}
		_, store := openRecords(cmd)
		records, damage, err := store.List(filter)
		for _, problem := range damage {
			say(cmd, "Warning: %s.", page.OneLine(problem.Error()))
		}
		switch {
		case err != nil:
			return explainRecords(err)
		case *asJSON:
			return printJSON(cmd, historyJSON{history.Version, append([]*history.Record{}, records...)})
		case len(records) == 0:
			say(cmd, "Nothing is on record.")
		default:
			page.History(cmd.OutOrStdout(), records)
		}
		return nil
	}
	return cmd
}

// openRecords returns the state folder and the history in it. They are the running limiter's, unless --state-dir is given.
func openRecords(cmd *cobra.Command) (dir string, store history.Store) {
	dir, store = stateDir(cmd), history.In(stateDir(cmd), history.Namespace())
	_ = withLimiter(cmd, func(l *control.Limiter) error { // the past can be read without one
		dir, store = l.Plumbing().StateDir(), l.Plumbing().History()
		return nil
	})
	return dir, store
}

func explainRecords(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("only root can read the history: run this with sudo (%w)", fs.ErrPermission)
	}
	return err
}

func momentVar(cmd *cobra.Command, target *time.Time, name, usage string) {
	parse := func(text string) (time.Time, error) { return history.ParseMoment(text, time.Now()) }
	parsedVar(cmd.Flags(), target, parse, name, usage+`, such as 03:12, "2h ago" or 2030-01-02T03:12:00Z`)
}

func warnUnrecorded(cmd *cobra.Command, err error) {
	if err != nil {
		say(cmd, "Warning: this is in force, but is not in the history, so a reboot would lose it: %s.", page.OneLine(err.Error()))
	}
}
