package suggest

import (
	"cmp"
	"context"
	"time"

	"github.com/prometheus/procfs"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/maps"
)

// kernel stands for the program of a socket that the kernel itself holds, as WireGuard's is.
const kernel = "the kernel"

// FromHost surveys what reaches a limiter, until the context ends.
func FromHost(ctx context.Context, limiter *control.Limiter) (*Survey, error) {
	listening, err := sockets.Listening()
	if err != nil {
		return nil, err
	}
	s := &Survey{listening: programsOf(listening)}
	watcher, err := limiter.Watch(control.Interest{})
	if err != nil {
		return nil, err
	}
	defer watcher.Close()
	for s.reach(time.Now()); ctx.Err() == nil; s.reach(time.Now()) {
		time.Sleep(50 * time.Millisecond)
		if limiter.Detached() {
			return nil, control.ErrNotAttached
		}
		if err := watcher.Read(s.addSample); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *Survey) addSample(sample control.Sample) {
	if sample.Reason.Drops() {
		s.refused += uint64(sample.Weight)
	}
	// Replies and control traffic meet no rule, and what is denied or banned should set no limit.
	switch sample.Reason {
	case maps.Reply, maps.Control, maps.Malformed, maps.Deny, maps.Banned, maps.Action:
	default:
		s.Add(packet{sample.Time, sample.Flow, sample.Weight})
	}
}

// programsOf names the program behind each service, where this user may see it.
func programsOf(listening []sockets.Socket) map[sockets.Service]string {
	programs, byLink := map[sockets.Service]string{}, map[string]sockets.Service{}
	for _, socket := range listening {
		programs[socket.Service()], byLink[socket.Link()] = "", socket.Service()
		if socket.Inode == 0 {
			programs[socket.Service()] = kernel
		}
	}
	processes, _ := procfs.AllProcs() // names are only for comments
	for _, process := range processes {
		links, _ := process.FileDescriptorTargets()
		for _, link := range links {
			if service, found := byLink[link]; found {
				name, _ := process.Comm()
				programs[service] = cmp.Or(programs[service], name)
			}
		}
	}
	return programs
}
