package fleet

import (
	"bytes"
	"context"
	_ "embed" // for the scripts
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/internal/base/secret"
	"github.com/xdplimit/xdplimit/policy"
	"github.com/xdplimit/xdplimit/policy/lists"
)

var (
	//go:embed lua/policy.lua
	policyLua string
	//go:embed lua/turn.lua
	turnLua string

	policyScript = newScript(policyLua, "policy", "trial")
	turnScript   = newScript(turnLua, "turns")
)

// A policySlot is where Redis keeps a policy.
type policySlot string

const (
	settledSlot     policySlot = "policy"
	unconfirmedSlot policySlot = "trial" // until it is confirmed, or expires
)

// body is the stored form of a fleet's policy. Its lists are stored beside it.
type body struct {
	Format int            `json:"format"`
	Force  bool           `json:"force,omitempty"`
	Policy *policy.Policy `json:"policy"`
}

// storedPolicy is a body that has passed its checksum, but is not decoded or validated yet.
type storedPolicy struct {
	slot policySlot
	head string
	body []byte
	ends time.Time // of an unconfirmed one
}

var errSuperseded = errors.New("the fleet's policy changed while it was being read")

// Shared returns a policy as a fleet has it. Whoever reads Redis would see a URL's secrets,
// so only its name is left, by which a host that has the whole URL knows it.
func Shared(p *policy.Policy) (*policy.Policy, error) {
	shared, whole := p.Clone(), map[string]string{}
	for _, part := range shared.FeedParts() {
		if part.URL == "" || part.Feed().Host() != "" {
			continue
		}
		name := secret.Name(part.URL)
		if other, seen := whole[name]; seen && other != part.URL {
			return nil, policy.Invalidf("two URLs have the name %s, so hosts could not tell them apart: add a query such as ?2 to one", name)
		}
		whole[name], part.URL = part.URL, name
	}
	return shared, nil
}

// encodePolicy returns the body, then the name and bytes of each piece of its lists.
func encodePolicy(p *policy.Policy, force bool) ([][]byte, error) {
	encoded, err := json.Marshal(body{Format: format, Force: force, Policy: p})
	if err != nil {
		return nil, err
	}
	args := [][]byte{encoded}
	for digest, list := range listsOf(p) {
		packed, err := list.Packed()
		if err != nil {
			return nil, err
		}
		for start := 0; start < len(packed); start += pieceSize {
			args = append(args, []byte(pieceName(digest, start)), packed[start:min(start+pieceSize, len(packed))])
		}
	}
	return args, nil
}

// Lists are stored in pieces, so that a thousand hosts can read one at once
// without Redis holding a thousand copies, or making an exchange wait.
const pieceSize = 256 << 10

func pieceName(digest string, start int) string { return fmt.Sprint(digest, " ", start) }

func (f *Fleet) readList(ctx context.Context, stored *storedPolicy, list *lists.Stored) (packed []byte, err error) {
	const largestEntry = dns.LongestName
	for len(packed) <= (list.Count+1)*largestEntry {
		fields, err := f.run(ctx, policyScript, "piece", string(stored.slot), stored.head, pieceName(list.Digest, len(packed)))
		if err != nil {
			return nil, err
		}
		if len(fields) == 0 {
			return nil, errSuperseded
		}
		if packed = append(packed, fields[0]...); len(fields[0]) != pieceSize {
			break
		}
	}
	return packed, nil
}

func listsOf(p *policy.Policy) map[string]*lists.Stored {
	byDigest := map[string]*lists.Stored{}
	for _, list := range p.StoredLists() {
		byDigest[list.Digest] = list
	}
	return byDigest
}

// decodePolicy refuses a field that it does not know. Skipping part of a newer
// release's policy would enforce something that nobody wrote.
func decodePolicy(encoded []byte) (*body, error) {
	if len(encoded) > policy.MaxFileSize {
		return nil, policy.Invalidf("the stored policy is larger than any policy may be: run \"fleet apply\" again")
	}
	var b body
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&b)
	if err == nil && b.Format != format {
		err = fmt.Errorf("format %d", b.Format)
	}
	if err != nil {
		return nil, policy.Invalidf("this release cannot read the stored policy (%.100s): upgrade xdplimit here", err.Error())
	}
	if err := b.Policy.Validate(); err != nil {
		return nil, err
	}
	return &b, nil
}

// readPolicy returns nil for an empty slot.
func (f *Fleet) readPolicy(ctx context.Context, slot policySlot) (*storedPolicy, error) {
	asked := time.Now()
	fields, err := f.run(ctx, policyScript, "read", string(slot))
	if err != nil || len(fields) != 3 || fields[0] == "" {
		return nil, err
	}
	left := time.Duration(integer(fields[2])) * time.Millisecond
	return &storedPolicy{slot: slot, head: fields[0], body: []byte(fields[1]), ends: asked.Add(left)}, nil
}

// fetchLists gives a decoded policy its lists, from the live policy where that has them.
func (f *Fleet) fetchLists(ctx context.Context, stored *storedPolicy, p, live *policy.Policy) (err error) {
	have, packed := listsOf(live), map[string][]byte{}
	for digest, list := range listsOf(p) {
		if have[digest] != nil {
			continue
		}
		if packed[digest], err = f.readList(ctx, stored, list); err != nil {
			return err
		}
	}
	err = p.FetchListsFrom(func(digest string) ([]byte, error) {
		if kept := have[digest]; kept != nil {
			return kept.Packed()
		}
		return packed[digest], nil
	})
	if err != nil {
		return err
	}
	for digest, list := range listsOf(p) {
		if have[digest] != nil {
			continue
		}
		if _, err := list.Packed(); err != nil {
			// With the damaged copy gone, a host that has a good one puts it back.
			_, failed := f.run(ctx, policyScript, "discard", string(stored.slot), stored.head)
			return errors.Join(err, failed)
		}
	}
	return nil
}

// restorePolicy takes what encodePolicy returned.
func (f *Fleet) restorePolicy(ctx context.Context, at stamp, encoded [][]byte) error {
	_, err := f.run(ctx, policyScript, appendEncoded([]any{"restore", int64(at)}, encoded)...)
	return err
}

func appendEncoded(args []any, encoded [][]byte) []any {
	for _, field := range encoded {
		args = append(args, field)
	}
	return args
}

// takeTurn reports whether it falls to this host to put back something that Redis lost.
func (f *Fleet) takeTurn(ctx context.Context, what string, latest stamp) (bool, error) {
	fields, err := f.run(ctx, turnScript, what, int64(latest), lease.Milliseconds())
	return len(fields) > 0, err
}
