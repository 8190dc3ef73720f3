package control

import (
	"errors"

	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// ClaimFile records whether the last file applied is the agent's, which may have been told another.
// It does nothing while a change waits to be confirmed.
func (l Plumbing) ClaimFile(path string) error {
	outcome, err := l.change(func(s *maps.Setting) error {
		s.Origin.File.Agents = path != "" && s.Origin.File.Path == path
		return nil
	}, Options{})
	if err != nil {
		return err
	}
	return errors.Join(outcome.Warnings...)
}

// Origin returns where the live policy came from, with that policy.
func (l Plumbing) Origin() (Origin, *policy.Policy, error) {
	live, err := l.live()
	if err != nil {
		return Origin{}, nil, err
	}
	return live.OriginInForce(), live.Policy, nil
}
