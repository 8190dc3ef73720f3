package guard

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/policy"
)

// openAs keeps a socket that belongs to a user until the test ends.
func openAs[S interface{ Close() error }](t *testing.T, host *testbed.Host, user int, open func(network, address string) (S, error), address string) {
	t.Helper()
	host.In(t, func() error {
		_ = unix.Setfsuid(user) // of this thread, which is locked; a new socket takes its owner from it
		defer func() { _ = unix.Setfsuid(0) }()
		socket, err := open("tcp", address)
		if err == nil {
			t.Cleanup(func() { socket.Close() })
		}
		return err
	})
}

func TestNodeKeepsItsAPIServerAndItsPorts(t *testing.T) {
	const nobody = 65534
	for name, c := range map[string]struct {
		kubelet      int
		peers, ports string
	}{"a node": {0, "192.0.2.2", "2380 10250"}, "an impostor": {nobody, "", ""}} {
		t.Run(name, func(t *testing.T) {
			hosts := testbed.Switch(t, 3)
			node := hosts[0]
			openAs(t, hosts[1], 0, net.Listen, ":6443")
			openAs(t, hosts[2], 0, net.Listen, ":443")
			openAs(t, node, c.kubelet, net.Listen, ":10250")
			openAs(t, node, 0, net.Listen, ":2380")
			openAs(t, node, c.kubelet, net.Dial, "192.0.2.2:6443")
			openAs(t, node, nobody, net.Dial, "192.0.2.3:443")
			wantPeers(t, throughEth0(t, node, APIServer), c.peers)

			var found []string
			node.In(t, func() error {
				ports, err := new(Look).AdminPorts()
				for _, port := range []uint16{2379, 2380, 10250} {
					if policy.HasPort(ports, port) {
						found = append(found, fmt.Sprint(port))
					}
				}
				return err
			})
			wantPeers(t, found, c.ports)
		})
	}
}

func TestAPIServerIsCutOffOnlyByWhatDropsReplies(t *testing.T) {
	protected := []Protected{{Kind: APIServer, Peer: netip.MustParseAddrPort("192.0.2.2:6443")}}
	err := Check(protected, State{}, State{Policy: testbed.Policy(t, "deny: [192.0.2.0/24]")})
	if err == nil || !strings.Contains(err.Error(), "the Kubernetes API server at 192.0.2.2:6443") {
		t.Errorf("a deny entry: %v", err)
	}
	testbed.Check(t, Check(protected, State{}, State{Policy: testbed.Policy(t, "rules: [{name: closed, from: [192.0.2.0/24], action: drop}]")}))
}
