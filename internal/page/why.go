package page

import (
	"fmt"
	"io"
	"net/netip"
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/internal/observe/why"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// Why prints what would happen to a packet, what decides that, and what to do about it.
func Why(out io.Writer, a *why.Answer) {
	fmt.Fprintf(out, "%s %s\n", verdictWords(out, a.Verdict, a.Reason, a.Observed), describePacket(&a.Packet))
	printSentences(out, explainAnswer(a))
	for _, other := range a.Elsewhere {
		if other.Rule == "" {
			fmt.Fprintln(out, "\nUnder the automatic capacity:")
		} else {
			fmt.Fprintln(out, "\nUnder rule "+other.Rule+":")
		}
		Why(out, other)
	}
}

func verdictWords(out io.Writer, verdict string, reason maps.Reason, observed bool) string {
	colour := PaletteFor(out)
	paint := colour.Green
	if verdict == "drop" {
		paint = colour.Red
	} else if observed {
		paint = colour.Yellow
	}
	return paint(fmt.Sprintf("%s (%s):", verdict, reason))
}

func printSentences(out io.Writer, sentences []string) {
	for _, sentence := range sentences {
		fmt.Fprintln(out, "  "+strings.ReplaceAll(wrap(Safe(sentence), 78), "\n", "\n  "))
	}
}

func describePacket(p *why.Packet) string {
	name, from, to := policy.ProtocolName(p.Protocol), p.Source.String(), p.Destination.String()
	switch {
	case p.LaterFragment:
		return fmt.Sprintf("a later fragment of %s from %s to %s", name, from, to)
	case p.Protocol == policy.TCP || p.Protocol == policy.UDP:
		from, to = netip.AddrPortFrom(p.Source, p.SourcePort).String(), netip.AddrPortFrom(p.Destination, p.Port).String()
	}
	if p.TCPFlags != "" && p.TCPFlags != "ack" {
		name += " " + p.TCPFlags
	}
	if p.DNSName != nil {
		name = fmt.Sprintf("a DNS query for %s, type %s,", p.DNSName, p.DNSType)
	}
	if p.Fragment {
		name = "the first fragment of " + name
	}
	return fmt.Sprintf("%s from %s to %s", name, from, to)
}

// explainAnswer says what decides, and then what to do about it.
func explainAnswer(a *why.Answer) (sentences []string) {
	cause, remedy := causeAndRemedy(a)
	add := func(applies bool, format string, args ...any) {
		if applies {
			sentences = append(sentences, fmt.Sprintf(format, args...))
		}
	}
	add(true, "%s", cause)
	if a.Reason.Drops() && (len(a.Limits) > 0 || a.Hold != nil) {
		add(a.Offered > 0, "The source is sending about %s a second, and %s of them find no room.",
			Plural(a.Offered, "packet"), printable.Percent(a.Refused, 1))
		add(a.Offered == 0 && a.Refused < 1, "That comes and goes: it was so for %s of the last tenth of a second.",
			printable.Percent(a.Refused, 1))
		add(goesByRank(a) && rankWords[a.Rank] != "", "%s", rankWords[a.Rank])
	}
	add(a.Reason == maps.Cookie, "So the SYN is answered with a cookie, and counts as dropped. "+
		"A real client sends the cookie back, and its next SYN is let in. A forged address cannot do that.")
	add(a.Reason == maps.Truncated, "So the query gets an empty, truncated answer, and counts as dropped. "+
		"A real client then asks over TCP. A forged address cannot do that.")
	add(a.Delay > 0, "It would wait %s in the leaky bucket's queue.", delay(a.Delay))
	add(a.Observed, "Observe mode only counts this drop, so the packet passes.")
	add(remedy != "", "%s", remedy)
	return sentences
}

// goesByRank reports whether a shared bucket refused the packet. With no limit to blame, a hold did.
func goesByRank(a *why.Answer) bool {
	return len(a.Limits) == 0 || a.Limits[0].Limit.Per.Scope().Shared && a.Limits[0].Limit.Algorithm == policy.TokenBucket
}

var rankWords = map[maps.Rank]string{
	maps.Suspect: "The packet is suspect: traffic like it has grown sharply since calm, so it is dropped first within its priority.",
	maps.Stranger: "The source is a stranger, since this is its first packet. " +
		"It goes behind regular clients, and ahead of traffic that has grown more.",
	maps.Returning: "The source is a returning one: it has sent here lately, but is not known, or is beyond its usual rate. " +
		"It goes behind regular clients, and ahead of traffic that has grown more.",
	maps.Known:       "The source is a known client, but there is no room even for those.",
	maps.Admin:       "The packet is for an admin port and goes ahead of all others, but there is no room even for those.",
	maps.Established: "The packet belongs to an established connection, but there is no room even for those.",
}

func causeAndRemedy(a *why.Answer) (cause, remedy string) {
	source := a.Packet.Source
	switch a.Reason {
	case maps.Allow:
		return "The allow list holds " + describeEntry(a) + ", so no limit applies.", removeFromList("allow", a)
	case maps.Deny:
		return "The deny list holds " + describeEntry(a) + ".", removeFromList("deny", a)
	case maps.Control:
		return "It is control traffic, which has a small budget of its own ahead of lists, bans and rules.", ""
	case maps.Tunnel:
		return "It is an outer packet of a filtered tunnel, so only what it carries is limited.", ""
	case maps.Reply:
		return "It answers a connection that this host opened, so it uses up no limit.", ""
	case maps.Banned:
		return describeBan(a), fmt.Sprintf(`To lift that, run "xdplimit unban %s".`, bannedSource(a))
	case maps.Action:
		return describeMatch(a) + ", and drops all that it matches" + describeEnd(a) + ".",
			fmt.Sprintf(`To remove the rule, run "xdplimit drop --remove %s". To exempt the source, run "xdplimit allow %s".`, a.Rule, source)
	case maps.Shed:
		return fmt.Sprintf("%s, and traffic at or below %s priority is shed.",
			describeMatch(a), a.Status.Shed), `To end that, run "xdplimit shed off".`
	case maps.Fragment:
		return "It is a later fragment. Its first has not come, and the small allowance for such fragments is used up.",
			`To see what the first fragment gets, ask with --fragment and its ports.`
	case maps.Connections:
		return fmt.Sprintf("Rule %s allows %s, and the source holds that many.", a.Rule, describeConnections(a)),
			fmt.Sprintf(`To raise that, change "connections" in the policy. To exempt the source, run "xdplimit allow %s".`, source)
	case maps.Within:
		return describeMatch(a) + describeRoom(a), ""
	}
	if len(a.Limits) == 0 && a.Hold != nil {
		return describeMatch(a) + ", and there is no room in " + describeHold(a.Hold) + ".",
			fmt.Sprintf(`To see why it is held, run "xdplimit status". To exempt the source, run "xdplimit allow %s".`, source)
	}
	if len(a.Limits) == 0 {
		return "The policy changed while it was being asked.", "Ask again."
	}
	return describeFullLimit(a), fmt.Sprintf(`To raise it, run "%s". To exempt the source, run "xdplimit allow %s".`,
		setCommandFor(a.Limits[0].LimitID), source)
}

func describeEntry(a *why.Answer) string {
	if a.File == "" {
		return a.Entry
	}
	return a.Entry + ", from " + a.File
}

func removeFromList(list string, a *why.Answer) string {
	remedy := fmt.Sprintf(`To take the source out, run "xdplimit %s --remove %s".`, list, a.Packet.Source)
	if a.File != "" {
		remedy += " It stays out when the list is refreshed."
	}
	return remedy
}

func bannedSource(a *why.Answer) string {
	if a.Ban == nil {
		return a.Packet.Source.String()
	}
	return printable.Source(a.Ban.Source)
}

func describeBan(a *why.Answer) string {
	if a.Ban == nil {
		return "The source's ban has just ended."
	}
	until := "with no end"
	if !a.Ban.Until.IsZero() {
		until = fmt.Sprintf("until %s, which is in %s",
			a.Ban.Until.Format(time.DateTime+" MST"), Span(time.Until(a.Ban.Until)))
	}
	if rule := a.Status.Policy.Rule(a.Rule); rule != nil && rule.Ban != nil {
		return fmt.Sprintf("Rule %s has banned %s %s. It bans a source %s.",
			a.Rule, printable.Source(a.Ban.Source), until, rule.Ban)
	}
	if a.Ban.Tag != "" {
		until += ", with the tag " + a.Ban.Tag
	}
	return fmt.Sprintf("%s is banned from the whole host %s.", printable.Source(a.Ban.Source), until)
}

func describeMatch(a *why.Answer) string {
	if rule := a.Status.Policy.Rule(a.Rule); rule != nil {
		return fmt.Sprintf("Rule %s matches (%s)", rule.Name, rule.Describe())
	}
	return "No rule matches"
}

func describeEnd(a *why.Answer) string {
	if rule := a.Status.Policy.Rule(a.Rule); rule != nil && !rule.Until.IsZero() {
		return " for another " + Span(time.Until(rule.Until))
	}
	return ""
}

func describeConnections(a *why.Answer) string {
	if rule := a.Status.Policy.Rule(a.Rule); rule != nil && rule.Connections > 0 {
		return rule.DescribeConnections()
	}
	return ""
}

func describeRoom(a *why.Answer) string {
	switch {
	case len(a.Limits) == 0 && a.Hold == nil && describeConnections(a) != "":
		return ", and its only limit is " + describeConnections(a) + "."
	case len(a.Limits) == 0 && a.Hold == nil:
		return ", and no limit applies."
	case len(a.Limits) == 0:
		return ", and there is room in " + describeHold(a.Hold) + "."
	case a.Hold != nil:
		return ", and every limit has room: " + describeLimits(a.Limits, "; ") + "; " + describeHold(a.Hold) + "."
	}
	return ", and every limit has room: " + describeLimits(a.Limits, "; ") + "."
}

func describeLimits(limits []why.Limit, separator string) string {
	texts := make([]string, len(limits))
	for i, limit := range limits {
		if texts[i] = limit.Text; limit.Per == policy.PerHost {
			texts[i] = "capacity " + limit.Text
		}
	}
	return strings.Join(texts, separator)
}

func describeFullLimit(a *why.Answer) string {
	users := "all its sources together have"
	switch limit := a.Limits[0].Limit; limit.Per {
	case policy.PerRule:
	case policy.PerDomain:
		users = "datagrams that are no DNS query have"
		if name := a.Packet.DNSName; name != nil {
			users = fmt.Sprintf("the queries under %s have", name.Suffix(limit.EffectiveLabels()))
		}
	case policy.PerHost:
		users = "the host as a whole has"
	default:
		bits, ipv6Bits := limit.EffectivePrefixes()
		if a.Packet.Source.Is6() {
			bits = ipv6Bits
		}
		users = printable.Source(netip.PrefixFrom(a.Packet.Source, bits).Masked()) + " has"
		if limit.Per.Scope().ByDestination {
			users = "all traffic to " + printable.Source(netip.PrefixFrom(a.Packet.Destination, bits).Masked()) + " has"
		}
	}
	return fmt.Sprintf("%s, and %s used up the limit of %s.", describeMatch(a), users, describeLimits(a.Limits, ", or that of "))
}

func setCommandFor(id policy.LimitID) string {
	switch id.Per {
	case policy.PerHost:
		return "xdplimit set --capacity RATE"
	case policy.PerSource:
		return fmt.Sprintf("xdplimit set %s --rate RATE", id.Rule)
	default:
		return fmt.Sprintf("xdplimit set %s --per %s --rate RATE", id.Rule, id.Per)
	}
}
