package capacity

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/policy"
)

// datagramMemory is about what a small datagram takes of a socket's buffer.
const datagramMemory = 1024

var (
	errNoSocket = errors.New("no socket listens there")
	errTooMany  = errors.New("too many other ports have grown")
)

// place is where a queue is.
type place struct {
	kind      kind
	namespace sockets.Namespace
	socket    uint64 // the cookie of its first socket
	port      uint16 // on the wire, where a hold names only one
}

// kernel is the gauge of the real queues.
type kernel struct {
	cpus    cpus
	devices func() []int

	owners  sockets.Owners
	servers map[place]*server
}

// server is what is remembered of a place between readings.
type server struct {
	reached netip.AddrPort // by its packets, after any NAT
	drops   map[uint64]uint32
	fullAt  time.Time
	line    line
	took    time.Duration // the last reading
}

// NewController watches the host that a limiter is on. It asks for the indexes of the limiter's interfaces.
func NewController(limiter *control.Limiter, devices func() []int) *Controller {
	return newController(&kernel{cpus: cpus{limiter: limiter}, devices: devices, servers: map[place]*server{}})
}

func (k *kernel) find(t target, example *policy.Flow) (place, error) {
	p := place{kind: t.kind, port: t.to.Port()}
	if t == host {
		return p, nil
	}
	reached := afterNAT(example)
	owner, err := k.owners.Of(reached.Addr())
	if err != nil {
		return p, err
	}
	p.namespace = owner
	workers, err := k.workers(p, reached)
	if err != nil {
		return p, err
	}
	if p.socket = workers[0].Cookie; k.servers[p] == nil {
		k.servers[p] = &server{reached: reached}
	}
	return p, nil
}

func (k *kernel) forget(p place) {
	if delete(k.servers, p); p.kind == packets {
		k.cpus.last = nil
	}
}

func (k *kernel) workers(p place, reached netip.AddrPort) (workers []sockets.Socket, err error) {
	err = p.namespace.Do(func() (err error) {
		workers, err = sockets.Workers(target{kind: p.kind}.service().Protocol, reached, k.devices())
		return err
	})
	switch {
	case err != nil:
		return nil, fmt.Errorf("listing its sockets, which needs the modules tcp_diag and udp_diag, failed: %w", err)
	case len(workers) == 0:
		return nil, errNoSocket
	}
	return workers, nil
}

func (k *kernel) read(p place, now time.Time) (queue, time.Duration, error) {
	began := time.Now()
	q, err := k.queueAt(p, now)
	// The lesser of two, since the agent may have had to wait for a CPU.
	took := time.Since(began)
	if s := k.servers[p]; s != nil {
		took, s.took = min(took, s.took), took
	}
	return q, took, err
}

func (k *kernel) queueAt(p place, now time.Time) (q queue, err error) {
	if p.kind == packets {
		return k.cpus.read(k.devices())
	}
	s := k.servers[p]
	workers, err := k.workers(p, s.reached)
	if err != nil {
		return q, err
	}
	if p.kind != requests {
		return s.queueOf(now, workers), nil
	}
	var open []sockets.Request
	err = p.namespace.Do(func() (err error) { open, err = sockets.Requests(workers[0].Local); return err })
	return s.line.read(now, open), err
}

// queueOf joins the workers' queues into one, which is as full as the fullest of them.
func (s *server) queueOf(now time.Time, workers []sockets.Socket) queue {
	q, unit := queue{workers: len(workers), sign: "its accept queue grew too long"}, 1.0
	if workers[0].Protocol == policy.UDP {
		q.sign, unit = "its receive buffer overflowed", datagramMemory
	}
	drops, fullest := map[uint64]uint32{}, 0.0
	for _, w := range workers {
		if before, known := s.drops[w.Cookie]; known {
			q.lost += float64(w.Drops - before)
		}
		drops[w.Cookie], fullest = w.Drops, max(fullest, float64(w.Waiting)/float64(w.Room+1))
		q.waiting, q.size = q.waiting+float64(w.Waiting)/unit, q.size+float64(w.Room+1)/unit
	}
	if s.drops = drops; fullest > 0 {
		q.size = q.waiting / fullest
	}
	if fullest >= 0.5 {
		s.fullAt = now
	}
	if now.Sub(s.fullAt) > time.Second {
		q.lost = 0 // drops include bad checksums, and what a socket's filter rejects
	}
	return q
}
