package guard

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/policy"
)

// Refusal is the error for a change that would cut a protected peer off.
type Refusal struct {
	Protected Protected
	cause     string // the entry, rule or limit
	newLogin  bool   // the session would live on, but nobody could log in from its address again
	uncertain bool   // a rule looks at what the guard cannot know, such as the TTL
	remedy    string
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("refused: %s: %s", r.Harm(), r.remedy)
}

// Harm says what would cut off what, without the remedy.
func (r *Refusal) Harm() string {
	verb := "would"
	if r.uncertain {
		verb = "may"
	}
	if r.newLogin {
		return fmt.Sprintf("%s %s cut off new SSH logins from %s address %s",
			r.cause, verb, r.Protected.whose(), r.Protected.Peer.Addr())
	}
	return fmt.Sprintf("%s %s cut off %s", r.cause, verb, r.Protected)
}

// Check returns a *Refusal if the state after a change cuts off a protected peer that
// the state before it did not. What was already cut off, by force, stands in the
// way of no later change. Before the first attach, before.Policy is nil.
func Check(protected []Protected, before, after State) error {
	for _, l := range protected {
		for _, t := range l.streams() {
			cause, err := newCut(t, before, after)
			if err != nil {
				return fmt.Errorf("lock-out guard: %w", err)
			}
			if cause != nil {
				return &Refusal{Protected: l, cause: cause.what, newLogin: t.isLogin, uncertain: cause.uncertain, remedy: remedy(l, cause, before)}
			}
		}
	}
	return nil
}

// CheckBan returns a *Refusal if banning the sources would cut off a protected peer.
func CheckBan(protected []Protected, state State, sources []netip.Prefix) error {
	if state.Policy == nil || state.Policy.Mode == policy.Observe {
		return nil
	}
	for _, l := range protected {
		peer := l.Peer.Addr()
		i := slices.IndexFunc(sources, l.IsIn)
		if i < 0 {
			continue
		}
		switch allowed, err := state.Policy.Allow.Find(peer); {
		case err != nil:
			return fmt.Errorf("lock-out guard: %w", err)
		case allowed == nil:
			return &Refusal{
				Protected: l, cause: "a ban of " + printable.Source(sources[i]),
				remedy: fmt.Sprintf(`leave it out, run "xdplimit allow %s" first, or add --force`, peer),
			}
		}
	}
	return nil
}

// newCut returns what cuts a stream after a change and did not before, or nil.
func newCut(t stream, before, after State) (*cut, error) {
	// Outlines read no list, so changing a rate is as quick with a million entries as with none.
	if before.outline(t).Equal(after.outline(t)) {
		return nil, nil
	}
	cuts, err := after.cuts(t)
	if len(cuts) == 0 {
		return nil, err
	}
	earlier, err := before.cuts(t)
	if err != nil {
		return nil, err
	}
	for _, c := range cuts {
		if !slices.ContainsFunc(earlier, func(e cut) bool { return e.total || e.id == c.id }) {
			return &c, nil
		}
	}
	return nil, nil
}

func remedy(l Protected, cause *cut, before State) string {
	text := fmt.Sprintf("put %s on the allow list", l.Peer.Addr())
	if cause.mend != "" {
		text = cause.mend + ", " + text
	}
	if before.Policy == nil {
		return text + ", or add --force"
	}
	return text + ", or add --force (with --confirm-within 60s, the change is rolled back if you are cut off)"
}
