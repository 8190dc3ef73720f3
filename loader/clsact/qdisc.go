// Package clsact keeps the limiter's tc filters, and the clsact qdiscs that it
// had to make for them.
//
// Filters are found by name. A qdisc has no name, so a pin claims it before it
// is made. A process that is killed at any step leaves what the next one can
// finish or remove. Callers hold the limiter's lock.
package clsact

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/maps"
)

const claimPrefix = "clsact_"

// The kinds of qdisc that can hold ingress filters. An interface has at most one.
const (
	kindClsact  = "clsact"
	kindIngress = "ingress" // has no egress side
)

// claim records that an interface's clsact qdisc is the limiter's.
type claim struct {
	ReplacedIngress bool `json:"replaced_ingress,omitempty"`
}

func claimName(ifindex int) string { return fmt.Sprint(claimPrefix, ifindex) }

// Claim makes an interface's clsact qdisc go with the limiter's last filter.
func Claim(pins maps.Pins, ifindex int) error {
	return maps.PutJSON(pins, claimName(ifindex), claim{})
}

// kinds returns the kind of each interface's clsact or ingress qdisc.
func kinds() (map[int]string, error) {
	qdiscs, err := probe.Dump(func() ([]netlink.Qdisc, error) { return netlink.QdiscList(nil) })
	if err != nil {
		return nil, fmt.Errorf("list qdiscs: %w", err)
	}
	found := map[int]string{}
	for _, qdisc := range qdiscs {
		if kind := qdisc.Type(); kind == kindClsact || kind == kindIngress {
			found[qdisc.Attrs().LinkIndex] = kind
		}
	}
	return found, nil
}

func qdisc(kind string, ifindex int) netlink.Qdisc {
	return &netlink.GenericQdisc{QdiscType: kind, QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: ifindex, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
	}}
}

// ensureQdisc gives a device a qdisc that takes filters in one direction.
func ensureQdisc(pins maps.Pins, device netlink.Link, direction Direction) error {
	ifindex := device.Attrs().Index
	all, err := kinds()
	switch kind := all[ifindex]; {
	case err != nil, kind == kindClsact, kind == kindIngress && direction == Ingress:
		return err
	case kind == kindIngress:
		err = removeIdleIngress(pins, device)
	case !claimed(pins, ifindex):
		err = Claim(pins, ifindex)
	}
	if err != nil {
		return err
	}
	return netlink.QdiscAdd(qdisc(kindClsact, ifindex))
}

func claimed(pins maps.Pins, ifindex int) bool {
	return maps.GetJSON(pins, claimName(ifindex), new(claim)) == nil
}

// removeIdleIngress makes room for clsact. Filters cannot move between qdiscs,
// so one that holds somebody else's has to stay.
func removeIdleIngress(pins maps.Pins, device netlink.Link) error {
	ifindex, name := device.Attrs().Index, device.Attrs().Name
	_, others, err := filters(ifindex, Ingress)
	if err != nil {
		return err
	}
	if len(others) > 0 {
		return &probe.Fault{
			Problem: "its ingress qdisc leaves no place for the tc filter that recognises replies",
			Remedy:  fmt.Sprintf(`make it with "tc qdisc add dev %s clsact", and add its filters with "ingress" in place of "parent ffff:"`, probe.Word(name)),
		}
	}
	if err := maps.PutJSON(pins, claimName(ifindex), claim{ReplacedIngress: true}); err != nil {
		return err
	}
	return netlink.QdiscDel(qdisc(kindIngress, ifindex))
}

// settleClaims removes the claimed qdiscs that the limiter no longer uses.
func settleClaims(pins maps.Pins, kinds map[int]string) error {
	ifindexes, err := Numbered(pins, claimPrefix)
	for _, ifindex := range ifindexes {
		err = errors.Join(err, settle(pins, ifindex, kinds[ifindex]))
	}
	return err
}

// settle leaves the qdisc to whoever has put filters on it since.
func settle(pins maps.Pins, ifindex int, kind string) error {
	if kind == kindClsact {
		oursIn, othersIn, errIn := filters(ifindex, Ingress)
		oursOut, othersOut, errOut := filters(ifindex, Egress)
		if err := errors.Join(errIn, errOut); err != nil || len(oursIn)+len(oursOut) > 0 {
			return err
		}
		if len(othersIn)+len(othersOut) > 0 {
			return pins.Remove(claimName(ifindex))
		}
		if err := netlink.QdiscDel(qdisc(kindClsact, ifindex)); !isGone(err) {
			return fmt.Errorf("remove the clsact qdisc of interface %d: %w", ifindex, err)
		}
	}
	var c claim
	if maps.GetJSON(pins, claimName(ifindex), &c) == nil && c.ReplacedIngress && kind != kindIngress {
		if err := netlink.QdiscAdd(qdisc(kindIngress, ifindex)); !isGone(err) {
			return fmt.Errorf("restore the ingress qdisc of interface %d: %w", ifindex, err)
		}
	}
	return pins.Remove(claimName(ifindex))
}

func isGone(err error) bool {
	return err == nil || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV)
}

// Numbered returns the interface indexes in the names of the pins that have a prefix.
func Numbered(pins maps.Pins, prefix string) (ifindexes []int, err error) {
	names, err := pins.Names(prefix)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, name := range names {
		var ifindex int
		if _, err := fmt.Sscanf(name, prefix+"%d", &ifindex); err == nil {
			ifindexes = append(ifindexes, ifindex)
		}
	}
	return ifindexes, err
}
