package fleet

import (
	"context"
	"errors"
	"io/fs"
	"runtime/debug"
)

const policyNote = "fleet_policy"

// policyCopy is a host's copy of the fleet's policy with its lists, from which it
// refills an emptied Redis. The live policy will not do: it may have been edited by
// hand. The copy is pinned, so that it outlasts the agent.
type policyCopy struct {
	Stamp   stamp    `json:"stamp"`
	Encoded [][]byte `json:"encoded"` // as by encodePolicy
}

// copyPolicy copies the policy that this host last applied or refused, once for each policy and run.
func (fo *follower) copyPolicy(ctx context.Context) error {
	at := fo.note.Progress.Policy.Stamp
	if at == fo.copied {
		return nil
	}
	stored, err := fo.fleet.readPolicy(ctx, settledSlot)
	if err != nil || stored == nil || stampOf(stored.head) != at {
		return err
	}
	b, err := decodePolicy(stored.body)
	if err != nil {
		fo.copied = at // a host puts back only what it can read
		return nil
	}
	defer debug.FreeOSMemory() // the lists may be long
	if err := fo.fetchLists(ctx, stored, b.Policy); err != nil {
		return err
	}
	encoded, err := encodePolicy(b.Policy, b.Force)
	if err != nil {
		return err
	}
	if err := fo.limiter.Plumbing().WriteNote(policyNote, policyCopy{at, encoded}); err != nil {
		return err
	}
	fo.copied = at
	return nil
}

// restorePolicy puts the fleet's policy back in a Redis that has lost it.
func (fo *follower) restorePolicy(ctx context.Context) error {
	mine := fo.note.Progress.Policy
	encoded, err := fo.encodedPolicy()
	if encoded == nil {
		return err
	}
	if turn, err := fo.fleet.takeTurn(ctx, "policy", mine.Stamp); !turn {
		return err
	}
	fo.log.Warn("Redis has lost the fleet's policy: putting it back", "policy", mine.Hash)
	return fo.fleet.restorePolicy(ctx, mine.Stamp, encoded)
}

// encodedPolicy returns the copy. Until there is one, as when Redis was lost just
// after the change, it returns the live policy if that is the fleet's, or else nil.
func (fo *follower) encodedPolicy() ([][]byte, error) {
	mine := fo.note.Progress.Policy
	if mine.Hash == "" {
		return nil, nil // this release could not read it
	}
	var kept policyCopy
	if err := fo.limiter.Plumbing().ReadNote(policyNote, &kept); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if kept.Stamp == mine.Stamp {
		return kept.Encoded, nil
	}
	live, err := fo.limiter.Policy()
	if err != nil || fo.hashes.of(live) != mine.Hash {
		return nil, err
	}
	return encodePolicy(live, mine.Force)
}
