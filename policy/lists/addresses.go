package lists

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// Addresses is a set of list entries.
type Addresses struct {
	Stored
	says verdict // of all rows, if they have just been read
}

// CheckUse refuses a list that is to deny its entries while all its rows allow them, and the reverse.
func (a *Addresses) CheckUse(denies bool) error {
	if word := [...]string{allow: "allow", deny: "deny", void: ""}[a.says]; word != "" && denies != (a.says == deny) {
		return fmt.Errorf(`has only rows whose verdict is to %s them: check that it is the right list, or take them anyway with "select: %[1]s" or --select %[1]s`, word)
	}
	return nil
}

// The packed form is the number of IPv4 entries, then the first and last
// address of each entry, IPv4 before IPv6, all big-endian.
const (
	packedHeader = 4
	packedIPv4   = 2 * 4
	packedIPv6   = 2 * 16
)

// New sorts entries and keeps one of each. Entries that overlap stay apart, so
// that a message can name the one that the user wrote.
func New(entries []netipx.IPRange) *Addresses {
	var b builder
	for _, entry := range entries {
		b.add(entry)
	}
	return b.build()
}

// builder keeps IPv4 entries as numbers, which take a sixth of the memory and sort faster.
type builder struct {
	ipv4 []uint64
	ipv6 []netipx.IPRange
}

func (b *builder) count() int { return len(b.ipv4) + len(b.ipv6) }

func (b *builder) add(entry netipx.IPRange) {
	if entry.From().Is6() {
		b.ipv6 = append(b.ipv6, entry)
		return
	}
	from, to := entry.From().As4(), entry.To().As4()
	b.ipv4 = append(b.ipv4, uint64(binary.BigEndian.Uint32(from[:]))<<32|uint64(binary.BigEndian.Uint32(to[:])))
}

func (b *builder) build() *Addresses {
	slices.Sort(b.ipv4)
	slices.SortFunc(b.ipv6, Compare)
	b.ipv4, b.ipv6 = slices.Compact(b.ipv4), slices.Compact(b.ipv6)
	packed := make([]byte, 0, packedHeader+len(b.ipv4)*packedIPv4+len(b.ipv6)*packedIPv6)
	packed = binary.BigEndian.AppendUint32(packed, uint32(len(b.ipv4)))
	for _, e := range b.ipv4 {
		packed = binary.BigEndian.AppendUint64(packed, e)
	}
	for _, e := range b.ipv6 {
		packed = append(append(packed, e.From().AsSlice()...), e.To().AsSlice()...)
	}
	return &Addresses{Stored: store(packed, b.count())}
}

// Each calls visit with every entry in order, IPv4 first.
func (a *Addresses) Each(visit func(netipx.IPRange)) error {
	packed, err := a.Packed()
	if err != nil {
		return err
	}
	ipv4, ipv6, err := splitPacked(packed, a.Count)
	if err != nil {
		return fmt.Errorf("list %q: %w", a.Digest, err)
	}
	for e := range slices.Chunk(ipv4, packedIPv4) {
		visit(netipx.IPRangeFrom(netip.AddrFrom4([4]byte(e)), netip.AddrFrom4([4]byte(e[4:]))))
	}
	for e := range slices.Chunk(ipv6, packedIPv6) {
		visit(netipx.IPRangeFrom(netip.AddrFrom16([16]byte(e)), netip.AddrFrom16([16]byte(e[16:]))))
	}
	return nil
}

func splitPacked(packed []byte, count int) (ipv4, ipv6 []byte, err error) {
	if len(packed) >= packedHeader {
		n, body := int(binary.BigEndian.Uint32(packed)), packed[packedHeader:]
		if n <= count && len(body) == n*packedIPv4+(count-n)*packedIPv6 {
			return body[:n*packedIPv4], body[n*packedIPv4:], nil
		}
	}
	return nil, nil, errDamaged
}

// Without takes addresses out, and cuts the entries that hold more than those.
func (a *Addresses) Without(holes Merged) (*Addresses, error) {
	if len(holes) == 0 {
		return a, nil
	}
	var left builder
	if err := a.Each(func(entry netipx.IPRange) { holes.cut(entry, left.add) }); err != nil {
		return nil, err
	}
	rest := left.build()
	rest.says = a.says
	return rest, nil
}

// Merged returns the addresses as the fewest ranges.
func (a *Addresses) Merged() (Merged, error) {
	entries := make([]netipx.IPRange, 0, a.Count)
	err := a.Each(func(entry netipx.IPRange) { entries = append(entries, entry) })
	return Merge(entries), err
}
