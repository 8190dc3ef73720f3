//go:build vm

package queue

import (
	"fmt"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

const foreign = "protocol ip prio 1 u32 match ip dport 9 0xffff flowid 1:1"

func installOn(t *testing.T, host *testbed.Host, names ...string) error {
	t.Helper()
	var ifindexes []int
	for _, name := range names {
		ifindexes = append(ifindexes, linkOf(t, host, name).Attrs().Index)
	}
	return host.Do(func() error { return Install(maps.Pins(host.BPFFS), classifier(t), ifindexes) })
}

func wantPlumbing(t *testing.T, host *testbed.Host, want string) {
	t.Helper()
	if got := plumbing(t, host); got != want {
		t.Fatalf("got\n%s\nwant\n%s", got, want)
	}
}

func remove(t *testing.T, host *testbed.Host) {
	t.Helper()
	host.In(t, func() error { return Remove(maps.Pins(host.BPFFS)) })
}

func TestRemoveRestoresWhatWasThere(t *testing.T) {
	host, _ := testbed.Pair(t)
	for _, setup := range [][]string{
		nil,
		{"tc qdisc add dev eth0 clsact"},
		{"tc filter add dev eth0 ingress " + foreign},
		{"tc qdisc del dev eth0 clsact", "tc qdisc add dev eth0 ingress", "tc filter add dev eth0 ingress " + foreign},
	} {
		host.Exec(t, setup...)
		before := plumbing(t, host)
		testbed.Check(t, installOn(t, host, "eth0"))
		testbed.Check(t, installOn(t, host, "eth0"))
		if got := plumbing(t, host); strings.Count(got, "eth0 fffffff2 bpf") != 1 || !strings.Contains(got, DeviceName+" fq") {
			t.Fatalf("after %q, want one filter and an fq:\n%s", setup, got)
		}
		remove(t, host)
		wantPlumbing(t, host, before)
	}
}

func TestFiltersAddedLaterComeLaterAndStay(t *testing.T) {
	for _, direction := range []string{"ingress", "egress"} {
		host, _ := testbed.Pair(t)
		testbed.Check(t, installOn(t, host, "eth0"))
		host.Exec(t, "tc filter add dev eth0 "+direction+" "+strings.Replace(foreign, "prio 1", "", 1))
		if got := plumbing(t, host); direction == "ingress" && strings.Index(got, "u32") < strings.Index(got, "bpf") {
			t.Errorf("the queue's filter is not the first:\n%s", got)
		}
		remove(t, host)
		if got := plumbing(t, host); !strings.Contains(got, "u32") || strings.Contains(got, "bpf") {
			t.Errorf("want the %s filter alone:\n%s", direction, got)
		}
	}
}

func TestInstallFollowsTheListOfInterfaces(t *testing.T) {
	host, client := testbed.Pair(t)
	testbed.Check(t, lab.Veth(host.Namespace, "eth1", client.Namespace, "eth1"))
	testbed.Check(t, installOn(t, host, "eth0", "eth1"))
	testbed.Check(t, installOn(t, host, "eth1"))
	if got := plumbing(t, host); strings.Contains(got, "eth0 clsact") || !strings.Contains(got, "eth1 clsact") {
		t.Errorf("want a clsact on eth1 alone:\n%s", got)
	}
	host.Exec(t, "ip link del eth1")
	remove(t, host)
	if got := plumbing(t, host); strings.Contains(got, "xdplimit") {
		t.Errorf("left behind:\n%s", got)
	}
}

func TestFailedInstallLeavesNothing(t *testing.T) {
	host, client := testbed.Pair(t)
	testbed.Check(t, lab.Veth(host.Namespace, "eth1", client.Namespace, "eth1"))
	host.Exec(t, "tc qdisc add dev eth1 ingress_block 7 clsact")
	before := plumbing(t, host)
	wantError(t, installOn(t, host, "eth0", "eth1"), "eth1", "block")
	wantPlumbing(t, host, before)
}

// Each state is what a kill between two steps leaves, or a hand that removed a part.
func TestHalfMadeQueueIsFinishedOrRemoved(t *testing.T) {
	host, _ := testbed.Pair(t)
	before := plumbing(t, host)
	pair := "ip link add " + DeviceName + " type veth peer name " + exitName
	ifb := "ip link add " + ifbName + " type ifb"
	claim := fmt.Sprintf("ip link property add dev %s altname %s%d", ifbName, ifbClaimPrefix, linkOf(t, host, "eth0").Attrs().Index)
	for _, state := range [][]string{{pair}, {pair, "tc qdisc add dev " + exitName + " clsact"}, {ifb, claim, "tc qdisc add dev eth0 clsact"}} {
		host.Exec(t, state...)
		remove(t, host)
		wantPlumbing(t, host, before)

		host.Exec(t, state...)
		testbed.Check(t, installOn(t, host, "eth0"))
		remove(t, host)
		wantPlumbing(t, host, before)
	}
	testbed.Check(t, installOn(t, host, "eth0"))
	host.Exec(t, "ip link del "+DeviceName)
	remove(t, host)
	if got := plumbing(t, host); strings.Contains(got, "bpf") {
		t.Errorf("a filter outlived its device:\n%s", got)
	}
}
