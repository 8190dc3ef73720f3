package maps

import (
	"cmp"
	"math/bits"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// Connection is one that is open, as it looks on the wire.
type Connection struct {
	Protocol    int
	Local, Peer netip.AddrPort
	OpenedHere  bool
}

// connectionBytes gives the table of connections at most 1/512 of the host's memory, but 4 MiB at least.
// Each MiB has 57k places. They come in sets of seven, so the first sets are full when a sixth of all are taken.
func connectionBytes(clock Clock) uint32 {
	const least, most = 4 * mebibyte, 64 * mebibyte
	if clock.Simulated() {
		return least
	}
	return 1 << (bits.Len64(min(max(totalMemory()/512, least), most)) - 1)
}

// ConnectionBlocks returns the size of the table of connections, which the programs are loaded for.
func (m *Maps) ConnectionBlocks() uint32 {
	return m.DirectConnections.ValueSize() / (bpf.BlockLines * lineBytes)
}

// Adopt notes connections that were opened before the limiter saw the host's
// packets. It leaves alone those that the program knows of, and needs no lock.
func (m *Maps) Adopt(connections []Connection) error {
	root, err := m.readRoot()
	if err != nil {
		return err
	}
	now := uint32(m.clock.Now() / uint64(time.Second))
	return withValue(m.DirectDatagrams, func(datagrams *bpf.Datagrams) error {
		return WithBytes(m.DirectConnections, func(value []byte) error {
			blocks := bpf.View[bpf.ConnectionBlock](value)
			for _, c := range connections {
				if c.Protocol == policy.UDP && !c.OpenedHere {
					continue
				}
				if c.Protocol == policy.UDP {
					datagrams.SpokenFrom[c.Local.Port()] |= bpf.SpokenFrom
				}
				hash := c.hash(root.Secret)
				putConnection(&blocks[hash>>52&uint64(len(blocks)-1)], hash, c.entry(now), now)
			}
			return nil
		})
	})
}

func (c Connection) entry(now uint32) bpf.Connection {
	entry := bpf.Connection{State: bpf.Open, Credit: bpf.FullCredit, Expiry: now + bpf.OpenSeconds}
	if c.Protocol == policy.UDP {
		entry = bpf.Connection{State: bpf.Asking, Expiry: now + bpf.AskingSeconds}
	}
	entry.Flags = bpf.Flag[uint8](bpf.OpenedHere, c.OpenedHere)
	return entry
}

// hash is flow_hash of connections.h.
func (c Connection) hash(secret uint64) uint64 {
	from, to := bpf.AddressOf(c.Peer.Addr()), bpf.AddressOf(c.Local.Addr())
	ends := from.Hi ^ to.Hi>>32
	if c.Peer.Addr().Is6() {
		ends = (from.Hi^secret)*bpf.GoldenRatio + to.Hi
		ends = (ends^ends>>32)*bpf.GoldenRatio + from.Lo
		ends = (ends^ends>>32)*bpf.GoldenRatio + to.Lo
		ends ^= ends >> 32
	}
	ports := uint64(c.Protocol)<<32 | uint64(c.Peer.Port())<<16 | uint64(c.Local.Port())
	return bpf.Mix((ends ^ secret) + ports*bpf.GoldenRatio)
}

// putConnection leaves an entry that the program has made, but corrects its guess of who opened the connection.
func putConnection(block *bpf.ConnectionBlock, hash uint64, entry bpf.Connection, now uint32) {
	place, tag := hash>>44%bpf.BlockSets, uint16(hash>>28)
	tags, set := &block.Tags[place], &block.Sets[place]
	entry.Check = uint32(hash)
	way := slices.Index(tags.Of[:], tag)
	if way < 0 {
		entries := set.Entries // a copy, since the program may change them
		way = slices.Index(entries[:], slices.MinFunc(entries[:], func(a, b bpf.Connection) int { return cmp.Compare(a.Expiry, b.Expiry) }))
	}
	switch there := &set.Entries[way]; {
	case there.Check != entry.Check || !isLive(there, now):
		*there, tags.Of[way] = entry, tag
	case there.Flags&bpf.OpenerGuessed != 0:
		there.Flags = there.Flags&^(bpf.OpenerGuessed|bpf.OpenedHere) | entry.Flags
	}
}

func isLive(c *bpf.Connection, now uint32) bool {
	return c.Expiry > now && c.State != bpf.SpokeFirst && (c.State != bpf.Open || c.Credit > bpf.ReservedCredit)
}
