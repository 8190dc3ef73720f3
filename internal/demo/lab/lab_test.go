package lab_test

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// The kernel delivers a datagram only if every length and checksum in it is right.
func TestBuiltFramesReachASocket(t *testing.T) {
	server, client := testbed.Pair(t)
	sink := server.Listen(t, 53)
	for name, packet := range map[string]frame.Packet{
		"IPv4":              {Source: client.IPv4},
		"IPv6":              {Source: client.IPv6},
		"odd length":        {Source: client.IPv4, Payload: []byte("odd"), Length: 1001},
		"options":           {Source: client.IPv4, Options: []byte{1, 1, 1, 1, 1}},
		"extension headers": {Source: client.IPv6, Extensions: []uint8{frame.HopByHop, frame.Routing, frame.DestinationOptions}},
		"priority tag":      {Source: client.IPv4, VLANs: []uint16{0}},
	} {
		packet.Protocol, packet.SourcePort, packet.Port = frame.ProtocolUDP, 1234, 53
		testbed.Check(t, client.Send(client.Address(server.Host, packet).Bytes()))
		if got := sink.Take()[packet.Source]; got != 1 {
			t.Errorf("%s: %d datagrams arrived, want 1", name, got)
		}
	}
}

func TestSwitchCarriesTCPInBothFamilies(t *testing.T) {
	hosts := testbed.Switch(t, 3)
	hosts[0].In(t, func() error {
		listener, err := net.Listen("tcp", ":80")
		if err == nil {
			t.Cleanup(func() { listener.Close() })
		}
		return err
	})
	for _, address := range []netip.Addr{hosts[0].IPv4, hosts[0].IPv6} {
		hosts[2].In(t, func() error {
			conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(address, 80).String(), 10*time.Second)
			if err != nil {
				return err
			}
			return conn.Close()
		})
	}
}

func TestHostsHaveNoRouteOut(t *testing.T) {
	server, _ := testbed.Pair(t)
	routes, err := server.Netlink.RouteList(nil, netlink.FAMILY_ALL)
	testbed.Check(t, err)
	for _, route := range routes {
		if bits, _ := route.Dst.Mask.Size(); bits == 0 || route.Gw != nil {
			t.Errorf("route %v leads out", route)
		}
	}
}

func TestFloodForgesSourcesAndKeepsItsBounds(t *testing.T) {
	server, client := testbed.Pair(t)
	sink := server.Listen(t, 53)
	sources := netip.MustParsePrefix("10.1.2.16/28")
	start := time.Now()
	sent := client.Blast(t, lab.Flood{Packet: client.UDP(server.Host, 53), Sources: sources, Rate: 10_000, Count: 1001})
	if elapsed := time.Since(start); elapsed < 100*time.Millisecond {
		t.Errorf("1001 packets at 10k/s took only %s", elapsed)
	}
	counts := sink.Take()
	if sent != 1001 || counts.Total() != sent || len(counts) != 16 {
		t.Errorf("sent %d and received %d from %d sources, want 1001 from 16", sent, counts.Total(), len(counts))
	}
	for source := range counts {
		if !sources.Contains(source) {
			t.Errorf("source %s is outside %s", source, sources)
		}
	}
	if _, err := client.Flood(t.Context(), lab.Flood{Packet: client.UDP(server.Host, 53)}); err == nil {
		t.Error("a flood with no end was accepted")
	}
}

func TestCommandsRunInsideAndDieWithTheLab(t *testing.T) {
	l := testbed.Lab(t)
	namespace, err := l.Namespace()
	testbed.Check(t, err)
	want, err := os.Readlink(namespace.Path())
	testbed.Check(t, err)
	got, err := namespace.Command("readlink", "/proc/self/ns/net").Output()
	testbed.Check(t, err)
	own, err := os.Readlink("/proc/self/ns/net")
	testbed.Check(t, err)
	if strings.TrimSpace(string(got)) != want || own == want {
		t.Errorf("the command ran in %s and the test in %s; the lab is %s", got, own, want)
	}

	sleeper := namespace.Command("sleep", "30")
	testbed.Check(t, sleeper.Start())
	testbed.Check(t, l.Close())
	if err := sleeper.Wait(); err == nil {
		t.Error("a process outlived its lab")
	}
}

func TestPinsGoWithTheLab(t *testing.T) {
	l := testbed.Lab(t)
	bpffs, err := l.BPFFS()
	testbed.Check(t, err)
	array, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	testbed.Check(t, err)
	info, err := array.Info()
	testbed.Check(t, err)
	id, _ := info.ID()
	testbed.Check(t, array.Pin(filepath.Join(bpffs, "array")))
	testbed.Check(t, array.Close())

	exists := func() bool {
		found, err := ebpf.NewMapFromID(id)
		return err == nil && found.Close() == nil
	}
	if !exists() {
		t.Fatal("the pin does not hold the map")
	}
	testbed.Check(t, l.Close())
	testbed.Eventually(t, "the map to be freed", func() bool { return !exists() })
}

// The kernel finishes adding an IPv6 address in the background, later when it is busy.
func TestAnAddressIsUsableAtOnce(t *testing.T) {
	server, _ := testbed.Pair(t)
	address := netip.MustParseAddr("2001:db8:1::")
	for range 500 {
		address = address.Next()
		testbed.Check(t, server.AddAddress(lab.Interface, netip.PrefixFrom(address, 64)))
		routes, err := server.Netlink.RouteGet(address.AsSlice())
		testbed.Check(t, err)
		if routes[0].Type != unix.RTN_LOCAL {
			t.Fatalf("packets to %s are not delivered yet", address)
		}
	}
}
