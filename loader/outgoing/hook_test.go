package outgoing

import (
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/loader/clsact"
	"github.com/xdplimit/xdplimit/maps"
)

const (
	probeSize = 777 // of the datagrams that a counter counts
	// takesAll ends classification for every packet.
	takesAll = "protocol all u32 match u32 0 0 flowid 1:1"
)

// counter is a program that counts the probes that it sees, and lets every packet go on.
type counter struct {
	*ebpf.Program
	count *ebpf.Map
}

func newCounter(t *testing.T) counter {
	count, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1})
	testbed.Check(t, err)
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.LoadMem(asm.R2, asm.R1, 0, asm.Word), // the length
		asm.JLT.Imm(asm.R2, probeSize, "out"),
		asm.LoadMapValue(asm.R1, count.FD(), 0),
		asm.Mov.Imm(asm.R2, 1),
		asm.StoreXAdd(asm.R1, asm.R2, asm.DWord),
		asm.Mov.Imm(asm.R0, -1).WithSymbol("out"),
		asm.Return(),
	}})
	testbed.Check(t, err)
	t.Cleanup(func() { program.Close(); count.Close() })
	return counter{program, count}
}

func (c counter) seen(t *testing.T) (n uint64) {
	testbed.Check(t, c.count.Lookup(uint32(0), &n))
	return n
}

// bed is a host on which one way of hooking is tried.
type bed struct {
	*testbed.Host
	t      *testing.T
	client *testbed.Host
	pins   maps.Pins
	set    setter
}

func newBed(t *testing.T, set setter) *bed {
	t.Parallel()
	host, client := testbed.Pair(t)
	// A probe that waits for ARP would be counted late.
	host.Exec(t, "ip neigh add 192.0.2.2 lladdr 02:00:00:00:00:02 dev eth0")
	return &bed{host, t, client, maps.Pins(host.BPFFS), set}
}

// eachWay runs a test with clsact, and with what this kernel prefers.
func eachWay(t *testing.T, test func(*testing.T, *bed)) {
	t.Run("clsact", func(t *testing.T) { test(t, newBed(t, setFilter)) })
	t.Run("preferred", func(t *testing.T) { test(t, newBed(t, nil)) })
}

func (b *bed) indexes(names ...string) (ifindexes []int) {
	for _, name := range names {
		device, err := b.Netlink.LinkByName(name)
		testbed.Check(b.t, err)
		ifindexes = append(ifindexes, device.Attrs().Index)
	}
	return ifindexes
}

func (b *bed) install(c counter, names ...string) error {
	return b.Do(func() error {
		if b.set == nil {
			return Install(b.pins, c.Program, b.indexes(names...))
		}
		return install(b.pins, c.Program, b.indexes(names...), b.set)
	})
}

func (b *bed) send(address string) error {
	return b.Do(func() error {
		conn, err := net.Dial("udp", address+":9")
		if err == nil {
			_, err = conn.Write(make([]byte, probeSize))
			conn.Close()
		}
		return err
	})
}

func (b *bed) wantSeen(c counter, address string, want uint64) {
	b.t.Helper()
	before := c.seen(b.t)
	testbed.Check(b.t, b.send(address))
	if got := c.seen(b.t) - before; got != want {
		b.t.Errorf("a packet to %s was seen %d times, want %d", address, got, want)
	}
}

func (b *bed) plumbing() string {
	return b.Exec(b.t, "tc qdisc show", "tc filter show dev eth0 ingress", "tc filter show dev eth0 egress")
}

func (b *bed) removeAndWant(plumbing string) {
	b.t.Helper()
	b.In(b.t, func() error { return Remove(b.pins) })
	if got := b.plumbing(); got != plumbing {
		b.t.Errorf("left\n%s\nwant\n%s", got, plumbing)
	}
	names, _ := b.pins.Names("")
	if left := slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, ".debug") }); len(left) > 0 {
		b.t.Errorf("left the pins %q", left)
	}
}

