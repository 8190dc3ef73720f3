package e2e

import (
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func policyFileOf(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "policy.yaml")
	testbed.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// packetsFor returns how many packets the host has counted under a reason.
func packetsFor(t *testing.T, host *testbed.Host, reason string) uint64 {
	t.Helper()
	var status struct {
		Reasons map[string]struct{ Packets uint64 }
	}
	host.JSON(t, &status, "status")
	return status.Reasons[reason].Packets
}

// overload sends 20,000 packets a second from forged sources until the test
// ends, and returns once the server's capacity is refusing them.
func overload(t *testing.T, server, flooder *testbed.Host, rate int, packets ...frame.Packet) {
	t.Helper()
	for _, packet := range packets {
		flooder.StartFlood(t, lab.Flood{
			Packet: flooder.Address(server.Host, packet), Sources: lab.Forged4, Rate: rate / len(packets), For: time.Minute,
		})
	}
	testbed.Eventually(t, "the overload", func() bool { return packetsFor(t, server, "capacity") > 1000 })
}

// serveBytes answers each TCP connection to a port with so many bytes.
func serveBytes(t *testing.T, host *testbed.Host, port uint16, size int) {
	t.Helper()
	var listener *net.TCPListener
	host.In(t, func() (err error) {
		listener, err = net.ListenTCP("tcp", &net.TCPAddr{Port: int(port)})
		return err
	})
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Write(make([]byte, size)) // the reader reports what is missing
			conn.Close()
		}
	}()
}

// dialFrom returns a connection that fails where a lock-out would make it hang.
func dialFrom(t *testing.T, from *lab.Namespace, network string, to netip.AddrPort) net.Conn {
	t.Helper()
	const patience = 20 * time.Second
	var conn net.Conn
	testbed.Check(t, from.Do(func() (err error) {
		conn, err = net.DialTimeout(network, to.String(), patience)
		return err
	}))
	t.Cleanup(func() { conn.Close() })
	testbed.Check(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func wantDownload(t *testing.T, to *lab.Namespace, from netip.AddrPort, size int) {
	t.Helper()
	if got, err := io.Copy(io.Discard, dialFrom(t, to, "tcp", from)); err != nil || got != int64(size) {
		t.Fatalf("got %d of %d bytes from %s: %v", got, size, from, err)
	}
}

func runTool(t *testing.T, in *lab.Namespace, name string, args ...string) string {
	t.Helper()
	output, err := in.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, output)
	}
	return string(output)
}
