package control_test

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

const gamePolicy = `
rules:
  - name: game
    protocol: udp
    ports: [9000]
    limits: [{rate: 10/day}]
`

// This attaches a policy and reads its counters. Like every example here, it runs in a network namespace
// of its own, where send has 192.0.2.2 send to UDP port 9000. On a real host, pass "" for bpffs.
func ExampleAttach() {
	onThrowawayHost(func(bpffs string, send func(packets int) (arrived int)) error {
		p, err := policy.Parse([]byte(gamePolicy), "game.yaml", "")
		if err != nil {
			return err
		}
		limiter, _, err := control.Attach(bpffs, control.Attachment{Interfaces: []string{"eth0"}, Edit: control.Replace(p)})
		if err != nil {
			return err
		}
		defer limiter.Close() // the limiter goes on filtering until Detach

		send(30)

		counters, err := limiter.Counters()
		if err != nil {
			return err
		}
		for _, rule := range counters.Rules {
			fmt.Printf("%s: %d passed, %d dropped\n", rule.Name, rule.Passed.Packets, rule.Dropped.Packets)
		}
		_, err = control.Detach(bpffs, nil)
		return err
	})
	// Output: game: 10 passed, 20 dropped
}

// This edits the policy of a limiter that another program attached.
func ExampleLimiter_Change() {
	onLimitedHost(func(bpffs string, send func(packets int) (arrived int)) error {
		limiter, err := control.Open(bpffs)
		if err != nil {
			return err
		}
		defer limiter.Close()
		fmt.Println(send(30), "of 30 arrive")

		outcome, err := limiter.Change(func(p *policy.Policy) error {
			p.Rule("game").Mode = policy.Observe
			return nil
		}, control.Options{})
		if err != nil {
			return err
		}
		fmt.Println("changed:", outcome.Changed)
		fmt.Println(send(30), "of 30 arrive")
		return nil
	})
	// Output:
	// 10 of 30 arrive
	// changed: true
	// 30 of 30 arrive
}

func ExampleLimiter_Ban() {
	onLimitedHost(func(bpffs string, send func(packets int) (arrived int)) error {
		limiter, err := control.Open(bpffs)
		if err != nil {
			return err
		}
		defer limiter.Close()

		client := []netip.Prefix{netip.MustParsePrefix("192.0.2.2/32")}
		if err := limiter.Ban(client, 10*time.Minute, control.Options{}); err != nil {
			return err
		}
		fmt.Println("banned:", send(5), "of 5 arrive")

		if _, err := limiter.LiftBans(client, ""); err != nil {
			return err
		}
		fmt.Println("lifted:", send(5), "of 5 arrive")
		return nil
	})
	// Output:
	// banned: 0 of 5 arrive
	// lifted: 5 of 5 arrive
}
