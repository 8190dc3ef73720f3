package compiler

import "time"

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
