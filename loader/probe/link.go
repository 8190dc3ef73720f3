package probe

import (
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
)

// Occupant names an XDP program that is in the way of attaching to any of these links: on
// the link itself, on a device above it such as its bond, or on a member if it is a bond.
func Occupant(wanted ...netlink.Link) error {
	links, err := Links()
	if err != nil {
		return err
	}
	for _, other := range links {
		xdp := other.Attrs().Xdp
		if xdp == nil || !xdp.Attached {
			continue
		}
		for _, link := range wanted {
			if place := placeInTheWay(link, other); place != "" {
				return &Fault{
					fmt.Sprintf("%s already has %s", place, describeProgram(xdp.ProgId)),
					"detach it with the tool that attached it; " + Run("bpftool net show dev %s",
						Word(other.Attrs().Name)) + " to see it",
				}
			}
		}
	}
	return nil
}

func placeInTheWay(link, other netlink.Link) string {
	name, otherName := link.Attrs().Name, other.Attrs().Name
	switch {
	case other.Attrs().Index == link.Attrs().Index:
		return name
	case feeds(link, other):
		return fmt.Sprintf("%s is under %s, which", name, otherName)
	case feeds(other, link) && link.Type() == "bond":
		return fmt.Sprintf("%s has the member %s, which", name, otherName)
	}
	return ""
}

// Overlap refuses a set of interfaces in which one receives through another,
// as a VLAN device does through its parent: its packets would be charged twice.
func Overlap(ifindexes []int) error {
	links, err := Links()
	if err != nil {
		return err
	}
	listed := func(link netlink.Link) bool { return slices.Contains(ifindexes, link.Attrs().Index) }
	for _, lower := range links {
		if !listed(lower) {
			continue
		}
		for _, upper := range Above(lower, links) {
			if listed(upper) {
				return &Fault{
					fmt.Sprintf("%s receives through %s, so its packets would be charged twice",
						upper.Attrs().Name, lower.Attrs().Name),
					"attach only one of them; " + lower.Attrs().Name + " covers both",
				}
			}
		}
	}
	return nil
}

// ReceivingThrough returns these interfaces and all that their packets can go on to.
func ReceivingThrough(ifindexes []int) ([]int, error) {
	links, err := Links()
	found := slices.Clone(ifindexes)
	for _, lower := range links {
		if slices.Contains(ifindexes, lower.Attrs().Index) {
			for _, upper := range Above(lower, links) {
				found = append(found, upper.Attrs().Index)
			}
		}
	}
	return found, err
}

// Above returns every device that link's packets can go on to. The kernel allows no cycle.
func Above(link netlink.Link, links []netlink.Link) []netlink.Link {
	var found []netlink.Link
	for _, upper := range links {
		if feeds(link, upper) {
			found = append(append(found, upper), Above(upper, links)...)
		}
	}
	return found
}

// bottom returns the devices at which link's packets enter the host, if those are others.
func bottom(link netlink.Link, links []netlink.Link) []netlink.Link {
	return slices.DeleteFunc(slices.Clone(links), func(lower netlink.Link) bool {
		return slices.ContainsFunc(links, func(other netlink.Link) bool { return feeds(other, lower) }) ||
			!slices.ContainsFunc(Above(lower, links), func(upper netlink.Link) bool { return upper.Attrs().Index == link.Attrs().Index })
	})
}

// feeds reports whether upper receives its frames directly from lower.
func feeds(lower, upper netlink.Link) bool {
	if lower.Attrs().MasterIndex == upper.Attrs().Index {
		return upper.Type() != "vrf" // a routing table, which XDP never sees packets enter
	}
	stacked := slices.Contains([]string{"vlan", "macvlan", "macvtap", "ipvlan"}, upper.Type())
	return stacked && upper.Attrs().NetNsID < 0 && upper.Attrs().ParentIndex == lower.Attrs().Index
}

// describeProgram adds the program's name where it may be read, which takes CAP_SYS_ADMIN.
func describeProgram(id uint32) string {
	if id == 0 {
		return "several XDP programs"
	}
	if program, err := ebpf.NewProgramFromID(ebpf.ProgramID(id)); err == nil {
		defer program.Close()
		if info, err := program.Info(); err == nil && info.Name != "" {
			return fmt.Sprintf("the XDP program %q (id %d)", info.Name, id)
		}
	}
	return fmt.Sprintf("an XDP program (id %d)", id)
}
