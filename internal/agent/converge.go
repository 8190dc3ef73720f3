package agent

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/guard"
	"github.com/xdplimit/xdplimit/policy"
)

// occasion says when the policy file replaces a live policy.
type occasion int

const (
	ifChanged occasion = iota
	always
)

// converge brings the limiter to what the configuration says. A running limiter
// is worth looking after whatever goes wrong, so then failures are only logged.
func (a *agent) converge(ctx context.Context, when occasion) error {
	defer debug.FreeOSMemory() // reading lists and loading programs take many times what the agent lives on
	a.upgrade()
	a.resume()
	status, err := a.status()
	switch {
	case isDetached(err):
		a.onCopy, a.copied = false, ""
		err = a.attachFirst(ctx)
		a.fileApplied.Store(err == nil && a.incomplete == nil && !a.onCopy || a.PolicyFile == "")
		return err
	case err != nil:
		return err
	}
	a.membership.recordRedis(ctx, a.limiter)
	if a.PolicyFile != "" {
		_ = a.refollowFile(ctx, status, when) // it is logged
	}
	a.await(a.Interfaces)
	return nil
}

// refollowFile goes back to the policy file, from its last good copy too, and logs a failure.
func (a *agent) refollowFile(ctx context.Context, status *control.Status, when occasion) error {
	wasOnCopy := a.onCopy
	a.onCopy, a.copied = false, ""
	err := a.followFile(ctx, status, when)
	a.onCopy = wasOnCopy && err != nil
	a.noteFile(err)
	return err
}

func (a *agent) noteFile(err error) {
	a.fileApplied.Store(err == nil && !a.onCopy)
	if err != nil {
		a.Log.Error("the policy file is not applied; the live policy stays", "error", err)
	}
}

func (a *agent) attachFirst(ctx context.Context) error {
	switch {
	case a.PolicyFile != "":
		err := a.attachWithFile(ctx)
		if err != nil && len(a.Interfaces) > 0 {
			return a.attachWithCopy(ctx, err)
		}
		return err
	case len(a.Interfaces) == 0:
		return nil
	}
	err := a.attachWith(ctx, policy.New(), a.options())
	if err == nil {
		a.Log.Info("no policy is chosen, so packets are only counted")
	}
	return err
}

func (a *agent) attachWithFile(ctx context.Context) error {
	if _, err := a.readOutline(); err != nil || len(a.Interfaces) == 0 {
		return err
	}
	return a.withLists(ctx, nil, ifChanged, func(p *policy.Policy) error { return a.attachWith(ctx, p, a.fileOptions()) })
}

func (a *agent) attachWith(ctx context.Context, p *policy.Policy, options control.Options) error {
	names, indexes := present(a.Interfaces)
	if len(names) == 0 {
		names = a.Interfaces // for Attach to say what there is instead
	}
	if err := a.guardRedis(ctx, indexes, p); err != nil {
		return reword(err)
	}
	limiter, outcome, err := control.Attach(a.BPFFS, control.Attachment{
		Interfaces: names, XDP: a.XDP, Edit: control.Replace(p), StateDir: a.StateDir, Options: options,
	})
	if err != nil {
		return reword(err)
	}
	a.logAttach(outcome)
	defer limiter.Close() // it would keep the lists alive
	a.membership.recordRedis(ctx, limiter)
	a.await(slices.DeleteFunc(slices.Clone(a.Interfaces), func(name string) bool { return slices.Contains(names, name) }))
	return nil
}

func (a *agent) options() control.Options {
	return control.Options{Force: a.Force}
}

// guardRedis does for the first attach what the limiter's note does for later changes.
func (a *agent) guardRedis(ctx context.Context, indexes []int, p *policy.Policy) error {
	if a.Fleet == nil || a.Force || len(indexes) == 0 {
		return nil
	}
	protected, err := new(guard.Look).Find(indexes, a.membership.redis(ctx))
	if err != nil {
		return err
	}
	return guard.Check(protected, guard.State{}, guard.State{Policy: p})
}

// reword gives a refusal the remedy that suits the agent, which has no --confirm-within.
func reword(err error) error {
	if errors.Is(err, control.ErrPending) {
		return fmt.Errorf("%w: reload the agent once it is confirmed or rolled back", control.ErrPending)
	}
	if refusal, ok := errors.AsType[*guard.Refusal](err); ok {
		return fmt.Errorf("refused: %s: put %s on the allow list, or start the agent with --force",
			refusal.Harm(), refusal.Protected.Peer.Addr())
	}
	return err
}

// present returns those of the named interfaces that exist, and their indexes.
func present(all []string) (names []string, indexes []int) {
	for _, name := range all {
		if link, err := netlink.LinkByName(name); err == nil {
			names, indexes = append(names, name), append(indexes, link.Attrs().Index)
		}
	}
	return names, indexes
}
