package lists

import (
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// The regional registries publish what they have delegated as a version line, summaries, and rows of
//
//	registry|country|type|start|value|date|status
//
// where value is a count of addresses for IPv4, and a prefix length for IPv6.
var (
	registryVersion = regexp.MustCompile(`^[\d.]+\|[A-Za-z]+\|\d+\|\d+\|\d*\|\d+\|[-+]?\d+$`)
	registryRow     = regexp.MustCompile(`(?i)^(afrinic|apnic|arin|iana|lacnic|nro|ripe(ncc)?)\|([a-z]{2}|\*)?\|(ipv4|ipv6|asn)\|.*\|`)
	asRegistryRow   = strings.NewReplacer(",", "|", ";", "|", "\t", "|", `"`, "", " ", "") // as a spreadsheet saved it
)

func isRegistryLine(line string) bool {
	if '0' <= line[0] && line[0] <= '9' {
		return strings.Contains(line, "|") && registryVersion.MatchString(line)
	}
	return registryRow.MatchString(asRegistryRow.Replace(line))
}

func (r *reader) registryLine(line string) error {
	const country, kind, start, value, status = 1, 2, 3, 4, 6
	cells := strings.Split(asRegistryRow.Replace(strings.ToLower(line)), "|")
	if cells[start] == "*" || !strings.HasPrefix(cells[kind], "ipv") {
		return nil
	}
	set := strings.ToUpper(cells[country])
	if len(cells) > status && (cells[status] == "available" || cells[status] == "reserved") {
		set = cells[status] // no country has it
	}
	entry, err := countFrom(cells[start], cells[value])
	if cells[kind] == "ipv6" {
		entry, err = ParseRange(cells[start] + "/" + cells[value])
	}
	if err == nil && r.inSet(set) {
		r.entries.add(entry)
	}
	return err
}

// countFrom returns the range of so many IPv4 addresses.
func countFrom(start, count string) (netipx.IPRange, error) {
	first, _ := netip.ParseAddr(start)
	n, _ := strconv.ParseUint(count, 10, 32)
	if first.Is4() && n > 0 {
		if last := uint64(binary.BigEndian.Uint32(first.AsSlice())) + n - 1; last <= math.MaxUint32 {
			return netipx.IPRangeFrom(first, netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, uint32(last))))), nil
		}
	}
	return netipx.IPRange{}, fmt.Errorf("%s is not an IPv4 address and a count: check the download", text.Quote(start+"|"+count))
}