func TestProgramIsOnExactlyTheNamedInterfaces(t *testing.T) {
	eachWay(t, func(t *testing.T, b *bed) {
		tun := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: "tun0"}, Mode: netlink.TUNTAP_MODE_TUN, Queues: 1}
		b.In(t, func() error { return netlink.LinkAdd(tun) })
		defer func(files []*os.File) { files[0].Close() }(tun.Fds)
		b.Exec(t, "ip addr add 10.1.0.1/24 dev tun0", "ip link set tun0 up")
		before, c := b.plumbing(), newCounter(t)

		for range 2 {
			testbed.Check(t, b.install(c, "eth0", "tun0"))
			b.wantSeen(c, "192.0.2.2", 1)
			b.wantSeen(c, "10.1.0.2", 1)
		}
		testbed.Check(t, b.install(c, "tun0"))
		b.wantSeen(c, "192.0.2.2", 0)
		b.wantSeen(c, "10.1.0.2", 1)
		b.removeAndWant(before)
		b.wantSeen(c, "10.1.0.2", 0)
	})
}

func TestReplacingMissesNoPacket(t *testing.T) {
	eachWay(t, func(t *testing.T, b *bed) {
		counters := []counter{newCounter(t), newCounter(t)}
		testbed.Check(t, b.install(counters[0], "eth0"))
		const probes = 2000
		done := make(chan error, 1)
		go func() {
			var err error
			for i := 0; i < probes && err == nil; i++ {
				err = b.send("192.0.2.2")
			}
			done <- err
		}()
		for i := 1; len(done) == 0; i++ {
			testbed.Check(t, b.install(counters[i%2], "eth0"))
		}
		testbed.Check(t, <-done)
		if first, second := counters[0].seen(t), counters[1].seen(t); first+second != probes {
			t.Errorf("the programs saw %d and %d of %d packets", first, second, probes)
		}
	})
}

func TestOtherFiltersComeLaterAndStay(t *testing.T) {
	eachWay(t, func(t *testing.T, b *bed) {
		b.Exec(t, "tc qdisc add dev eth0 clsact", "tc filter add dev eth0 egress prio 2 "+takesAll)
		before, c := b.plumbing(), newCounter(t)
		testbed.Check(t, b.install(c, "eth0"))
		b.wantSeen(c, "192.0.2.2", 1)
		b.removeAndWant(before)
	})
}

func TestTakenPriorityIsSteppedOver(t *testing.T) {
	b, c := newBed(t, setFilter), newCounter(t)
	b.Exec(t, "tc qdisc add dev eth0 clsact", "tc filter add dev eth0 egress prio 1 protocol ip u32 match ip dport 7 0xffff flowid 1:1")
	testbed.Check(t, b.install(c, "eth0"))
	b.wantSeen(c, "192.0.2.2", 1)
	b.Exec(t, "tc filter del dev eth0 egress prio 1")
	testbed.Check(t, b.install(c, "eth0"))
	b.wantSeen(c, "192.0.2.2", 1)
}

func TestQdiscStaysForFiltersAddedLater(t *testing.T) {
	b := newBed(t, setFilter)
	testbed.Check(t, b.install(newCounter(t), "eth0"))
	b.Exec(t, "tc filter add dev eth0 ingress "+takesAll)
	b.In(t, func() error { return Remove(b.pins) })
	if got := b.plumbing(); !strings.Contains(got, "u32") || strings.Contains(got, "bpf") {
		t.Errorf("want the other filter alone:\n%s", got)
	}
}

func TestIngressQdiscIsPutBackOrLeftAlone(t *testing.T) {
	b, c := newBed(t, setFilter), newCounter(t)
	b.Exec(t, "tc qdisc add dev eth0 ingress")
	before := b.plumbing()
	testbed.Check(t, b.install(c, "eth0"))
	b.wantSeen(c, "192.0.2.2", 1)
	b.removeAndWant(before)

	b.Exec(t, "tc filter add dev eth0 parent ffff: "+takesAll)
	before = b.plumbing()
	if err := b.install(c, "eth0"); err == nil || !strings.Contains(err.Error(), "tc qdisc add dev eth0 clsact") {
		t.Errorf("got %v, want the remedy", err)
	}
	b.removeAndWant(before)
}

