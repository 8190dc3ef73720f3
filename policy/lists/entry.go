package lists

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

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
// 192.0.2.4-192.0.2.7. The host bits of a prefix are ignored, but see ErrVastPrefix.
func ParseRange(entry string) (netipx.IPRange, error) {
	r, err := parseRange(strings.TrimSpace(entry))
	if err != nil {
		return r, fmt.Errorf("%s %w", text.Quote(entry), err)
	}
	return r, nil
}

var (
	errNoAddress = errors.New("is not an address, prefix or range: write it like 192.0.2.7, 192.0.2.0/24 or 2001:db8::/32")
	errBackwards = errors.New("is not a range: write the lower address first, and both of one family")

	// ErrVastPrefix is for a prefix with host bits that is shorter than /8, or /16 in IPv6. Most likely its length has lost a digit.
	ErrVastPrefix = errors.New("has a length that is far too short for its address")
)

func parseRange(text string) (netipx.IPRange, error) {
	if address, length, ok := strings.Cut(text, "/"); ok {
		return parsePrefix(address, length)
	}
	from, to, isRange := strings.Cut(text, "-")
	first, err := parseAddr(strings.TrimSpace(from))
	if !isRange || err != nil {
		return netipx.IPRangeFrom(first, first), err
	}
	last, err := parseAddr(strings.TrimSpace(to))
	if r := netipx.IPRangeFrom(first, last); err != nil || r.IsValid() {
		return r, err
	}
	return netipx.IPRange{}, errBackwards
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
	if shortest := 8 + prefix.Addr().BitLen()/128*8; prefix.Bits() < shortest && prefix != prefix.Masked() {
		err = fmt.Errorf("%w: correct the length, or write %s if you mean all of that", ErrVastPrefix, prefix.Masked())
	}
	return netipx.RangeOfPrefix(prefix), err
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

func isEntry(word string) bool {
	entry, _ := parseRange(word)
	return entry.IsValid()
}

func isSingle(r netipx.IPRange) bool { return r.From() == r.To() }

// isMistyped reports whether a word has the digits and dots of an IPv4 address.
func isMistyped(word string) bool {
	return strings.Count(word, ".") >= 3 && strings.Trim(word, "0123456789./-") == ""
}

// isNetmask leaves out the masks shorter than 8 bits, such as 224.0.0.0, which are addresses too.
func isNetmask(word string) bool { return strings.HasPrefix(word, "255.") && netmaskBits[word] != "" }

func isNumber(word string) bool {
	return word != "" && !strings.ContainsFunc(word, func(r rune) bool { return r < '0' || r > '9' })
}

func isWord(word string) bool {
	return word != "" && !strings.ContainsFunc(word, func(r rune) bool { return !unicode.IsLetter(r) })
}
