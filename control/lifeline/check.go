package lifeline

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/xdplimit/xdplimit/policy"
)

// Refusal is the error for a change that would cut a lifeline off.
type Refusal struct {
	Lifeline Lifeline
	Cause    string // the entry, rule or limit
	NewLogin bool   // the session would live on, but nobody could log in from its address again
	Remedy   string
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("refused: %s: %s", r.Harm(), r.Remedy)
}

// Harm says what would cut off what, without the remedy.
func (r *Refusal) Harm() string {
	if r.NewLogin {
		return fmt.Sprintf("%s would cut off new SSH logins from %s address %s",
			r.Cause, r.Lifeline.whose(), r.Lifeline.Peer.Addr())
	}
	return fmt.Sprintf("%s would cut off %s", r.Cause, r.Lifeline)
}

// Check returns a *Refusal if the state after a change cuts off a lifeline that
// the state before it did not. What was already cut off, by force, stands in the
// way of no later change. Before the first attach, before.Policy is nil.
func Check(lifelines []Lifeline, before, after State) error {
	for _, l := range lifelines {
		for _, flow := range l.flows() {
			cause, err := newCut(l.Kind, flow, before, after)
			if err != nil {
				return fmt.Errorf("lock-out guard: %w", err)
			}
			if cause != nil {
				return &Refusal{Lifeline: l, Cause: cause.what, NewLogin: flow.IsAttempt(), Remedy: remedy(l, cause, before)}
			}
		}
	}
	return nil
}

// CheckBan returns a *Refusal if banning the sources would cut off a lifeline.
func CheckBan(lifelines []Lifeline, state State, sources []netip.Prefix) error {
	if state.Policy == nil || state.Policy.Mode == policy.Observe {
		return nil
	}
	for _, l := range lifelines {
		peer := l.Peer.Addr()
		i := slices.IndexFunc(sources, func(source netip.Prefix) bool { return source.Contains(peer) })
		if i < 0 || l.Kind == Redis { // replies pass before bans
			continue
		}
		switch allowed, err := state.Policy.Allow.Find(peer); {
		case err != nil:
			return fmt.Errorf("lock-out guard: %w", err)
		case allowed == nil:
			return &Refusal{
				Lifeline: l, Cause: "a ban of " + sourceText(sources[i]),
				Remedy: fmt.Sprintf(`leave it out, run "xdplimit allow %s" first, or add --force`, peer),
			}
		}
	}
	return nil
}

func sourceText(source netip.Prefix) string {
	if source.IsSingleIP() {
		return source.Addr().String()
	}
	return source.String()
}

// flows returns the packets that must keep passing.
func (l Lifeline) flows() []policy.Flow {
	flow := policy.Flow{
		Source: l.Peer.Addr(), Destination: l.Local.Addr(),
		Protocol: policy.TCP, SourcePort: l.Peer.Port(), Port: l.Local.Port(),
	}
	switch {
	case l.Kind == SSH:
		login := flow
		login.TCPFlags = policy.FlagSYN
		return []policy.Flow{flow, login}
	case l.Kind == Gateway && flow.Source.Is4():
		flow.Protocol = policy.ICMP
	case l.Kind == Gateway:
		flow.Protocol = policy.ICMPv6
	}
	return []policy.Flow{flow}
}

func newCut(kind Kind, flow policy.Flow, before, after State) (*cut, error) {
	if !mayNewlyCut(kind, flow, before, after) {
		return nil, nil
	}
	cause, err := after.cuts(kind, flow)
	if cause == nil {
		return nil, err
	}
	if earlier, err := before.cuts(kind, flow); earlier != nil || err != nil {
		return nil, err
	}
	return cause, nil
}

func remedy(l Lifeline, cause *cut, before State) string {
	text := fmt.Sprintf("put %s on the allow list", l.Peer.Addr())
	if cause.mend != "" {
		text = cause.mend + ", " + text
	}
	if before.Policy == nil {
		return text + ", or add --force"
	}
	return text + ", or add --force (with --confirm-within 60s, the change undoes itself if you are cut off)"
}
