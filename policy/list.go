package policy

import (
	"errors"
	"net/netip"
	"strings"

	"go4.org/netipx"
)

// Entry is one entry of a list, and the file that it came from, if any.
type Entry struct {
	Range netipx.IPRange
	File  string
}

// String prints the entry and its file.
func (e Entry) String() string {
	if e.File == "" {
		return FormatRange(e.Range)
	}
	return FormatRange(e.Range) + " in " + e.File
}

// Count returns how many entries the list has. It fetches none.
func (l List) Count() int {
	count := 0
	for _, part := range l {
		count += part.Addresses.Count
	}
	return count
}

// Find returns an entry that holds an address, or nil. Of nested entries it
// returns the innermost.
func (l List) Find(addr netip.Addr) (*Entry, error) {
	addr = addr.Unmap().WithZone("")
	var found *Entry
	for _, part := range l {
		err := part.Addresses.Each(func(r netipx.IPRange) {
			if r.Contains(addr) && (found == nil || holds(found.Range, r)) {
				found = &Entry{Range: r, File: part.File}
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

func holds(outer, inner netipx.IPRange) bool {
	return outer.From().Compare(inner.From()) <= 0 && inner.To().Compare(outer.To()) <= 0
}

// FormatRange prints an entry as an address, a prefix or a range.
func FormatRange(r netipx.IPRange) string {
	if r.From() == r.To() {
		return r.From().String()
	}
	if prefix, ok := r.Prefix(); ok {
		return prefix.String()
	}
	return r.String()
}

// ParseRange reads an address, a prefix or a range such as
// 192.0.2.4-192.0.2.7. The host bits of a prefix are ignored.
func ParseRange(text string) (netipx.IPRange, error) {
	r, err := parseRange(strings.TrimSpace(text))
	if err != nil {
		return r, Invalidf("%s %w", quote(text), err)
	}
	return r, nil
}

var (
	errNoAddress = errors.New("is not an address, prefix or range: write it like 192.0.2.7, 192.0.2.0/24 or 2001:db8::/32")
	errBackwards = errors.New("is not a range: write the lower address first, and both of one family")
)

func parseRange(text string) (netipx.IPRange, error) {
	if from, to, ok := strings.Cut(text, "-"); ok {
		return parseEnds(strings.TrimSpace(from), strings.TrimSpace(to))
	}
	if address, length, ok := strings.Cut(text, "/"); ok {
		return parsePrefix(address, length)
	}
	addr, err := parseAddr(text)
	return netipx.IPRangeFrom(addr, addr), err
}

func parseEnds(from, to string) (netipx.IPRange, error) {
	first, firstErr := parseAddr(from)
	last, lastErr := parseAddr(to)
	r := netipx.IPRangeFrom(first, last)
	switch {
	case firstErr != nil || lastErr != nil:
		return r, errNoAddress
	case !r.IsValid():
		return r, errBackwards
	}
	return r, nil
}

// parsePrefix takes the length as a number or as a netmask.
func parsePrefix(address, length string) (netipx.IPRange, error) {
	const mappedBits = 96
	if bits, ok := netmaskBits[length]; ok {
		length = bits
	}
	prefix, err := netip.ParsePrefix(address + "/" + length)
	if err != nil {
		return netipx.IPRange{}, errNoAddress
	}
	if prefix.Addr().Is4In6() && prefix.Bits() >= mappedBits {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return netipx.RangeOfPrefix(prefix), nil
}

// netmaskBits maps 255.255.255.0 to 24, and so on.
var netmaskBits = func() map[string]string {
	masks := map[string]string{}
	ones := netip.AddrFrom4([4]byte{255, 255, 255, 255})
	for bits := 1; bits <= 32; bits++ {
		mask, length, _ := strings.Cut(netip.PrefixFrom(ones, bits).Masked().String(), "/")
		masks[mask] = length
	}
	return masks
}()

// parseAddr reads ::ffff:192.0.2.1, as dual-stack servers log it, as the IPv4
// address that is on the wire.
func parseAddr(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(text)
	if err != nil || addr.Zone() != "" {
		return netip.Addr{}, errNoAddress
	}
	return addr.Unmap(), nil
}
