package compiler

import (
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/policy"
)

// The kinds of Origin.
const (
	FromFlags = "flags"
	FromFile  = "file"
	FromFleet = "fleet"
)

// Origin is the one record of where a policy was last taken from as a whole.
type Origin struct {
	Kind    string    `json:"kind"`
	Name    string    `json:"name,omitempty"`         // of the file or fleet
	Hash    string    `json:"hash"`                   // of the policy as it was taken
	Written string    `json:"written_hash,omitempty"` // its WrittenHash, which outlives a refresh of its lists
	Time    time.Time `json:"time"`

	FleetLists bool        `json:"fleet_lists,omitempty"` // flags replaced the limits of a fleet's policy, and left its lists
	File       AppliedFile `json:"file,omitzero"`
}

// AppliedFile is the agent's policy file as it was last applied or, until there is an agent, the last file.
type AppliedFile struct {
	Path   string `json:"path"`
	Hash   string `json:"hash"`             // the WrittenHash of the policy that it gave
	Agents bool   `json:"agents,omitempty"` // the agent names it

	// Only the first release set these. Its Hash covers the entries of lists, so they tell whether the file has changed.
	Time   time.Time `json:"time,omitzero"`
	Digest string    `json:"digest,omitempty"` // SHA-256 of its text
}

// ListsAreForeign reports whether the files and URLs in the policy may have been named by another host.
func (o Origin) ListsAreForeign() bool { return o.Kind == FromFleet || o.FleetLists }

// Next is the origin once a whole policy has been taken from somewhere. Of from, it reads Kind, Name and File.Agents.
func (o Origin) Next(from Origin, p *policy.Policy, now time.Time) Origin {
	next := Origin{Kind: from.Kind, Name: from.Name, Hash: p.Hash(), Written: p.WrittenHash(), Time: now, File: o.File}
	if next.Kind == o.Kind && next.Name == o.Name && next.Hash == o.Hash {
		next.Time = o.Time // the same policy again is no news
	}
	switch from.Kind {
	case FromFlags:
		next.FleetLists = o.ListsAreForeign() // flags leave the lists in place
	case FromFile:
		next.File = o.File.next(AppliedFile{Path: from.Name, Hash: next.Written, Agents: from.File.Agents})
	}
	return next
}

// next is the file to remember once another has been applied: the agent's if there is one, and otherwise the last.
func (f AppliedFile) next(applied AppliedFile) AppliedFile {
	switch {
	case applied.Agents || !f.Agents:
		return applied
	case applied.Path == f.Path: // the agent's file, applied by hand
		applied.Agents = true
		return applied
	}
	return f
}

// Drift reports whether a policy has been edited since it was taken from this origin, and names the agent's file if
// the policy differs from that. What a list's file or URL holds at the moment does not count, nor does a rule that has ended.
func (o Origin) Drift(p *policy.Policy, now time.Time) (edited bool, differsFrom string) {
	written, pruned := []string{p.WrittenHash()}, p.Clone()
	if pruned.Prune(now); len(pruned.Rules) < len(p.Rules) {
		written = append(written, pruned.WrittenHash())
	}
	if o.File.Agents && o.Kind != FromFleet && !slices.Contains(written, o.File.Hash) {
		differsFrom = o.File.Path
	}
	return o.Hash != "" && !slices.Contains(written, o.Written), differsFrom
}
