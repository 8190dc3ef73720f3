package lists

import (
	"math/big"
	"net/netip"

	"go4.org/netipx"
)

// Coverage is how many addresses a list holds. Where entries overlap, an address counts once.
type Coverage struct {
	IPv4 uint64   `json:"ipv4_addresses"`
	IPv6 *big.Int `json:"ipv6_addresses"`
}

// Coverage counts the addresses of the set.
func (a *Addresses) Coverage() (Coverage, error) {
	var ipv4, ipv6, number big.Int
	var counted netip.Addr // the highest so far; entries come in order
	err := a.Each(func(entry netipx.IPRange) {
		from, to, sum := entry.From(), entry.To(), &ipv6
		if !counted.Less(to) {
			return
		}
		if !counted.Less(from) {
			from = counted.Next()
		}
		if counted = to; to.Is4() {
			sum = &ipv4
		}
		first, last := from.As16(), to.As16()
		sum.Add(sum, number.SetBytes(last[:]))
		sum.Sub(sum, number.SetBytes(first[:]))
		sum.Add(sum, number.SetInt64(1))
	})
	return Coverage{ipv4.Uint64(), &ipv6}, err
}
