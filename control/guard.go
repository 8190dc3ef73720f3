package control

import (
	"errors"
	"io/fs"
	"net/netip"

	"github.com/xdplimit/xdplimit/control/guard"
	"github.com/xdplimit/xdplimit/maps"
)

// RedisNote names the note in which the agent lists its Redis's addresses, as
// a []netip.AddrPort, for the guard.
const RedisNote = "redis"

func (l *Limiter) findProtected(look *guard.Look, indexes []int, o Options) ([]guard.Protected, error) {
	if o.Force || len(indexes) == 0 {
		return nil, nil
	}
	var redis []netip.AddrPort
	if err := l.Plumbing().ReadNote(RedisNote, &redis); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return look.Find(indexes, redis)
}

func (l *Limiter) guardState(s maps.Setting) guard.State {
	return guard.State{Policy: s.Policy, Shed: s.Shed, FoundPorts: s.Host.AdminPorts, Banned: l.maps.IsBanned}
}

// guard refuses a change that would cut a protected peer on one of the interfaces.
func (l *Limiter) guard(c *change, indexes []int, before, after maps.Setting) error {
	protected, err := l.findProtected(&c.look, indexes, c.Options)
	if err != nil {
		return err
	}
	return guard.Check(protected, l.guardState(before), l.guardState(after))
}
