//go:build vm

package devices

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// borrow moves the guest's virtio NIC with that number to a host, until the test ends.
// NICs 0 and 1 are wired together, as are 2 and 3.
func borrow(t *testing.T, host *testbed.Host, number int, name string) netlink.Link {
	t.Helper()
	own := fmt.Sprint("eth", number)
	link, err := netlink.LinkByName(own)
	testbed.Check(t, err)
	testbed.Check(t, netlink.LinkSetName(link, "lent"))
	testbed.Check(t, netlink.LinkSetNsFd(link, host.FD()))
	link = linkOf(t, host, "lent")
	testbed.Check(t, host.Netlink.LinkSetName(link, name))
	// The default, fq_codel, would drop what is sent while the emulator stalls.
	root := netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Parent: netlink.HANDLE_ROOT}
	testbed.Check(t, host.Netlink.QdiscReplace(&netlink.GenericQdisc{QdiscAttrs: root, QdiscType: "pfifo"}))
	t.Cleanup(func() {
		guest, err := os.Open("/proc/1/ns/net")
		testbed.Check(t, err)
		defer guest.Close()
		testbed.Check(t, host.Netlink.LinkSetDown(link))
		testbed.Check(t, host.Netlink.LinkSetMTU(link, 1500))
		testbed.Check(t, host.Netlink.LinkSetName(link, "lent"))
		testbed.Check(t, host.Netlink.LinkSetNsFd(link, int(guest.Fd())))
		back, err := netlink.LinkByName("lent")
		testbed.Check(t, err)
		testbed.Check(t, netlink.LinkSetName(back, own))
	})
	return linkOf(t, host, name)
}

// virtio gives both hosts a virtio NIC as eth0.
func (r *rig) virtio(t *testing.T) {
	t.Helper()
	for number, host := range r.hosts() {
		configure(t, host, borrow(t, host, number, "eth0"))
	}
	r.introduce(t, "eth0")
}

// configure gives a link its host's addresses, and brings it up.
func configure(t *testing.T, host *testbed.Host, link netlink.Link) {
	t.Helper()
	testbed.Check(t, host.Netlink.LinkSetHardwareAddr(link, host.MAC[:]))
	testbed.Check(t, host.Netlink.LinkSetUp(link))
	testbed.Check(t, host.AddAddress(link.Attrs().Name, netip.PrefixFrom(host.IPv4, 24)))
	testbed.Check(t, host.AddAddress(link.Attrs().Name, netip.PrefixFrom(host.IPv6, 48)))
}

// introduce saves the client from waiting for neighbour discovery in the midst of a measurement.
func (r *rig) introduce(t *testing.T, link string) {
	t.Helper()
	for _, address := range []netip.Addr{r.server.IPv4, r.server.IPv6} {
		testbed.Check(t, r.client.Netlink.NeighSet(&netlink.Neigh{
			LinkIndex: linkOf(t, r.client, link).Attrs().Index, State: unix.NUD_PERMANENT,
			IP: address.AsSlice(), HardwareAddr: net.HardwareAddr(r.server.MAC[:]),
		}))
	}
}

// add makes a link that lasts until the test ends.
func add(t *testing.T, host *testbed.Host, link netlink.Link) netlink.Link {
	t.Helper()
	testbed.Check(t, host.Netlink.LinkAdd(link))
	t.Cleanup(func() { testbed.Check(t, host.Netlink.LinkDel(link)) })
	return link
}

func named(name string) netlink.LinkAttrs { return netlink.LinkAttrs{Name: name, TxQLen: -1} }

func linkOf(t *testing.T, host *testbed.Host, name string) netlink.Link {
	t.Helper()
	link, err := host.Netlink.LinkByName(name)
	testbed.Check(t, err)
	return link
}
