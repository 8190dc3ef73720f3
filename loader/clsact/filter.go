package clsact

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/maps"
)

// The parts of the kernel that a filter takes.
var (
	ModuleQdisc  = probe.Module{Name: "sch_ingress", Option: "CONFIG_NET_SCH_INGRESS"}
	ModuleFilter = probe.Module{Name: "cls_bpf", Option: "CONFIG_NET_CLS_BPF"}
)

const (
	filterName   = "xdplimit"
	filterHandle = 0x78646c
	lastPriority = 64 // to try, when others have taken those before it
)

// Direction is a side of a clsact qdisc.
type Direction uint32

// The directions.
const (
	Ingress Direction = netlink.HANDLE_MIN_INGRESS
	Egress  Direction = netlink.HANDLE_MIN_EGRESS
)

// Filter is a program on one side of an interface.
type Filter struct {
	Direction Direction
	Program   *ebpf.Program
	// Action runs when the program matches. Without one, the program returns a tc verdict itself.
	Action netlink.Action
	// Leads puts it back in front of filters that have got ahead of it, at the cost of a moment's gap.
	Leads bool
}

// Set puts the filter on a device, as early as others leave room for, and in
// place of the limiter's last one without a gap. The error is unix.ENOENT if
// the kernel lacks a module.
func Set(pins maps.Pins, device netlink.Link, f Filter) error {
	if err := set(pins, device, f); err != nil {
		return fmt.Errorf("%s: %w", device.Attrs().Name, err)
	}
	return nil
}

func set(pins maps.Pins, device netlink.Link, f Filter) error {
	if err := ensureQdisc(pins, device, f.Direction); err != nil {
		return err
	}
	ifindex, priority := device.Attrs().Index, uint16(1)
	if f.Leads {
		if err := removeIfOvertaken(ifindex, f.Direction); err != nil {
			return err
		}
	}
	// A priority holds filters of one kind and protocol, and refuses others with EINVAL.
	err := f.replace(ifindex, priority)
	for errors.Is(err, unix.EINVAL) && priority < lastPriority {
		priority++
		err = f.replace(ifindex, priority)
	}
	if errors.Is(err, unix.EOPNOTSUPP) {
		return &probe.Fault{Problem: "its tc filters are in a block that other devices share", Remedy: "give it a clsact qdisc of its own"}
	} else if err != nil {
		return fmt.Errorf("add a tc filter: %w", err)
	}
	return removeExcept(ifindex, f.Direction, priority)
}

// removeIfOvertaken makes way for a new filter, since within a priority the newest runs first.
func removeIfOvertaken(ifindex int, direction Direction) error {
	listed, err := list(ifindex, direction)
	if i := slices.IndexFunc(listed, isOurs); i > 0 && listed[i-1].Attrs().Priority == listed[i].Attrs().Priority && !barsTheFront(listed[0]) {
		return removeExcept(ifindex, direction, 0)
	}
	return err
}

// barsTheFront reports whether a filter holds the first priority, and is of a kind that cannot share it with ours.
func barsTheFront(filter netlink.Filter) bool {
	return filter.Attrs().Priority == 1 && (filter.Type() != "bpf" || filter.Attrs().Protocol != unix.ETH_P_ALL)
}

// replace builds its request by hand, since the netlink package cannot give a BPF filter an action.
func (f Filter) replace(ifindex int, priority uint16) error {
	options := nl.NewRtAttr(nl.TCA_OPTIONS, nil)
	options.AddRtAttr(nl.TCA_BPF_FD, nl.Uint32Attr(uint32(f.Program.FD())))
	options.AddRtAttr(nl.TCA_BPF_NAME, nl.ZeroTerminated(filterName))
	if f.Action == nil {
		options.AddRtAttr(nl.TCA_BPF_FLAGS, nl.Uint32Attr(nl.TCA_BPF_FLAG_ACT_DIRECT))
	} else if err := netlink.EncodeActions(options.AddRtAttr(nl.TCA_BPF_ACT, nil), []netlink.Action{f.Action}); err != nil {
		return err
	}
	request := nl.NewNetlinkRequest(unix.RTM_NEWTFILTER, unix.NLM_F_CREATE|unix.NLM_F_REPLACE|unix.NLM_F_ACK)
	request.AddData(&nl.TcMsg{
		Ifindex: int32(ifindex),
		Handle:  filterHandle,
		Parent:  uint32(f.Direction),
		Info:    netlink.MakeHandle(priority, nl.Swap16(unix.ETH_P_ALL)),
	})
	request.AddData(nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("bpf")))
	request.AddData(options)
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// KeepOnly removes the limiter's filters of one direction from all other
// interfaces, and then the qdiscs that were made for them.
func KeepOnly(pins maps.Pins, direction Direction, ifindexes []int) error {
	all, err := kinds()
	if err != nil {
		return err
	}
	for ifindex, kind := range all {
		if hasSide(kind, direction) && !slices.Contains(ifindexes, ifindex) {
			err = errors.Join(err, removeExcept(ifindex, direction, 0))
		}
	}
	return errors.Join(err, settleClaims(pins, all))
}

// hasSide matters because an ingress qdisc answers for its one side, whichever is asked for.
func hasSide(kind string, direction Direction) bool {
	return kind == kindClsact || kind == kindIngress && direction == Ingress
}

func removeExcept(ifindex int, direction Direction, priority uint16) error {
	ours, _, err := filters(ifindex, direction)
	for _, filter := range ours {
		if filter.Priority == priority {
			continue
		}
		filter.Fd = -1
		if err := netlink.FilterDel(filter); !isGone(err) {
			return fmt.Errorf("remove the tc filter of interface %d: %w", ifindex, err)
		}
	}
	return err
}

// Place says how one of the limiter's filters stands on its interface.
type Place struct {
	Program ebpf.ProgramID
	First   bool // no other filter runs before it
	Barred  bool // one does that it cannot get ahead of
}

// Places finds the limiter's filters of one direction, by interface index.
func Places(direction Direction) (map[int]Place, error) {
	all, err := kinds()
	if err != nil {
		return nil, err
	}
	places := map[int]Place{}
	for ifindex, kind := range all {
		if !hasSide(kind, direction) {
			continue
		}
		listed, err := list(ifindex, direction)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(listed, isOurs); i >= 0 {
			places[ifindex] = Place{Program: ebpf.ProgramID(listed[i].(*netlink.BpfFilter).Id), First: i == 0, Barred: barsTheFront(listed[0])}
		}
	}
	return places, nil
}

// list returns the filters in the order in which they run.
func list(ifindex int, direction Direction) ([]netlink.Filter, error) {
	all, err := netlink.FilterList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: ifindex}}, uint32(direction))
	if err != nil {
		return nil, fmt.Errorf("list the tc filters of interface %d: %w", ifindex, err)
	}
	return all, nil
}

func isOurs(filter netlink.Filter) bool {
	program, ok := filter.(*netlink.BpfFilter)
	return ok && program.Name == filterName && program.Handle == filterHandle
}

func filters(ifindex int, direction Direction) (ours []*netlink.BpfFilter, others []netlink.Filter, err error) {
	all, err := list(ifindex, direction)
	for _, filter := range all {
		if isOurs(filter) {
			ours = append(ours, filter.(*netlink.BpfFilter))
		} else {
			others = append(others, filter)
		}
	}
	return ours, others, err
}
