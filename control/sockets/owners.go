package sockets

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

var errElsewhere = errors.New("it is on another machine, or in a container that the agent cannot find")

// Owners finds the namespace that has an address. The zero value is ready to use.
type Owners struct {
	byAddress map[netip.Addr]Namespace
	denied    error
	staleAt   time.Time
}

// Of returns the process's own namespace, or one that is linked to it.
func (o *Owners) Of(address netip.Addr) (Namespace, error) {
	if (Namespace{}).owns(address) {
		return Namespace{}, nil
	}
	if n, listed := o.byAddress[address]; listed && n.owns(address) {
		return n, nil
	}
	if time.Now().After(o.staleAt) {
		o.list()
		if n, listed := o.byAddress[address]; listed {
			return n, nil
		}
	}
	return Namespace{}, cmp.Or(o.denied, errElsewhere)
}

// list looks at every process, so it is done less often the longer it takes. A router would ask all the time.
func (o *Owners) list() {
	began := time.Now()
	o.byAddress, o.denied = map[netip.Addr]Namespace{}, nil
	for _, n := range Neighbours() {
		var addresses []netlink.Addr
		err := n.Do(func() (err error) { addresses, err = netlink.AddrList(nil, netlink.FAMILY_ALL); return err })
		if errors.Is(err, errNoEntry) { // or else it may have gone
			o.denied = err
		}
		for _, a := range addresses {
			address, _ := netip.AddrFromSlice(a.IP)
			o.byAddress[address.Unmap()] = n
		}
	}
	o.staleAt = began.Add(min(max(100*time.Since(began), time.Second), 10*time.Second))
}

// owns reports whether packets for an address end in the namespace.
func (n Namespace) owns(address netip.Addr) bool {
	var routes []netlink.Route
	// It fails if there is no route, or if the namespace has gone.
	_ = n.Do(func() (err error) { routes, err = netlink.RouteGet(address.AsSlice()); return err })
	return slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.Type == unix.RTN_LOCAL })
}
