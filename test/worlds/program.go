package worlds

import (
	"cmp"
	"errors"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

// program is the shipped program as a Limiter.
type program struct {
	sandbox *control.Sandbox
	err     error // the first
}

func (p *program) Judge(frame []byte, length int, clock time.Duration) (pass bool, answer []byte) {
	v, err := p.sandbox.Run(frame, length, time.Unix(0, int64(clock)))
	p.err = cmp.Or(p.err, err)
	return !v.Drop, v.Answer
}

func newProgram(w *World) (*program, error) {
	rules, err := policy.Parse([]byte(w.Policy()), "policy.yaml", "")
	if err != nil {
		return nil, err
	}
	attached := w.Clock
	if w.Late > 0 {
		attached += w.scoredFrom()
	}
	sandbox, err := control.NewSandbox(rules, time.Unix(0, int64(attached)))
	return &program{sandbox: sandbox}, err
}

// Judge plays a world behind a new copy of the shipped program, and behind no limiter. It needs root.
func Judge(w *World) (*Result, error) {
	p, err := newProgram(w)
	if err != nil {
		return nil, err
	}
	r := &Result{World: w, Limited: w.Play(p), Bare: w.Play(nil)}
	return r, errors.Join(p.err, p.sandbox.Close())
}
