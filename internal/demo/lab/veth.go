package lab

import (
	"errors"
	"fmt"
	"time"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
)

// Veth joins two namespaces, or one to itself, with a veth pair. Both ends are up and have no
// addresses.
func Veth(a *Namespace, aName string, b *Namespace, bName string) error {
	pair := netlink.NewVeth(netlink.NewLinkAttrs())
	pair.Name, pair.PeerName, pair.PeerNamespace = aName, bName, netlink.NsFd(b.FD())
	if err := a.Netlink.LinkAdd(pair); err != nil {
		return fmt.Errorf("add the veth pair %s and %s: %w", aName, bName, err)
	}
	if err := errors.Join(a.raise(aName), b.raise(bName)); err != nil {
		return fmt.Errorf("bring up %s and %s: %w", aName, bName, err)
	}
	return errors.Join(a.awaitCarrier(aName), b.awaitCarrier(bName))
}

func (n *Namespace) raise(link string) error {
	if err := n.Do(func() error { return disableChecksumOffload(link) }); err != nil {
		return err
	}
	return n.Netlink.LinkSetUp(named(link))
}

// awaitCarrier waits for the kernel to notice the carrier, which it does in the background. Until
// then the link discards what is sent.
func (n *Namespace) awaitCarrier(name string) error {
	return await("the carrier of "+name, func() (bool, error) {
		link, err := n.Netlink.LinkByName(name)
		return err == nil && link.Attrs().OperState == netlink.OperUp, err
	})
}

func await(what string, ready func() (bool, error)) error {
	const patience = 30 * time.Second
	for start := time.Now(); time.Since(start) < patience; time.Sleep(time.Millisecond) {
		if done, err := ready(); done || err != nil {
			return err
		}
	}
	return fmt.Errorf("waited %s for %s", patience, what)
}

// disableChecksumOffload makes a veth carry what a wire would. With the offload it hands its peer
// unfinished checksums and TCP segments of up to 64 KiB.
func disableChecksumOffload(link string) error {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return err
	}
	defer tool.Close()
	return tool.Change(link, map[string]bool{"tx-checksum-ip-generic": false, "tx-checksum-sctp": false})
}

// LetXDPSend switches on GRO at the far end of the host's Interface. Without it, veth loses what an
// XDP program sends back.
func (h *Host) LetXDPSend() error {
	return h.farEnd.Do(func() error {
		tool, err := ethtool.NewEthtool()
		if err != nil {
			return err
		}
		defer tool.Close()
		return tool.Change(h.farName, map[string]bool{"rx-gro": true})
	})
}
