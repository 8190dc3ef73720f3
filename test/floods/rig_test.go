package floods

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/capacity"
	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// together runs tests all at once. They mostly wait, and t.Parallel would run only one for each CPU.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

// rig is a server with its agent, and a client.
type rig struct {
	t              testing.TB
	server, client *testbed.Host
	agent          *lab.Cmd
	logFile        string
	launcher       []string // a command that starts the agent and the servers
}

func newRig(t testing.TB) *rig {
	r := &rig{t: t, logFile: filepath.Join(t.TempDir(), "log")}
	r.server, r.client = testbed.Pair(t)
	testbed.Check(t, r.server.SetGateway(r.client.IPv4)) // answers to forged sources end there
	return r
}

func (r *rig) write(name, text string) string {
	path := filepath.Join(r.t.TempDir(), name)
	testbed.Check(r.t, os.WriteFile(path, []byte(text), 0o700))
	return path
}

// launch makes a command for the server's host.
func (r *rig) launch(words ...string) *lab.Cmd {
	words = slices.Concat(r.launcher, words)
	cmd := r.server.Command(words[0], words[1:]...)
	cmd.Env = r.server.Environ()
	return cmd
}

func (r *rig) startAgent(policy string, args ...string) {
	log, err := os.Create(r.logFile)
	testbed.Check(r.t, err)
	defer log.Close()
	agent := r.launch(append([]string{testbed.Binary(r.t), "agent", "eth0", "--listen", "off", "--policy", r.write("policy.yaml", policy)}, args...)...)
	r.agent, agent.Stderr = agent, log
	testbed.Check(r.t, agent.Start())
	r.t.Cleanup(func() {
		if r.stopAgent(syscall.SIGKILL); r.t.Failed() || testing.Verbose() {
			r.t.Logf("the agent said:\n%s", r.log())
		}
	})
	r.awaitLog("msg=ready")
}

func (r *rig) stopAgent(signal syscall.Signal) {
	_ = r.agent.Process.Signal(signal) // it may have ended
	_ = r.agent.Wait()
}

func (r *rig) log() string {
	text, err := os.ReadFile(r.logFile)
	testbed.Check(r.t, err)
	return string(text)
}

func (r *rig) awaitLog(text string) {
	r.t.Helper()
	testbed.Eventually(r.t, "the log to say "+text, func() bool { return strings.Contains(r.log(), text) })
}

type status struct {
	Dropped      struct{ Packets int }
	AutoCapacity *capacity.Report `json:"auto_capacity"`
}

func (r *rig) status() (s status) {
	r.server.JSON(r.t, &s, "status")
	return s
}

const port = 53

// query asks for a name that does not exist in the zone "test", with DNSSEC. It starts with its ID.
var query = []byte("\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x01\x07nothing\x04test\x00\x00\x01\x00\x01\x00\x00\x29\x04\xd0\x00\x00\x80\x00\x00\x00")

func (r *rig) forge(rate int, length time.Duration) *testbed.Running {
	return r.client.StartFlood(r.t, lab.Flood{Packet: r.queryPacket(), Sources: lab.Forged4, Rate: rate, For: length})
}

// background runs work until the test ends. Closing the connection must end it.
func (r *rig) background(conn io.Closer, work func()) {
	var running sync.WaitGroup
	running.Go(work)
	r.t.Cleanup(func() { _ = conn.Close(); running.Wait() })
}

// echo is a UDP server that takes a fixed time for each answer.
type echo struct {
	speed    atomic.Int64 // answers a second; at 0 it is stuck
	answered atomic.Int64
	workers  int
}

// startEcho leaves the socket's buffer at the system's default if buffer is 0.
func (r *rig) startEcho(speed, buffer int) *echo {
	return r.startEchoAt(r.server.Namespace, fmt.Sprint(":", port), 1, speed, buffer)
}

// startEchoAt divides the speed among workers that share the address by SO_REUSEPORT.
func (r *rig) startEchoAt(in *lab.Namespace, address string, workers, speed, buffer int) *echo {
	e := &echo{workers: workers}
	e.speed.Store(int64(speed))
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			testbed.Check(r.t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1))
			if buffer > 0 {
				testbed.Check(r.t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, buffer/2))
			}
		})
	}}
	network := "udp"
	if strings.HasPrefix(address, "[") {
		network = "udp6"
	} else if !strings.HasPrefix(address, ":") {
		network = "udp4"
	}
	for range workers {
		var conn net.PacketConn
		testbed.Check(r.t, in.Do(func() (err error) { conn, err = config.ListenPacket(r.t.Context(), network, address); return err }))
		raw, err := conn.(*net.UDPConn).SyscallConn()
		testbed.Check(r.t, err)
		r.background(conn, func() {
			var free time.Time
			_ = raw.Read(func(fd uintptr) bool { free = e.drain(r.t, int(fd), free); return r.t.Context().Err() != nil }) // until Close
		})
	}
	return e
}

