package fleet

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

// Options say how hosts carry out a change.
type Options struct {
	Force         bool          // pass every host's lock-out guard
	ConfirmWithin time.Duration // for a policy: each host rolls it back unless Confirm follows
}

// A Change is in Redis, and on its way to the hosts.
type Change struct {
	fleet *Fleet

	// handled reports whether a host has got as far as the change, and why it refused.
	handled func(progress) (done bool, refusal string)
}

// Outcome sorts the hosts by what they made of a change.
type Outcome struct {
	Applied []string  `json:"applied"`
	Refused []Refusal `json:"refused"`
	Waiting []string  `json:"waiting"` // in touch, but not done yet
	Silent  []string  `json:"silent"`  // they catch up when they return
}

// Hosts returns how many there are in all.
func (o *Outcome) Hosts() int {
	return len(o.Applied) + len(o.Refused) + len(o.Waiting) + len(o.Silent)
}

// Refusal is one host's refusal.
type Refusal struct {
	Host   string `json:"host"`
	Reason string `json:"reason"`
}

// Apply makes a policy, with its lists, that of every host.
func (f *Fleet) Apply(ctx context.Context, p *policy.Policy, o Options) (*Change, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	p, err := Shared(p)
	if err != nil {
		return nil, err
	}
	args, err := encodePolicy(p, o.Force)
	if err != nil {
		return nil, err
	}
	within := (o.ConfirmWithin + time.Millisecond - 1).Milliseconds()
	fields, err := f.run(ctx, policyScript, appendEncoded([]any{"publish", within}, args)...)
	if err != nil {
		return nil, err
	}
	if fields[0] == "" {
		left := time.Duration(integer(fields[1])) * time.Millisecond
		return nil, fmt.Errorf(`%w: run "xdplimit fleet confirm", wait %s for its rollback, or give this one --confirm-within too`,
			control.ErrPending, left.Round(time.Second))
	}
	return f.policyChange(stampOf(fields[0]), within > 0), nil
}

func (f *Fleet) policyChange(at stamp, unconfirmed bool) *Change {
	return &Change{fleet: f, handled: func(p progress) (bool, string) {
		if unconfirmed && p.Survived >= at {
			return true, p.Unconfirmed.Refusal
		}
		return p.Policy.Stamp >= at, p.Policy.Refusal
	}}
}

// Confirm keeps the pending policy. Unless forced, it refuses while a host that
// was in touch when the policy came has not been heard from under it: the
// policy may be what cut it off, and would do so again for good.
func (f *Fleet) Confirm(ctx context.Context, force bool) (*Change, error) {
	errNone := errors.New("no change awaits confirmation: if its time ran out, the hosts have rolled it back")
	unconfirmed, err := f.readPolicy(ctx, unconfirmedSlot)
	if err != nil {
		return nil, err
	}
	if unconfirmed == nil {
		return nil, errNone
	}
	if !force {
		if err := f.checkHosts(ctx, unconfirmed); err != nil {
			return nil, err
		}
	}
	fields, err := f.run(ctx, policyScript, "confirm", unconfirmed.head)
	if err != nil {
		return nil, err
	}
	if len(fields) == 0 {
		return nil, errNone
	}
	return f.policyChange(stampOf(unconfirmed.head), false), nil
}

func (f *Fleet) checkHosts(ctx context.Context, unconfirmed *storedPolicy) error {
	hosts, err := f.hosts(ctx)
	if err != nil {
		return err
	}
	at := stampOf(unconfirmed.head)
	for _, h := range hosts {
		wasInTouch := at.since(h.heardAt) < lease
		if wasInTouch && (h.Silent || h.progress.Survived < at) {
			return fmt.Errorf("host %q has not been heard under the new policy, which may have cut it off: "+
				"wait for it, let the change be rolled back, or confirm with --force", h.Name)
		}
	}
	return nil
}

// Wait returns once every host that is in touch has handled the change, or after patience.
func (c *Change) Wait(ctx context.Context, patience time.Duration) (*Outcome, error) {
	deadline := time.Now().Add(patience)
	for {
		hosts, err := c.fleet.hosts(ctx)
		if err != nil {
			return nil, fmt.Errorf("the change was sent, but the hosts' answers cannot be read: %w", err)
		}
		outcome := c.sort(hosts)
		if len(outcome.Waiting) == 0 || time.Now().After(deadline) {
			return outcome, nil
		}
		time.Sleep(round / 4)
	}
}

func (c *Change) sort(hosts []Host) *Outcome {
	o := &Outcome{Applied: []string{}, Refused: []Refusal{}, Waiting: []string{}, Silent: []string{}}
	for _, h := range hosts {
		switch done, refusal := c.handled(h.progress); {
		case done && refusal != "":
			o.Refused = append(o.Refused, Refusal{Host: h.Name, Reason: refusal})
		case done:
			o.Applied = append(o.Applied, h.Name)
		case h.Silent:
			o.Silent = append(o.Silent, h.Name)
		default:
			o.Waiting = append(o.Waiting, h.Name)
		}
	}
	return o
}
