package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/integrations/feeds"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupBlock, newRefreshCommand) }

func newRefreshCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "refresh",
		Short: "Read the live policy's feeds again: its list files and URLs",
		Long: `Read every list file and URL of the live policy again, as the agent does by
itself, and change nothing else. A feed that cannot be read keeps its entries.
So does one that has shrunk by half or gained a /8, unless you give --accept.`,
		Args: takes(0, 0),
	}
	accept := cmd.Flags().Bool("accept", false, "take a feed even if it has shrunk by half or gained a /8")
	c := changeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		named, err := ownFeeds(cmd)
		if err != nil {
			return err
		}
		return c.refresh(named, *accept)
	}
	return cmd
}

func ownFeeds(cmd *cobra.Command) (named []policy.Feed, err error) {
	err = withLimiter(cmd, func(l *control.Limiter) error {
		origin, p, err := l.Plumbing().Origin()
		if err != nil {
			return err
		}
		if named = feeds.Of(p); len(named) > 0 && origin.ListsAreForeign() {
			return errors.New(`these lists came from the fleet: run "xdplimit fleet apply" again, or name one with "xdplimit deny --file"`)
		}
		return nil
	})
	return named, err
}

// refresh takes every list that is good, and then fails if any was not.
func (c *change) refresh(named []policy.Feed, accept bool) error {
	var problems error
	lists := newListReader(c.cmd)
	read := map[policy.Feed]*policy.Addresses{}
	for _, feed := range named {
		entries, err := lists.Read(c.cmd.Context(), feed)
		if problems = errors.Join(problems, err); err == nil {
			read[feed] = entries
		}
	}
	_, err := c.edit(func(p *policy.Policy) error {
		for feed, entries := range read {
			next := p.Clone()
			_, doubt, err := lists.Copies.Refresh(next, feed, entries)
			if err = errors.Join(err, c.judge(doubt, accept)); err == nil {
				*p = *next
				lists.Accept(feed, entries)
			}
			problems = errors.Join(problems, err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	c.keep(lists)
	return problems
}
