package floods

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// BenchmarkOneCore has nsd and its interface share a core, under the fastest flood that another core can send.
// A rule of low priority has a steady stream of its own.
func BenchmarkOneCore(b *testing.B) {
	const settling, length = 6 * time.Second, 8 * time.Second
	r := newRig(b)
	r.shell(r.client, "ip route add local 100.64.0.0/10 dev lo")
	r.startNSD("$ORIGIN test.\n@ 60 SOA ns hostmaster 1 60 60 60 60\n", "taskset", "-c", "0")
	r.startAgent(auto + "\nrules: [{name: low, ports: [9], priority: low}]")
	r.receiveOn(0)
	low := r.server.Listen(b, 9)
	r.client.StartFlood(b, lab.Flood{Packet: r.client.UDP(r.server.Host, 9), Rate: 100, For: time.Minute})
	lowShare := func(during func()) float64 {
		start, _ := time.Now(), low.Take()
		during()
		return float64(low.Take().Total()) / time.Since(start).Seconds()
	}
	known := r.startClients(20, 200)
	r.askAsNewClients(20, warmUp)

	sent := make(chan float64)
	go func() { sent <- r.forgeFrom(1, settling+length+3*time.Second) }()
	time.Sleep(settling)
	b.ReportMetric(lowShare(func() {
		var both sync.WaitGroup
		both.Go(func() { b.ReportMetric(100*r.askAsNewClients(20, length), "%new") })
		b.ReportMetric(100*known.answeredIn(length), "%known")
		both.Wait()
	}), "%low")
	b.ReportMetric(<-sent, "sent/s")
	time.Sleep(3 * time.Second)
	b.ReportMetric(lowShare(func() { time.Sleep(2 * time.Second) }), "%low-afterwards")
	b.ReportMetric(0, "ns/op")
}

func pin(t testing.TB, thread, cpu int) {
	var set unix.CPUSet
	set.Set(cpu)
	if err := unix.SchedSetaffinity(thread, &set); err != nil {
		t.Error(err)
	}
}

// receiveOn gives the server's interface a thread of its own on one CPU, so that it does not run on the sender's.
func (r *rig) receiveOn(cpu int) {
	threads := func() (ids []int) {
		all, err := procfs.AllProcs()
		testbed.Check(r.t, err)
		for _, process := range all {
			if name, _ := process.Comm(); strings.HasPrefix(name, "napi/eth0") {
				ids = append(ids, process.PID)
			}
		}
		return ids
	}
	others := threads()
	r.shell(r.server, "unshare -m sh -ec 'mount -t sysfs none /sys; echo 1 > /sys/class/net/eth0/threaded'")
	ours := slices.DeleteFunc(threads(), func(id int) bool { return slices.Contains(others, id) })
	if len(ours) != 1 {
		r.t.Fatalf("the interface's threads are %v", ours)
	}
	pin(r.t, ours[0], cpu)
}

// forgeFrom sends from one CPU, and returns the packets a second. Like a wire, it does not wait for a full ring.
func (r *rig) forgeFrom(cpu int, length time.Duration) float64 {
	const batch = 64
	runtime.LockOSThread() // for good, since the thread is pinned
	pin(r.t, 0, cpu)
	link, err := r.client.Netlink.LinkByName(lab.Interface)
	testbed.Check(r.t, err)
	var fd int
	r.client.In(r.t, func() (err error) {
		fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		return err
	})
	defer unix.Close(fd)
	testbed.Check(r.t, unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: link.Attrs().Index}))
	packet := r.client.UDP(r.server.Host, port)
	packet.Payload = query
	var frames [batch][]byte
	var vectors [batch]unix.Iovec
	var messages [batch]struct {
		unix.Msghdr
		_ uint32
	}
	sent := 0
	for start := time.Now(); time.Since(start) < length; {
		for i := range batch {
			packet.Source = netip.AddrFrom4([4]byte{10, byte(rand.Uint32()), byte(rand.Uint32()), byte(rand.Uint32())})
			frames[i] = packet.Append(frames[i][:0])
			vectors[i].Base, messages[i].Iov, messages[i].Iovlen = &frames[i][0], &vectors[i], 1
			vectors[i].SetLen(len(frames[i]))
		}
		for at := 0; at < batch; {
			count, _, errno := unix.Syscall6(unix.SYS_SENDMMSG, uintptr(fd), uintptr(unsafe.Pointer(&messages[at])), uintptr(batch-at), 0, 0, 0)
			if errno == 0 {
				at += int(count)
			}
			at++ // the one that the ring had no room for
		}
		sent += batch
	}
	return float64(sent) / length.Seconds()
}

// askAsNewClients has clients come at a rate, and each try three times, a second apart. It returns the share that got an answer.
func (r *rig) askAsNewClients(rate int, length time.Duration) float64 {
	var clients sync.WaitGroup
	var answered atomic.Int64
	count := int(length.Seconds()) * rate
	for range count {
		from := &net.UDPAddr{IP: net.IP{100, 64 | byte(rand.N(64)), byte(rand.Uint32()), byte(rand.Uint32())}}
		var conn *net.UDPConn
		r.client.In(r.t, func() (err error) {
			conn, err = net.DialUDP("udp", from, net.UDPAddrFromAddrPort(netip.AddrPortFrom(r.server.IPv4, port)))
			return err
		})
		clients.Go(func() {
			defer conn.Close()
			for range 3 {
				_ = conn.SetDeadline(time.Now().Add(time.Second))
				_, _ = conn.Write(query) // it counts as unanswered
				if _, err := conn.Read(make([]byte, 512)); err == nil {
					answered.Add(1)
					return
				}
			}
		})
		time.Sleep(time.Second / time.Duration(rate))
	}
	clients.Wait()
	return float64(answered.Load()) / float64(count)
}