// drain answers what waits, and returns when it is free again. It makes up for
// sleeping too long, so its speed holds on a busy machine, but not for being idle.
func (e *echo) drain(t testing.TB, fd int, free time.Time) time.Time {
	if time.Since(free) > 0 {
		free = time.Now()
	}
	for buffer := make([]byte, 512); t.Context().Err() == nil; {
		speed := e.speed.Load()
		if speed == 0 {
			time.Sleep(10 * time.Millisecond)
			free = time.Now()
			continue
		}
		n, from, err := unix.Recvfrom(fd, buffer, unix.MSG_DONTWAIT)
		if err != nil {
			break
		}
		_ = unix.Sendto(fd, buffer[:n], 0, from) // the client counts what is lost
		e.answered.Add(1)
		if free = free.Add(time.Duration(e.workers) * time.Second / time.Duration(speed)); time.Until(free) > time.Millisecond {
			time.Sleep(time.Until(free))
		}
	}
	return free
}

// clients ask steadily, each from an address of its own, and never retry.
type clients struct {
	asked    atomic.Int64
	answered [1 << 16]atomic.Bool // by ID
}

func (r *rig) startClients(count, rateOfAll int) *clients {
	c := new(clients)
	conns := make([]*net.UDPConn, count)
	for i := range conns {
		address := netip.AddrFrom4([4]byte{192, 0, 2, byte(100 + i)})
		testbed.Check(r.t, r.client.AddAddress(lab.Interface, netip.PrefixFrom(address, 24)))
		r.client.In(r.t, func() (err error) {
			conns[i], err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(address, 0)))
			return err
		})
		r.background(conns[i], func() {
			for buffer := make([]byte, 1500); ; {
				if _, err := conns[i].Read(buffer); err != nil {
					return
				}
				c.answered[binary.BigEndian.Uint16(buffer)].Store(true)
			}
		})
	}
	r.background(conns[0], func() {
		for start := time.Now(); r.t.Context().Err() == nil; {
			id := int(c.asked.Add(1) - 1)
			message := append(binary.BigEndian.AppendUint16(nil, uint16(id)), query[2:]...)
			_, _ = conns[id%count].WriteToUDPAddrPort(message, netip.AddrPortFrom(r.server.IPv4, port)) // it counts as unanswered
			time.Sleep(time.Until(start.Add(time.Duration(id+1) * time.Second / time.Duration(rateOfAll))))
		}
	})
	return c
}

// answeredIn returns the share of the coming time's queries that get an answer, within a second of its end.
func (c *clients) answeredIn(length time.Duration) float64 {
	first := c.asked.Load()
	time.Sleep(length)
	last, answered := c.asked.Load(), 0.0
	time.Sleep(time.Second)
	for id := first; id < last; id++ {
		if c.answered[uint16(id)].Load() {
			answered++
		}
	}
	return answered / float64(last-first)
}

// startTransfer streams over a connection that the client opens to port 8080, and counts the bytes that arrive.
func (r *rig) startTransfer(upload bool, bytesPerSecond int) *atomic.Int64 {
	var listener net.Listener
	var to net.Conn
	r.server.In(r.t, func() (err error) { listener, err = net.Listen("tcp", ":8080"); return err })
	r.t.Cleanup(func() { _ = listener.Close() })
	r.client.In(r.t, func() (err error) { to, err = net.Dial("tcp", r.server.IPv4.String()+":8080"); return err })
	from, err := listener.Accept()
	testbed.Check(r.t, err)
	if upload {
		from, to = to, from
	}
	arrived := new(atomic.Int64)
	r.background(from, func() {
		chunk := make([]byte, bytesPerSecond/100)
		for next := time.Now(); ; time.Sleep(time.Until(next)) {
			if _, err := from.Write(chunk); err != nil {
				return
			}
			next = next.Add(10 * time.Millisecond)
		}
	})
	r.background(to, func() {
		for buffer := make([]byte, 1<<20); ; {
			n, err := to.Read(buffer)
			if arrived.Add(int64(n)); err != nil {
				return
			}
		}
	})
	return arrived
}

// rateOf returns a function that gives a count's growth in a second since now.
func rateOf(count func() int64) func() float64 {
	start, before := time.Now(), count()
	return func() float64 { return float64(count()-before) / time.Since(start).Seconds() }
}
