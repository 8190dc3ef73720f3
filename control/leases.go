package control

import (
	"time"

	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// What the agent sets here is state, not policy. It takes no lock, and it lapses
// at the end of its lease, so that an agent that dies leaves nothing behind.

type (
	// Hold is a shared bucket that "capacity: auto" puts on one service.
	Hold = maps.Hold
	// LiveHold is a hold in force, with what it has done.
	LiveHold = maps.LiveHold
	// Outcomes is what became of some packets.
	Outcomes = maps.Outcomes
)

// SetSignatures leaves the signatures of floods for Status to show.
func (l Plumbing) SetSignatures(signatures []policy.Conditions, lease time.Duration) error {
	return l.maps.SetSignatures(signatures, lease)
}

// SetShares tells the program how much of each fleet limit this host has. It
// waits for no other command.
func (l Plumbing) SetShares(shares []Share) error {
	live, err := l.live()
	if err != nil {
		return err
	}
	return l.maps.SetShares(live.Generation, shares)
}

// SetHolds replaces the holds. They count only while the policy has "capacity: auto".
func (l Plumbing) SetHolds(holds []Hold, lease time.Duration) error {
	live, err := l.live()
	if err != nil {
		return err
	}
	return l.maps.SetHolds(live.Generation, holds, lease)
}

// Holds returns those in force.
func (l Plumbing) Holds() ([]LiveHold, error) { return l.maps.Holds() }

// Receptions says what each CPU has taken in. It counts the packets that met a shared bucket or "capacity: auto".
func (l Plumbing) Receptions() ([]maps.Reception, error) { return l.maps.Receptions() }
