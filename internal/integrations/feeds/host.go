package feeds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy"
)

// strict fails if either family's query does, since half of an answer would drop the other half from a list.
var strict = &net.Resolver{PreferGo: true, StrictErrors: true}

// resolve returns a name's addresses.
func (f Fetcher) resolve(ctx context.Context, host string) (*policy.Addresses, error) {
	ctx, cancel := context.WithTimeout(ctx, f.Silence)
	defer cancel()
	name := host
	if strings.Contains(name, ".") { // a search domain's wildcard must not answer for a name that is gone
		name += "."
	}
	addrs, err := cmp.Or(f.resolver, strict).LookupNetIP(ctx, "ip", name)
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		err = errors.New(dns.Err)
	}
	var entries []netipx.IPRange
	for _, addr := range addrs {
		if addr = addr.Unmap().WithZone(""); !addr.IsUnspecified() { // as a filtering resolver answers
			entries = append(entries, netipx.IPRangeFrom(addr, addr))
		}
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("cannot resolve %s: %w", host, cmp.Or(err, errors.New("it has no address")))
	}
	return policy.NewAddresses(entries), nil
}
