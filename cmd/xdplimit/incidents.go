package main

import (
	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/internal/observe/incident"
	"github.com/xdplimit/xdplimit/internal/page"
)

func init() { register(groupObserve, newIncidentsCommand) }

// incidentList is the JSON of both a list and a single incident.
type incidentList struct {
	Incidents []*incident.Incident `json:"incidents"`
}

func newIncidentsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "incidents [ID]",
		Short: "List past floods, or show one",
		Long: `List the floods that the agent has seen, dropped or not, the newest first. With
an ID, or "last", show one: what was hit, by whom, and what the limiter did.`,
		Example: `  xdplimit incidents
  xdplimit incidents last`,
		Args: takes(0, 1),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		store := incident.StoreIn(stateDir(cmd))
		if len(args) == 0 {
			return listIncidents(cmd, store, *asJSON)
		}
		found, err := store.Find(args[0])
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(cmd, incidentList{[]*incident.Incident{page.Told(found)}})
		}
		page.Incident(cmd.OutOrStdout(), found)
		return nil
	}
	return cmd
}

func listIncidents(cmd *cobra.Command, store incident.Store, asJSON bool) error {
	incidents, unread, err := store.List()
	for _, problem := range unread {
		say(cmd, "Left out: %v.", problem)
	}
	switch {
	case err != nil:
		return err
	case asJSON:
		for n, i := range incidents {
			incidents[n] = page.Told(i)
		}
		return printJSON(cmd, incidentList{incidents})
	case len(incidents) == 0:
		say(cmd, "No flood is on record. The agent records them while it runs.")
	default:
		page.Incidents(cmd.OutOrStdout(), incidents)
	}
	return nil
}
