//go:build vm

package devices

import (
	"encoding/binary"
	"io"
	"math"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const patience = 20 * time.Second

// arrival is a numbered datagram, with the time at which the kernel delivered it.
type arrival struct {
	number int
	source netip.Addr
	at     time.Time
}

type receiver struct{ *net.UDPConn }

func listen(t *testing.T, host *testbed.Host, port uint16) (r receiver) {
	t.Helper()
	host.In(t, func() (err error) {
		r.UDPConn, err = net.ListenUDP("udp", &net.UDPAddr{Port: int(port)})
		return err
	})
	t.Cleanup(func() { r.Close() })
	raw, err := r.SyscallConn()
	testbed.Check(t, err)
	testbed.Check(t, raw.Control(func(fd uintptr) {
		testbed.Check(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1))
		testbed.Check(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 8<<20))
	}))
	return r
}

// take waits for so many datagrams.
func (r receiver) take(t *testing.T, count int) (arrivals []arrival) {
	t.Helper()
	testbed.Check(t, r.SetReadDeadline(time.Now().Add(patience)))
	data, ancillary := make([]byte, 16), make([]byte, 64)
	for len(arrivals) < count {
		_, _, _, from, err := r.ReadMsgUDPAddrPort(data, ancillary)
		if err != nil {
			t.Fatalf("%d of %d datagrams arrived: %v", len(arrivals), count, err)
		}
		var at unix.Timespec
		_, err = binary.Decode(ancillary[unix.CmsgLen(0):], binary.NativeEndian, &at)
		testbed.Check(t, err)
		arrivals = append(arrivals, arrival{int(binary.BigEndian.Uint16(data)), from.Addr().Unmap(), time.Unix(at.Unix())})
	}
	return arrivals
}

// sender is a UDP socket that numbers its datagrams.
type sender struct {
	*net.UDPConn
	to      netip.AddrPort
	payload []byte
	sent    int
}

// dial opens a socket from one of the client's addresses to the server.
func (r *rig) dial(t *testing.T, from netip.Addr, port uint16, size int) *sender {
	t.Helper()
	to := r.server.IPv4
	if from.Is6() {
		to = r.server.IPv6
	}
	s := &sender{to: netip.AddrPortFrom(to, port), payload: make([]byte, size)}
	r.client.In(t, func() (err error) {
		s.UDPConn, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(from, 0)))
		return err
	})
	t.Cleanup(func() { s.Close() })
	return s
}

func (s *sender) send(t *testing.T, count int) {
	t.Helper()
	for range count {
		binary.BigEndian.PutUint16(s.payload, uint16(s.sent))
		_, err := s.WriteToUDPAddrPort(s.payload, s.to)
		testbed.Check(t, err)
		s.sent++
	}
}

// tally counts what a rule does from now on.
type tally struct {
	limiter *control.Limiter
	rule    string
	start   control.Tally
}

func (r *rig) count(t *testing.T, rule string) *tally {
	t.Helper()
	c := &tally{limiter: r.limiter, rule: rule}
	c.start = c.read(t)
	return c
}

func (c *tally) read(t *testing.T) control.Tally {
	t.Helper()
	counters, err := c.limiter.Counters()
	testbed.Check(t, err)
	return counters.Rules[slices.IndexFunc(counters.Rules, func(r control.RuleTally) bool { return r.Name == c.rule })].Tally
}

// await returns the verdicts once there are at least so many.
func (c *tally) await(t *testing.T, total int) (passed, dropped int) {
	t.Helper()
	testbed.Eventually(t, "the packets to be counted", func() bool {
		now := c.read(t)
		passed, dropped = int(now.Passed.Packets-c.start.Passed.Packets), int(now.Dropped.Packets-c.start.Dropped.Packets)
		return passed+dropped >= total
	})
	return passed, dropped
}

func medianGap(arrivals []arrival) time.Duration {
	var gaps []time.Duration
	for i := 1; i < len(arrivals); i++ {
		gaps = append(gaps, arrivals[i].at.Sub(arrivals[i-1].at))
	}
	slices.Sort(gaps)
	return gaps[len(gaps)/2]
}

// pace returns the milliseconds from one arrival to the next. A stall can only make
// packets late, so it goes by the most punctual of the first third and of the last.
func pace(arrivals []arrival) float64 {
	punctual := func(from, to int) int {
		best := from
		for i := from; i < to; i++ {
			if arrivals[i].at.Sub(arrivals[best].at) < time.Duration(i-best)*gap {
				best = i
			}
		}
		return best
	}
	count := len(arrivals)
	first, last := punctual(0, count/3), punctual(count-count/3, count)
	return arrivals[last].at.Sub(arrivals[first].at).Seconds() * 1000 / float64(last-first)
}

// wantNear wants most of up to five measurements within a tenth of what is wanted.
// A guest that its host stalls spoils one now and then; a wrong pace spoils most.
// NaN says that the guest was too slow to measure at all, which may happen ten times.
func wantNear(t *testing.T, want float64, unit string, measure func() float64) {
	t.Helper()
	var near, far, void int
	for near < max(2, far+1) && far < 3 && void < 10 {
		got := measure()
		t.Logf("%.2f %s", got, unit)
		switch {
		case math.IsNaN(got):
			void++
		case math.Abs(got-want) <= want/10:
			near++
		default:
			far++
		}
	}
	if near <= far {
		t.Errorf("%d of %d measurements were within a tenth of %g %s", near, near+far, want, unit)
	}
}

// upload sends so many bytes by TCP, and returns the megabits a second from the first to the last.
func (r *rig) upload(t *testing.T, port uint16, size int) float64 {
	t.Helper()
	to := netip.AddrPortFrom(r.server.IPv4, port)
	var listener net.Listener
	var out net.Conn
	r.server.In(t, func() (err error) { listener, err = net.Listen("tcp", to.String()); return err })
	defer listener.Close()
	r.client.In(t, func() (err error) { out, err = net.DialTimeout("tcp", to.String(), patience); return err })
	in, err := listener.Accept()
	testbed.Check(t, err)
	defer in.Close()
	testbed.Check(t, in.SetDeadline(time.Now().Add(patience)))
	go func() {
		defer out.Close()
		_, _ = out.Write(make([]byte, size)) // a failure shows as bytes missing
	}()
	_, err = in.Read(make([]byte, 1))
	testbed.Check(t, err)
	start := time.Now()
	_, err = io.CopyN(io.Discard, in, int64(size-1))
	testbed.Check(t, err)
	return float64(8*size) / 1e6 / time.Since(start).Seconds()
}
