package floods

import (
	"math/rand/v2"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const serverCPU, clientCPU = 0, 1

// newOneCoreRig gives the server, the agent and the server's interface one core to share. This
// process and the clients' interface get another.
//
// Clients, bots and forgeries take their addresses from one wide network, so that no prefix gives
// a flood away. Only the odd addresses exist, and what is sent to the others is lost.
func newOneCoreRig(t testing.TB) *rig {
	r := newRig(t)
	r.launcher = []string{"taskset", "-c", strconv.Itoa(serverCPU)}
	r.shell(r.client, `ip route add local 32.0.0.0/3 dev lo
		nft 'table netdev internet { chain in { type filter hook ingress device eth0 priority 0; ip daddr & 224.0.0.1 == 32.0.0.0 drop; }; }'`)
	var before unix.CPUSet
	testbed.Check(t, unix.SchedGetaffinity(0, &before))
	for _, host := range []*testbed.Host{r.server, r.client} { // which would send a first frame of its own
		testbed.Check(t, host.Set("ipv6/conf/eth0/disable_ipv6", "1"))
	}
	r.receiveOn(serverCPU, r.server, r.client)
	r.receiveOn(clientCPU, r.client, r.server)
	runtime.GOMAXPROCS(4) // or a flood's sender would keep the clients waiting
	t.Cleanup(func() { pinProcess(t, &before); runtime.SetDefaultGOMAXPROCS() })
	return r
}

func realAddress() netip.Addr   { return addressOf(rand.Uint32() | 1) }
func forgedAddress() netip.Addr { return addressOf(rand.Uint32() &^ 1) }

func addressOf(n uint32) netip.Addr {
	return netip.AddrFrom4([4]byte{32 | byte(n>>24)&31, byte(n >> 16), byte(n >> 8), byte(n)})
}

func only(cpu int) *unix.CPUSet {
	var set unix.CPUSet
	set.Set(cpu)
	return &set
}

func pinProcess(t testing.TB, cpus *unix.CPUSet) {
	threads, err := procfs.AllThreads(os.Getpid())
	testbed.Check(t, err)
	for _, thread := range threads {
		_ = unix.SchedSetaffinity(thread.PID, cpus) // it may have ended
	}
}

// receiveOn has a host receive as it would from a card that interrupts one CPU every 50 µs. Left
// alone, veth does the receiver's work on the sender's CPU. Here a timer polls the ring for good,
// on the CPU that sent the first frame, so the kernel's usual softirqs do the work.
func (r *rig) receiveOn(cpu int, host, peer *testbed.Host) {
	pinProcess(r.t, only(cpu))
	r.shell(host, `ethtool -K eth0 gro on
		unshare -m sh -ec 'mount -t sysfs none /sys; cd /sys/class/net/eth0
			echo 50000 > gro_flush_timeout; echo 1000000000 > napi_defer_hard_irqs'`)
	testbed.Check(r.t, peer.Send(peer.UDP(host.Host, 9).Bytes()))
}

// giveWay lets everything else on its CPU go ahead of the calling goroutine. Its thread ends with it.
func giveWay(t testing.TB) {
	runtime.LockOSThread()
	if err := unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_IDLE}, 0); err != nil {
		t.Error(err)
	}
}

// serverLoad returns a function that gives the share of the server's CPU that has been in use since now.
func (r *rig) serverLoad() func() float64 {
	const perSecond = 1000
	idle := rateOf(func() int64 {
		proc, err := procfs.NewDefaultFS()
		testbed.Check(r.t, err)
		stat, err := proc.Stat()
		testbed.Check(r.t, err)
		return int64((stat.CPU[serverCPU].Idle + stat.CPU[serverCPU].Iowait) * perSecond)
	})
	return func() float64 { return 1 - idle()/perSecond }
}
