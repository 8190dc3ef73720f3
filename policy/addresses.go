package policy

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// List is a set of addresses: the union of its parts.
type List []Part

// Part is the entries of one list file or, with no File, those written inline.
type Part struct {
	File      string     `json:"file,omitempty"` // absolute
	Addresses *Addresses `json:"addresses"`
}

// Addresses is an immutable set of list entries. It is stored apart from its
// policy, under its digest, and fetched only when needed, so that changing a
// rate costs the same with a million entries loaded.
type Addresses struct {
	Digest string `json:"digest"`
	Count  int    `json:"count"`

	fetch func() ([]byte, error)
}

// The packed form is the number of IPv4 entries, then the first and last
// address of each entry, IPv4 before IPv6, all big-endian.
const (
	packedHeader = 4
	packedIPv4   = 2 * 4
	packedIPv6   = 2 * 16
)

// NewAddresses sorts entries and keeps one of each. Entries that overlap stay
// apart, so that a message can name the one that the user wrote.
func NewAddresses(entries []netipx.IPRange) *Addresses {
	var ipv4 []uint64 // as numbers they sort several times as fast
	var ipv6 []netipx.IPRange
	for _, e := range entries {
		if e.From().Is6() {
			ipv6 = append(ipv6, e)
			continue
		}
		from, to := e.From().As4(), e.To().As4()
		ipv4 = append(ipv4, uint64(binary.BigEndian.Uint32(from[:]))<<32|uint64(binary.BigEndian.Uint32(to[:])))
	}
	slices.Sort(ipv4)
	slices.SortFunc(ipv6, compareEntries)
	ipv4, ipv6 = slices.Compact(ipv4), slices.Compact(ipv6)
	packed := pack(ipv4, ipv6)
	return &Addresses{Digest: digest(packed), Count: len(ipv4) + len(ipv6), fetch: func() ([]byte, error) { return packed, nil }}
}

func compareEntries(a, b netipx.IPRange) int {
	if order := a.From().Compare(b.From()); order != 0 {
		return order
	}
	return a.To().Compare(b.To())
}

func pack(ipv4 []uint64, ipv6 []netipx.IPRange) []byte {
	packed := make([]byte, 0, packedHeader+len(ipv4)*packedIPv4+len(ipv6)*packedIPv6)
	packed = binary.BigEndian.AppendUint32(packed, uint32(len(ipv4)))
	for _, e := range ipv4 {
		packed = binary.BigEndian.AppendUint64(packed, e)
	}
	for _, e := range ipv6 {
		packed = append(append(packed, e.From().AsSlice()...), e.To().AsSlice()...)
	}
	return packed
}

func digest(packed []byte) string {
	sum := sha256.Sum256(packed)
	return hex.EncodeToString(sum[:16])
}

// Packed returns the stored form of the entries.
func (a *Addresses) Packed() ([]byte, error) {
	if a.fetch == nil {
		return nil, fmt.Errorf("list %q has no stored entries", a.Digest)
	}
	return a.fetch()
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
	return nil, nil, errors.New("its stored entries are damaged")
}

// Lists returns every list of the policy.
func (p *Policy) Lists() []List {
	lists := []List{p.Allow, p.Deny}
	for i := range p.Rules {
		lists = append(lists, p.Rules[i].From, p.Rules[i].To)
	}
	return lists
}

// FetchListsFrom tells a policy that was read from JSON where the packed
// entries of its lists are. They are fetched, and checked, on each use.
func (p *Policy) FetchListsFrom(fetch func(digest string) ([]byte, error)) error {
	for _, part := range slices.Concat(p.Lists()...) {
		if part.Addresses == nil {
			return errors.New("a stored list names no entries")
		}
		want := part.Addresses.Digest
		part.Addresses.fetch = func() ([]byte, error) {
			packed, err := fetch(want)
			if err == nil && digest(packed) != want {
				return nil, fmt.Errorf("list %q: its stored entries are damaged", want)
			}
			return packed, err
		}
	}
	return nil
}
