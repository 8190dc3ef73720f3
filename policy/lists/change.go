package lists

import (
	"fmt"
	"math/big"

	"go4.org/netipx"
)

// A change is implausible if it loses over half of the entries and at least
// leastLost of them, or if it gains as many addresses as a /8 or an IPv6 /16 has.
const leastLost = 20

var (
	vastIPv4 = uint64(1) << (32 - 8)
	vastIPv6 = new(big.Int).Lsh(big.NewInt(1), 128-16)
)

// CheckChange returns an error if a list has shrunk suddenly or grown
// vastly. A list that had no entries may become anything.
func CheckChange(before, after *Addresses) error {
	if before.Count == 0 || before.Digest == after.Digest {
		return nil
	}
	if err := CheckCount(before.Count, after.Count); err != nil {
		return err
	}
	known, err := before.Merged()
	if err != nil {
		return err
	}
	gained, err := after.Without(known)
	if err != nil {
		return err
	}
	coverage, err := gained.Coverage()
	if err != nil || coverage.IPv4 < vastIPv4 && coverage.IPv6.Cmp(vastIPv6) < 0 {
		return err
	}
	widest, err := after.widestOutside(known, coverage.IPv4 >= vastIPv4)
	if err != nil {
		return err
	}
	return fmt.Errorf("it has gained a vast number of addresses, such as %s", FormatRange(widest))
}

// CheckCount is the part of CheckChange that needs only the numbers of entries.
func CheckCount(before, after int) error {
	if lost := before - after; lost >= leastLost && lost > after {
		return fmt.Errorf("it has shrunk from %d entries to %d", before, after)
	}
	return nil
}

// widestOutside returns the widest entry of one family that known does not cover.
func (a *Addresses) widestOutside(known Merged, ipv4 bool) (widest netipx.IPRange, err error) {
	var most, size, first big.Int
	err = a.Each(func(entry netipx.IPRange) {
		size.Sub(size.SetBytes(entry.To().AsSlice()), first.SetBytes(entry.From().AsSlice()))
		if entry.From().Is4() == ipv4 && size.Cmp(&most) >= 0 && !known.Covers(entry) {
			widest = entry
			most.Set(&size)
		}
	})
	return widest, err
}
