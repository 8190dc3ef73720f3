package control_test

import (
	"slices"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/policy"
)

// An example gets a BPF file system, and a way to have a client send packets to UDP port 9000.
type example func(bpffs string, send func(packets int) (arrived int)) error

// onThrowawayHost runs an example in a new network namespace, whose eth0 leads only to the client.
func onThrowawayHost(run example) {
	var network lab.Lab
	defer func() { must(network.Close()) }()
	server, client, err := network.Pair()
	must(err)
	bpffs, err := network.BPFFS()
	must(err)
	sink, err := server.Sink(9000)
	must(err)
	defer sink.Close()
	packet := client.UDP(server, 9000)
	send := func(packets int) int {
		must(client.Send(slices.Repeat([][]byte{packet.Bytes()}, packets)...))
		return sink.Take().Total()
	}
	must(server.Do(func() error { return run(bpffs, send) }))
}

// onLimitedHost is onThrowawayHost with gamePolicy attached.
func onLimitedHost(run example) {
	onThrowawayHost(func(bpffs string, send func(int) int) error {
		p, err := policy.Parse([]byte(gamePolicy), "game.yaml", "")
		must(err)
		limiter, _, err := control.Attach(bpffs, control.Attachment{Interfaces: []string{"eth0"}, Edit: control.Replace(p)})
		must(err)
		must(limiter.Close())
		return run(bpffs, send)
	})
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
