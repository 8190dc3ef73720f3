package control

import (
	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/maps/compiler"
)

// The words of the layers below that users of this package need.
type (
	// AppliedFile is the policy file as it was last applied.
	AppliedFile = compiler.AppliedFile
	// Ban is a ban that holds.
	Ban = maps.Ban
	// Cell is what one rule did for one reason.
	Cell = maps.Cell
	// Interest says what a watcher wants.
	Interest = maps.Interest
	// Interface is one that the limiter was attached to.
	Interface = loader.Interface
	// LiveShare is the part of a fleet limit that this host has now.
	LiveShare = maps.LiveShare
	// Origin says where a policy was last taken from as a whole.
	Origin = compiler.Origin
	// Reason names the decision that settled a packet.
	Reason = maps.Reason
	// Sample is one packet, picked at random.
	Sample = maps.Sample
	// Share gives this host a fraction of a fleet limit.
	Share = maps.Share
	// Verdict is what the program decided about a packet.
	Verdict = maps.Verdict
	// Watcher receives samples.
	Watcher = maps.Watcher
	// XDPMode says where the program runs.
	XDPMode = loader.XDPMode
)

// Forever is the length of a ban with no end.
const Forever = maps.Forever

// The kinds of Origin.
const (
	FromFlags = compiler.FromFlags
	FromFile  = compiler.FromFile
	FromFleet = compiler.FromFleet
)
