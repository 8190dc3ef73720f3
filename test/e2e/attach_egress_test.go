package e2e_test

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/lab"
	"github.com/xdplimit/xdplimit/internal/testbed"
)

// The host sends by eth1, which is not filtered, and is answered on eth0, where all else is dropped.
func TestAgentFollowsTheDefaultRoute(t *testing.T) {
	r := newRig(t)
	r.write("p.yaml", "rules: [{name: closed, action: drop}]")
	r.run("attach eth0 --policy p.yaml")
	testbed.Check(t, lab.Veth(r.server.Namespace, "eth1", r.client.Namespace, "eth1"))
	r.client.Exec(t, "ip addr add 203.0.113.9/32 dev eth1")
	r.server.Exec(t, "ip route add default dev eth1")
	r.run("doctor", "replies to what leaves by eth1")

	agent := r.startService("--listen off")
	testbed.Eventually(t, "the agent to notice", func() bool { return strings.Contains(agent.logged(), "egress program") })
	r.run("doctor", "sees what the host sends")
	var listener net.Listener
	r.client.In(t, func() (err error) { listener, err = net.Listen("tcp", ":443"); return err })
	defer listener.Close()
	r.server.In(t, func() error {
		conn, err := net.DialTimeout("tcp", "203.0.113.9:443", 30*time.Second)
		if err == nil {
			conn.Close()
		}
		return err
	})
	if replies := r.status().Reasons["reply"].Packets; replies == 0 {
		t.Error("the answer did not come by eth0")
	}
}
