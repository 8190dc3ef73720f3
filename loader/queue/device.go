package queue

import (
	"errors"
	"fmt"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/loader/clsact"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/maps"
)

// The ends of the veth pair. Packets wait in the qdisc of DeviceName.
const (
	DeviceName = "xdplimit-wait"
	exitName   = "xdplimit-back"
)

const (
	// capacity is never reached, in all or by one flow: XDP runs out of tickets first.
	capacity = 2 << bpf.TicketIndexBits
	// horizon is well past the ten seconds that a policy may ask for.
	horizon = time.Minute
	// flowMask keeps flows apart. Two that share a slot wait for each other's
	// next departure, and fq's default has only 1024 slots.
	flowMask = 1<<20 - 1
	// drainTime covers a queue of the default length, which is a second's worth.
	drainTime  = 1200 * time.Millisecond
	largestMTU = 65535
)

// find returns nil unless there is a device of this name and kind.
func find(name, kind string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if _, absent := errors.AsType[netlink.LinkNotFoundError](err); absent {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("find %s: %w", name, err)
	}
	if link.Type() != kind {
		return nil, nil
	}
	return link, nil
}

func ensurePair(pins maps.Pins) (entrance, exit netlink.Link, err error) {
	if entrance, exit, err = addPair(); err != nil {
		return nil, nil, err
	}
	if err := setFQ(entrance); errors.Is(err, unix.ENOENT) {
		return nil, nil, lacking(moduleFQ)
	} else if err != nil {
		return nil, nil, fmt.Errorf("put fq on %s: %w", DeviceName, err)
	}
	program, err := loadReturn()
	if err != nil {
		return nil, nil, fmt.Errorf("load the program of %s: %w", exitName, err)
	}
	defer program.Close()
	if err := setFilter(pins, exit, clsact.Filter{Direction: clsact.Ingress, Program: program}); err != nil {
		return nil, nil, err
	}
	// An end that comes up second has its carrier at once, and so its qdisc too.
	for _, end := range []netlink.Link{exit, entrance} {
		// It needs no link-local address. Without IPv6 this fails, to the same effect.
		const noAddress = 1 // IN6_ADDR_GEN_MODE_NONE
		_ = netlink.LinkSetIP6AddrGenMode(end, noAddress)
		if err := netlink.LinkSetUp(end); err != nil {
			return nil, nil, fmt.Errorf("bring %s up: %w", end.Attrs().Name, err)
		}
	}
	return entrance, exit, nil
}

// addPair returns the pair that is there, if there is one.
func addPair() (entrance, exit netlink.Link, err error) {
	pair := netlink.NewVeth(netlink.NewLinkAttrs())
	pair.Name, pair.PeerName, pair.MTU, pair.PeerMTU = DeviceName, exitName, largestMTU, largestMTU
	if err := netlink.LinkAdd(pair); errors.Is(err, unix.EOPNOTSUPP) {
		return nil, nil, lacking(moduleVeth)
	} else if err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, nil, fmt.Errorf("add %s: %w", DeviceName, err)
	}
	entrance, errEntrance := find(DeviceName, "veth")
	exit, errExit := find(exitName, "veth")
	if err = errors.Join(errEntrance, errExit); err == nil && (entrance == nil || exit == nil) {
		err = &probe.Fault{
			Problem: "leaky-bucket needs the device names " + DeviceName + " and " + exitName + ", and one is taken",
			Remedy:  "rename that device",
		}
	}
	return entrance, exit, err
}

// loadReturn loads the program that hands a packet back to its interface,
// whose index stamp_departure left in the packet's mark.
func loadReturn() (*ebpf.Program, error) {
	const mark = 8 // its offset in struct __sk_buff
	return ebpf.NewProgram(&ebpf.ProgramSpec{Name: "xdplimit_back", Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.LoadMem(asm.R3, asm.R1, mark, asm.Word),
		asm.Mov.Imm(asm.R2, 0),
		asm.StoreMem(asm.R1, mark, asm.R2, asm.Word),
		asm.Mov.Reg(asm.R1, asm.R3),
		asm.Mov.Imm(asm.R2, unix.BPF_F_INGRESS),
		asm.FnRedirect.Call(),
		asm.Return(),
	}})
}

// setFQ adds the qdisc or retunes it in place, keeping its packets. The
// netlink package cannot set the flow mask, hence the request by hand.
func setFQ(d netlink.Link) error {
	options := nl.NewRtAttr(nl.TCA_OPTIONS, nil)
	options.AddRtAttr(nl.TCA_FQ_PLIMIT, nl.Uint32Attr(capacity))
	options.AddRtAttr(nl.TCA_FQ_FLOW_PLIMIT, nl.Uint32Attr(capacity))
	options.AddRtAttr(nl.TCA_FQ_HORIZON, nl.Uint32Attr(uint32(horizon.Microseconds())))
	options.AddRtAttr(nl.TCA_FQ_ORPHAN_MASK, nl.Uint32Attr(flowMask))
	// Only the departure time may delay a packet. One that came over a veth still has
	// its sender's socket, whose pacing rate fq would apply too.
	options.AddRtAttr(nl.TCA_FQ_RATE_ENABLE, nl.Uint32Attr(0))

	request := nl.NewNetlinkRequest(unix.RTM_NEWQDISC, unix.NLM_F_CREATE|unix.NLM_F_REPLACE|unix.NLM_F_ACK)
	request.AddData(&nl.TcMsg{Ifindex: int32(d.Attrs().Index), Handle: netlink.MakeHandle(1, 0), Parent: netlink.HANDLE_ROOT})
	request.AddData(nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("fq")))
	request.AddData(options)
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// drainAndRemove does nothing for a nil device.
func drainAndRemove(device netlink.Link) error {
	if device == nil {
		return nil
	}
	for deadline := time.Now().Add(drainTime); waiting(device) > 0 && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	if err := netlink.LinkDel(device); err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("remove %s: %w", device.Attrs().Name, err)
	}
	return nil
}

func waiting(device netlink.Link) uint32 {
	qdiscs, _ := netlink.QdiscList(device)
	for _, qdisc := range qdiscs {
		if stats := qdisc.Attrs().Statistics; stats != nil && stats.Queue != nil {
			return stats.Queue.Qlen
		}
	}
	return 0
}
