package queue

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/loader/probe"
)

// DeviceName is the name of the ifb device in which packets wait.
const DeviceName = "xdplimit-queue"

const (
	// capacity is never reached, in all or by one flow: XDP runs out of tickets first.
	capacity = 2 << bpf.TicketIndexBits
	// horizon is well past the ten seconds that a policy may ask for.
	horizon = time.Minute
	// flowMask keeps flows apart. Two that share a slot wait for each other's
	// next departure, and fq's default has only 1024 slots.
	flowMask = 1<<20 - 1
	// drainTime covers a queue of the default length, which is a second's worth.
	drainTime = 1200 * time.Millisecond
	// claimPrefix starts an alternative name of the device, which records that
	// the clsact qdisc on the interface with that index is the limiter's.
	claimPrefix = "xdplimit-made-clsact-"
)

// device is the ifb device. A nil one is absent, and has no claims.
type device struct{ netlink.Link }

func findDevice() (*device, error) {
	link, err := netlink.LinkByName(DeviceName)
	if _, absent := errors.AsType[netlink.LinkNotFoundError](err); absent {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("find %s: %w", DeviceName, err)
	}
	if link.Type() != "ifb" {
		return nil, nil
	}
	return &device{link}, nil
}

func ensureDevice() (*device, error) {
	d, err := findDevice()
	if err == nil && d == nil {
		d, err = addDevice()
	}
	if err != nil {
		return nil, err
	}
	if err := d.setFQ(); errors.Is(err, unix.ENOENT) {
		return nil, lacking(moduleFQ)
	} else if err != nil {
		return nil, fmt.Errorf("put fq on %s: %w", DeviceName, err)
	}
	// The device needs no link-local address. Without IPv6 this fails, to the same effect.
	const noAddress = 1 // IN6_ADDR_GEN_MODE_NONE
	_ = netlink.LinkSetIP6AddrGenMode(d, noAddress)
	if err := netlink.LinkSetUp(d); err != nil {
		return nil, fmt.Errorf("bring %s up: %w", DeviceName, err)
	}
	return d, nil
}

func addDevice() (*device, error) {
	if _, err := os.Stat("/sys/module/ifb"); err != nil {
		defer removeOnceMade("ifb0")()
		defer removeOnceMade("ifb1")()
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.TxQLen = DeviceName, 1000
	link := &netlink.Ifb{LinkAttrs: attrs}
	switch err := netlink.LinkAdd(link); {
	case errors.Is(err, unix.EOPNOTSUPP):
		return nil, lacking(moduleIFB)
	case errors.Is(err, unix.EEXIST):
		return nil, &probe.Fault{Problem: "leaky-bucket needs the device name " + DeviceName + ", which is taken", Remedy: "rename that device"}
	case err != nil:
		return nil, fmt.Errorf("add %s: %w", DeviceName, err)
	}
	return &device{link}, nil
}

// removeOnceMade returns a function that removes a device which does not exist
// yet. The ifb module makes two that nobody asked for when it is loaded.
func removeOnceMade(name string) func() {
	_, absent := netlink.LinkByName(name)
	return func() {
		if link, err := netlink.LinkByName(name); absent != nil && err == nil && link.Type() == "ifb" {
			_ = netlink.LinkDel(link) // one that stays is down, and harmless
		}
	}
}

// setFQ adds the qdisc or retunes it in place, keeping its packets. The
// netlink package cannot set the flow mask, hence the request by hand.
func (d *device) setFQ() error {
	options := nl.NewRtAttr(nl.TCA_OPTIONS, nil)
	options.AddRtAttr(nl.TCA_FQ_PLIMIT, nl.Uint32Attr(capacity))
	options.AddRtAttr(nl.TCA_FQ_FLOW_PLIMIT, nl.Uint32Attr(capacity))
	options.AddRtAttr(nl.TCA_FQ_HORIZON, nl.Uint32Attr(uint32(horizon.Microseconds())))
	options.AddRtAttr(nl.TCA_FQ_ORPHAN_MASK, nl.Uint32Attr(flowMask))
	// Only the stamp counts. A packet from a veth still has its sender's socket, and that its own pace.
	options.AddRtAttr(nl.TCA_FQ_RATE_ENABLE, nl.Uint32Attr(0))

	request := nl.NewNetlinkRequest(unix.RTM_NEWQDISC, unix.NLM_F_CREATE|unix.NLM_F_REPLACE|unix.NLM_F_ACK)
	request.AddData(&nl.TcMsg{Ifindex: int32(d.Attrs().Index), Handle: netlink.MakeHandle(1, 0), Parent: netlink.HANDLE_ROOT})
	request.AddData(nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("fq")))
	request.AddData(options)
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

func (d *device) remove() error {
	for deadline := time.Now().Add(drainTime); d.waiting() > 0 && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	if err := netlink.LinkDel(d); err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("remove %s: %w", DeviceName, err)
	}
	return nil
}

func (d *device) waiting() uint32 {
	qdiscs, _ := netlink.QdiscList(d)
	for _, qdisc := range qdiscs {
		if stats := qdisc.Attrs().Statistics; stats != nil && stats.Queue != nil {
			return stats.Queue.Qlen
		}
	}
	return 0
}

// claims returns the interfaces whose clsact qdisc the limiter made.
func (d *device) claims() []int {
	if d == nil {
		return nil
	}
	var ifindexes []int
	for _, name := range d.Attrs().AltNames {
		number, ours := strings.CutPrefix(name, claimPrefix)
		if ifindex, err := strconv.Atoi(number); ours && err == nil {
			ifindexes = append(ifindexes, ifindex)
		}
	}
	return ifindexes
}

func (d *device) claimed(ifindex int) bool { return slices.Contains(d.claims(), ifindex) }

func (d *device) claim(ifindex int) error {
	if err := netlink.LinkAddAltName(d, claimPrefix+strconv.Itoa(ifindex)); !errors.Is(err, unix.EEXIST) {
		return err
	}
	return nil
}

func (d *device) release(ifindex int) error {
	if err := netlink.LinkDelAltName(d, claimPrefix+strconv.Itoa(ifindex)); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}
