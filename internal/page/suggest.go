package page

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"

	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/internal/observe/suggest"
	"github.com/xdplimit/xdplimit/policy"
)

// suggestion prints findings as a policy file, with the reason for each number in a comment.
type suggestion struct {
	*suggest.Findings
	out io.Writer
}

// Suggestion prints a policy.
func Suggestion(out io.Writer, f *suggest.Findings) {
	p := &suggestion{f, out}
	p.printHeading()
	fmt.Fprint(out, "mode: observe\n\n")
	p.comment("", "The agent limits a service only while its traffic has grown and it is falling behind, and then known clients go first. "+
		"That is what stops forged sources, which no limit per source can.")
	fmt.Fprint(out, "capacity: auto\n\nrules:\n")
	for _, service := range f.Services {
		p.printService(service)
	}
	p.comment("  ", "Everything else: %s. A service that is missing above lands here, so give it a rule.", describeClients(f.Other))
	p.rule(policy.DefaultRule)
	p.limit(f.Other.Clients.Packets, f.Other.Proxies.Packets, suggest.LeastOther, "packets")
}

func (p *suggestion) printHeading() {
	from := "traffic on this host"
	if !p.Live {
		from = "a capture"
	}
	p.comment("", "Suggested from %s of %s. Each limit is at least %d times what the busiest real client sent in its busiest second.",
		Span(p.Length), from, suggest.Headroom)
	if len(p.Local) > 0 {
		p.comment("", `The host's own packets were left out, as by "--local %s".`, strings.Join(p.Local, ","))
	}
	if warning := FloodWarning(p.Findings); warning != "" {
		fmt.Fprintln(p.out, "#")
		p.comment("", "%s", warning)
	}
	fmt.Fprintln(p.out, "#")
	p.comment("", `It drops nothing yet. Apply it, see what "xdplimit status" says it would have dropped in your busiest hour, `+
		`and then change the mode to enforce. A file replaces the whole policy, so copy in any allow and deny lists.`)
}

// FloodWarning says why findings seem to come from a flood, or is empty.
func FloodWarning(f *suggest.Findings) string {
	if !f.Flooded() {
		return ""
	}
	var signs []string
	if f.Forged > 0 {
		signs = append(signs, Count(f.Forged)+" new sources came in one second, and few came back")
	}
	for _, s := range append(slices.Clone(f.Services), f.Other) {
		if flooders := s.Flooders; len(flooders.Sources) > 0 {
			target := s.String()
			if s.Service == f.Other.Service {
				target = "no service"
			}
			signs = append(signs, fmt.Sprintf("%s sent up to %s packets/s to %s, which counts toward no limit here",
				nameSources(flooders.Sources), Count(flooders.Packets.Rate), target))
		}
	}
	if f.Refused >= 1 {
		signs = append(signs, "the limiter refused "+Count(f.Refused)+" packets/s")
	}
	return "This looks like a flood: " + strings.Join(signs, "; ") + ". The numbers may be wrong, so suggest again in calm."
}

func nameSources(sources []netip.Prefix) string {
	const most = 3
	if len(sources) > most {
		return Join(sources[:most], printable.Source) + " and " + Count(len(sources)-most) + " more"
	}
	return Join(sources, printable.Source)
}

func (p *suggestion) printService(s suggest.Service) {
	name, match := ruleName(s), []string{"protocol: " + policy.ProtocolName(s.Protocol)}
	if s.Port != 0 {
		match = append(match, fmt.Sprintf("ports: [%d]", s.Port))
	}
	if p.canTruncate(s) {
		match = append(match, "truncate: true")
	}
	heading := s.String() + inBrackets(s.Program)
	if s.Tunnel != "" {
		p.comment("  ", "%s looks like a tunnel: %s. One peer carries many users, so there is no limit per source.", heading, describeClients(s))
		p.rule(name, match...)
		fmt.Fprintln(p.out)
		return
	}
	if proxies := s.Proxies; len(proxies.Sources) > 0 {
		p.comment("  ", "At %s, these sources are busy all the time, as a proxy, a load balancer or a NAT is. Each speaks for many clients, "+
			"so they get no limit per source. List all the addresses of your proxies here, and remove any that you do not know.", s.Service)
		from := Join(proxies.Sources, func(source netip.Prefix) string { return `"` + printable.Source(source) + `"` })
		p.rule(name+"-proxies", append([]string{"from: [" + from + "]"}, match...)...)
		fmt.Fprintln(p.out)
	}
	p.comment("  ", "%s: %s.", heading, describeClients(s))
	if p.canTruncate(s) {
		p.comment("  ", "It serves TCP too, so a query that finds no room is told to use that, which a forged source cannot.")
	}
	if s.Service == dnsService {
		p.comment("  ", "Queries of type ANY are mostly for reflection, so they go first under overload.")
		p.rule(name+"-any", append(match, "dns_type: [any]", "priority: low")...)
		p.limit(s.Clients.Packets, s.Proxies.Packets, leastFor(s), "packets")
	}
	if s.Protocol == policy.TCP {
		p.rule(name+"-new", append(match, "syn: true")...)
		p.limit(s.Clients.Attempts, s.Proxies.Attempts, suggest.LeastAttempts, "connection attempts")
	}
	p.rule(name, match...)
	p.limit(s.Clients.Packets, s.Proxies.Packets, leastFor(s), "packets")
	fmt.Fprintln(p.out)
}

