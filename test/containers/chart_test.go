//go:build containers

package containers

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// publish gives a node a container's network, behind a veth and a published UDP port 9000.
func publish(t *testing.T, node *testbed.Host) *lab.Sink {
	container := &testbed.Host{Host: &lab.Host{Namespace: testbed.Namespace(t)}}
	testbed.Check(t, lab.Veth(node.Namespace, "veth0", container.Namespace, "eth0"))
	testbed.Check(t, node.Set("ipv4/ip_forward", "1"))
	node.Exec(t, "ip address add 172.17.0.1/24 dev veth0", "nft add table ip published",
		"nft add chain ip published in { type nat hook prerouting priority dstnat ; }", "nft add rule ip published in udp dport 9000 dnat to 172.17.0.2")
	container.Exec(t, "ip address add 172.17.0.2/24 dev eth0", "ip route add default via 172.17.0.1")
	return container.Listen(t, 9000)
}

func TestChartFiltersFromInstallToUninstall(t *testing.T) {
	node, client := testbed.Pair(t)
	sink := publish(t, node)
	wantDelivered := func(when string, want int) {
		t.Helper()
		client.Blast(t, lab.Flood{Packet: client.UDP(node.Host, 9000), Count: 100})
		if got := sink.Take().Total(); got != want {
			t.Fatalf("%s: %d of 100 packets reached the container, want %d", when, got, want)
		}
	}
	wantDelivered("before the install", 100)

	c := startCluster(t, node)
	c.unpackImage()
	chart, err := filepath.Abs("../../packaging/chart")
	testbed.Check(t, err)
	c.write("ten.yaml", "rules: [{name: first, ports: [9000], limits: [{rate: 10/day}]}]")
	c.write("twenty.yaml", "rules: [{name: second, ports: [9000], limits: [{rate: 20/day}]}]")
	upgrade := "helm upgrade xdplimit " + chart + " --reuse-values "

	c.run("helm install xdplimit " + chart + " --set image=xdplimit:1,interfaces=eth0 --set-file policy=ten.yaml")
	stop := c.startPod()
	wantDelivered("after the install", 10)
	if status, body := node.Request(t, http.MethodGet, "http://127.0.0.1:9842/healthz"); status != http.StatusOK {
		t.Errorf("the readiness probe gets %d: %s", status, body)
	}

	c.run(upgrade + "--set-file policy=twenty.yaml")
	c.syncConfigMap()
	testbed.Eventually(t, "the new policy", func() bool {
		return strings.Contains(c.run("runc --root runc exec xdplimit-test xdplimit policy"), "20/day")
	})
	wantDelivered("after a change of the policy", 20)

	c.run(upgrade + "--set image=xdplimit:2,socketGroup=1234,seeIntoPods=true")
	stop()
	wantDelivered("between two pods", 0)
	stop = c.startPod()
	wantDelivered("after the rollout", 0)
	testbed.Eventually(t, "the socket to be the group's", func() bool {
		info, err := os.Stat(c.dir + "/socket/agent.sock")
		return err == nil && info.Sys().(*syscall.Stat_t).Gid == 1234
	})

	c.run("kubectl delete rolebinding xdplimit")
	stop()
	wantDelivered("after a pod that was refused an answer", 0)
	c.run(upgrade)
	stop = c.startPod()

	c.run("helm uninstall xdplimit")
	stop()
	wantDelivered("after the uninstall", 100)
}
