package guard

import (
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/loader/probe"
)

// defaultRoutes returns those of one family, in the main table and in those that rules lead to.
// The kernel cannot be asked for one route of a table, so this looks up packets that match each rule.
func (h *host) defaultRoutes(family int, f filtered) (routes []netlink.Route) {
	for _, rule := range append(selectiveRules(family), netlink.Rule{Family: family}) {
		destinations := unrouted[family]
		if rule.Dst != nil {
			destinations = firstOf(rule.Dst)
		}
		for _, source := range h.sourcesFor(rule) {
			for _, options := range h.lookUpsFor(rule, source, f) {
				routes = append(routes, defaultRoute(destinations, options))
			}
		}
	}
	return routes
}

// selectiveRules returns the rules that an ordinary look-up may miss. There can be one
// for every container, so it keeps only the first few that lead to the same place.
func selectiveRules(family int) []netlink.Rule {
	const most = 4
	rules, _ := probe.Dump(func() ([]netlink.Rule, error) { return netlink.RuleList(family) }) // a kernel may have no rules
	seen := map[[2]int]int{}
	return slices.DeleteFunc(rules, func(r netlink.Rule) bool {
		if r.Src == nil && r.Dst == nil && r.Mark == 0 && r.IifName == "" && r.UIDRange == nil {
			return true
		}
		target := [2]int{r.Table, r.Goto}
		seen[target]++
		return seen[target] > most
	})
}

// sourcesFor returns addresses that a rule's packets may come from. The kernel routes only
// a plausible one, so the host's own and its neighbours come first. The zero address stands for any.
func (h *host) sourcesFor(rule netlink.Rule) []netip.Addr {
	entry := h.entryOf(rule)
	if rule.Src == nil && entry == 0 {
		return []netip.Addr{{}}
	}
	for _, own := range slices.SortedFunc(maps.Keys(h.addresses), netip.Addr.Compare) {
		fits := rule.Src == nil || rule.Src.Contains(own.AsSlice())
		if fits && own.Is4() == (rule.Family == netlink.FAMILY_V4) && (entry == 0 || slices.Contains(h.addresses[own], entry)) {
			return []netip.Addr{own, own.Next(), own.Prev()}
		}
	}
	if rule.Src == nil {
		return unrouted[rule.Family][:1]
	}
	return firstOf(rule.Src)
}

// lookUpsFor describes a rule's packets from a source: as the host would
// forward them, or else as it would send them through each filtered interface.
func (h *host) lookUpsFor(rule netlink.Rule, source netip.Addr, f filtered) (all []netlink.RouteGetOptions) {
	options := netlink.RouteGetOptions{SrcAddr: source.AsSlice(), Mark: rule.Mark, IifIndex: h.entryOf(rule)}
	if rule.UIDRange != nil {
		options.UID = &rule.UIDRange.Start
	}
	if options.IifIndex == 0 && source.IsValid() && !h.isOwn(source) {
		back, _ := netlink.RouteGet(source.AsSlice()) // without a route, no packets come from there
		for _, route := range back {
			options.IifIndex = route.LinkIndex
		}
	}
	if options.IifIndex != 0 {
		return []netlink.RouteGetOptions{options}
	}
	for _, options.OifIndex = range f {
		all = append(all, options)
	}
	return all
}

// entryOf returns the interface that a rule's packets come in on, or 0. Loopback stands for the host's own packets.
func (h *host) entryOf(rule netlink.Rule) int {
	for _, link := range h.links {
		if attrs := link.Attrs(); attrs.Name == rule.IifName && attrs.Flags&net.FlagLoopback == 0 {
			return attrs.Index
		}
	}
	return 0
}

// firstOf returns two addresses, since the first of a subnet may be no host's.
func firstOf(prefix *net.IPNet) []netip.Addr {
	first := portless(prefix.IP).Addr()
	return []netip.Addr{first, first.Next()}
}
