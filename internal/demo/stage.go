package demo

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/policy"
)

// The traffic of every scene. A slow machine sends less of the flood.
const (
	floodRate  = 100_000
	clientRate = 100
	duration   = 2 * time.Second

	// calmPackets are sent while the client has the server to itself: enough to become a known source.
	calmPackets = clientRate * 3 / 2
	port        = 53
)

// stage is a server, a client and a flooder on one switch.
type stage struct {
	lab                     lab.Lab
	server, client, flooder *lab.Host
	bpffs                   string
	sink                    *lab.Sink
	visitors                int // so far
}

// Tally is one sender's packets and how many the server received, or visitors and how many got their page.
type Tally struct{ Sent, Received int }

// Result is what happened in a scene.
type Result struct{ Flood, Client Tally }

// newStage builds the network. It shares nothing with the machine's own.
func newStage() (*stage, error) {
	s := new(stage)
	if err := s.build(); err != nil {
		return nil, errors.Join(err, s.lab.Close())
	}
	return s, nil
}

func (s *stage) build() error {
	hosts, err := s.lab.Switch(3)
	if err != nil {
		return err
	}
	s.server, s.client, s.flooder = hosts[0], hosts[1], hosts[2]
	if s.bpffs, err = s.lab.BPFFS(); err != nil {
		return err
	}
	if err := s.routeVisitors(); err != nil {
		return err
	}
	s.sink, err = s.server.Sink(port)
	return err
}

// Close takes everything down. So does the end of the process.
func (s *stage) Close() error {
	s.sink.Close()
	return s.lab.Close()
}

// play runs one scene of an act, with a limiter of its own.
func (s *stage) play(ctx context.Context, act act, scene scene) (_ Result, err error) {
	if scene.Policy != "" {
		if err := s.attach(scene.Policy); err != nil {
			return Result{}, err
		}
		defer func() { err = errors.Join(err, s.detach()) }()
	}
	if act.Flood == forgedSYNs {
		return s.visitUnderFlood(ctx)
	}
	if act.Flood == forgedDatagrams {
		calm := lab.Flood{Packet: s.client.UDP(s.server, port), Rate: clientRate, Count: calmPackets}
		if _, err := s.client.Flood(ctx, calm); err != nil {
			return Result{}, err
		}
	}
	return s.flood(ctx, act.Flood == forgedDatagrams)
}

func (s *stage) attach(text string) error {
	wanted, err := policy.Parse([]byte(text), "demo", "")
	if err != nil {
		return err
	}
	return s.server.Do(func() error {
		limiter, _, err := control.Attach(s.bpffs, control.Attachment{
			Interfaces: []string{lab.Interface},
			Edit:       control.Replace(wanted),
		})
		if err != nil {
			return err
		}
		return limiter.Close()
	})
}

func (s *stage) detach() error {
	return s.server.Do(func() error {
		_, err := control.Detach(s.bpffs, nil)
		return err
	})
}

func (s *stage) traffic(from *lab.Host, rate int) lab.Flood {
	return lab.Flood{Packet: from.UDP(s.server, port), Rate: rate, For: duration}
}

func (s *stage) flood(ctx context.Context, forged bool) (result Result, err error) {
	flood := s.traffic(s.flooder, floodRate)
	if forged {
		flood.Sources = lab.Forged4
	}
	s.sink.Take()
	var senders errgroup.Group
	senders.Go(func() (err error) {
		result.Flood.Sent, err = s.flooder.Flood(ctx, flood)
		return err
	})
	senders.Go(func() (err error) {
		result.Client.Sent, err = s.client.Flood(ctx, s.traffic(s.client, clientRate))
		return err
	})
	err = errors.Join(senders.Wait(), ctx.Err())
	received := s.sink.Take()
	result.Client.Received = received[s.client.IPv4]
	result.Flood.Received = received.Total() - result.Client.Received
	return result, err
}