func TestRecreatedInterfaceIsHookedAgain(t *testing.T) {
	eachWay(t, func(t *testing.T, b *bed) {
		c := newCounter(t)
		add := []string{
			"ip link add v0 index 40 type veth peer name v1", "ip link set v1 up", "ip link set v0 up arp off",
			"ip addr add 10.2.0.1/24 dev v0",
		}
		before := b.plumbing()
		for range 2 {
			b.Exec(t, add...)
			testbed.Check(t, b.install(c, "v0"))
			b.wantSeen(c, "10.2.0.2", 1)
			b.Exec(t, "ip link del v0")
		}
		b.removeAndWant(before)
	})
}

func TestDefaultRoutesOfEveryTableCount(t *testing.T) {
	b := newBed(t, nil)
	for _, name := range []string{"table", "hop1", "hop2", "six", "subnet"} {
		testbed.Check(t, lab.Veth(b.Namespace, name, b.client.Namespace, name))
	}
	b.Exec(t, "ip route add default dev table table 7", "ip route add default nexthop dev hop1 nexthop dev hop2",
		"ip -6 route add default dev six", "ip route add 10.0.0.0/8 dev subnet",
		"ip route add local default dev lo table 8", "ip -6 route add unreachable default table 8")
	var got []int
	b.In(t, func() (err error) { got, err = Interfaces(b.indexes("eth0")); return err })
	if want := b.indexes("eth0", "table", "hop1", "hop2", "six"); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// overtake puts a program that ends the chain in front of all others, as this kernel or an old one does it.
func (b *bed) overtake() {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()}})
	testbed.Check(b.t, err)
	defer program.Close()
	b.In(b.t, func() error {
		ifindex := b.indexes("eth0")[0]
		if b.set != nil || !hasTCX() {
			return netlink.FilterAdd(&netlink.BpfFilter{Fd: program.FD(), DirectAction: true, FilterAttrs: netlink.FilterAttrs{
				LinkIndex: ifindex, Parent: netlink.HANDLE_MIN_EGRESS, Priority: 1, Handle: 1, Protocol: unix.ETH_P_ALL,
			}})
		}
		l, err := link.AttachTCX(link.TCXOptions{Interface: ifindex, Program: program, Attach: ebpf.AttachTCXEgress, Anchor: link.Head()})
		if err == nil {
			b.t.Cleanup(func() { l.Close() })
		}
		return err
	})
}

func TestOvertakenProgramGetsAheadAgain(t *testing.T) {
	eachWay(t, func(t *testing.T, b *bed) {
		c := newCounter(t)
		testbed.Check(t, b.install(c, "eth0"))
		b.overtake()
		b.wantSeen(c, "192.0.2.2", 0)
		testbed.Check(t, b.install(c, "eth0"))
		b.wantSeen(c, "192.0.2.2", 1)
	})
}

func TestOnlyAnotherKindAtTheFirstPriorityBarsTheFront(t *testing.T) {
	b, c := newBed(t, setFilter), newCounter(t)
	b.Exec(t, "tc qdisc add dev eth0 clsact", "tc filter add dev eth0 egress prio 1 "+takesAll)
	wantPlace := func(first, barred bool) {
		t.Helper()
		testbed.Check(t, b.install(c, "eth0"))
		b.In(t, func() error {
			places, err := clsact.Places(clsact.Egress)
			if got := places[b.indexes("eth0")[0]]; got.First != first || got.Barred != barred {
				t.Errorf("its place is %+v", got)
			}
			return err
		})
	}
	wantPlace(false, true)
	b.Exec(t, "tc filter del dev eth0 egress prio 1", "tc filter add dev eth0 egress prio 9 "+takesAll)
	wantPlace(true, false)
	b.wantSeen(c, "192.0.2.2", 1)
}