var dnsService = sockets.Service{Protocol: policy.UDP, Port: dns.Port}

func (p *suggestion) canTruncate(s suggest.Service) bool {
	return s.Service == dnsService && slices.ContainsFunc(p.Services, func(other suggest.Service) bool {
		return other.Service == sockets.Service{Protocol: policy.TCP, Port: dns.Port}
	})
}

// leastFor gives HTTP/3 as much room for uploads as TCP.
func leastFor(s suggest.Service) int {
	if s.Protocol == policy.TCP || s.Port == 443 {
		return suggest.LeastSegments
	}
	return suggest.LeastDatagrams
}

var serviceNames = map[sockets.Service]string{
	{Protocol: policy.TCP, Port: 22}: "ssh", {Protocol: policy.TCP, Port: 25}: "smtp",
	{Protocol: policy.UDP, Port: 53}: "dns", {Protocol: policy.TCP, Port: 53}: "dns-tcp",
	{Protocol: policy.TCP, Port: 80}: "http", {Protocol: policy.UDP, Port: 123}: "ntp",
	{Protocol: policy.TCP, Port: 443}: "https", {Protocol: policy.UDP, Port: 443}: "quic",
}

func ruleName(s suggest.Service) string {
	if s.Port == 0 {
		return s.Tunnel
	}
	name := cmp.Or(serviceNames[s.Service], strings.ReplaceAll(s.String(), "/", "-"))
	if s.Tunnel != "" {
		return s.Tunnel + "-" + name
	}
	return name
}

func describeClients(s suggest.Service) string {
	if s.Packets == 0 {
		return "no traffic was seen"
	}
	sources := len(s.Clients.Sources) + len(s.Proxies.Sources) + len(s.Flooders.Sources)
	return Plural(s.Packets, "packet") + " from " + Plural(sources, "source")
}

func (p *suggestion) rule(name string, conditions ...string) {
	fmt.Fprintln(p.out, strings.Join(append([]string{"  - name: " + name}, conditions...), "\n    "))
}

func (p *suggestion) limit(peak, proxies suggest.Peak, least int, counted string) {
	const fullPacket = 1500
	rate, byPeak := peak.Limit(max(least, suggest.ProxyHeadroom*proxies.Rate))
	reason := "No client was seen, so this is a guess."
	if peak.Rate > 0 {
		reason = fmt.Sprintf("Most %s in a second: %s, from %s.", counted, Count(peak.Rate), printable.Source(peak.Source))
	}
	if !byPeak && suggest.ProxyHeadroom*proxies.Rate > least {
		reason += fmt.Sprintf(" A source as busy as %s, with %s, may come from a new address.", printable.Source(proxies.Source), Count(proxies.Rate))
	} else if peak.Rate > 0 && !byPeak {
		reason += " Busier clients may come, so no less than this is suggested."
	}
	if least >= suggest.LeastOther {
		reason += " It holds one source's upload to about " + bitRate(float64(rate*fullPacket)) + "."
	}
	fmt.Fprintln(p.out, "    limits:")
	p.comment("      ", "%s", reason)
	fmt.Fprintf(p.out, "      - {per: source, rate: %s/s}\n", policy.Amount{Count: uint64(rate)})
}

// comment keeps any text, such as a program's name, inside a comment.
func (p *suggestion) comment(indent, format string, args ...any) {
	for line := range strings.SplitSeq(wrap(Safe(fmt.Sprintf(format, args...)), 98-len(indent)), "\n") {
		fmt.Fprintf(p.out, "%s# %s\n", indent, line)
	}
}
