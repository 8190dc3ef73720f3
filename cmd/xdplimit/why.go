package main

import (
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/incident"
	"github.com/xdplimit/xdplimit/internal/observe/why"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupObserve, newWhyCommand) }

func newWhyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why ADDR",
		Short: "Say what would happen to a packet from an address, and why",
		Long: `Ask the running program what it would do with a packet from ADDR now, and say
which list entry, ban, rule or limit decides. Nothing is charged or counted.

With no --port, it also names every other rule or hold that refuses the source.

With --at, it answers for a past time from the history and the incidents, and
says whether the answer is certain or only likely.`,
		Example: `  xdplimit why 203.0.113.7
  xdplimit why 2001:db8::7 --port 53 --protocol udp
  xdplimit why 203.0.113.7 --port 53 --at 03:12`,
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	q := questionFlags(cmd)
	var at time.Time
	momentVar(cmd, &at, "at", "ask about a past `TIME`")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if q.Source, err = parseOneAddress(args[0]); err != nil {
			return err
		}
		if err := q.Check(); err != nil {
			return err
		}
		if cmd.Flags().Changed("at") {
			return whyThen(cmd, *q, at, *asJSON)
		}
		return withLimiter(cmd, func(l *control.Limiter) error {
			answer, err := control.Reread(l, func(l *control.Limiter) (*why.Answer, error) { return why.Ask(l, *q) })
			switch {
			case err != nil:
				return err
			case *asJSON:
				return printJSON(cmd, answer)
			}
			page.Why(cmd.OutOrStdout(), answer)
			return nil
		})
	}
	return cmd
}

func whyThen(cmd *cobra.Command, q why.Question, at time.Time, asJSON bool) error {
	dir, records := openRecords(cmd)
	past, err := why.AskPast(records, incident.StoreIn(dir), q, at)
	switch {
	case err != nil:
		return explainRecords(err)
	case asJSON:
		return printJSON(cmd, past)
	}
	page.WhyThen(cmd.OutOrStdout(), past)
	return nil
}

// questionWords gives each condition's flag the name and usage that suit one packet.
var questionWords = map[string][2]string{
	"protocol":     {"protocol", "`P` is tcp, udp, icmp, another name or a number (default what the port's rule names or the host serves there, or udp)"},
	"syn":          {"syn", "ask about a TCP connection attempt (the default for tcp, unless --source-port or --payload is given)"},
	"source-ports": {"source-port", "ask about source port `N`, as for a packet of an open connection"},
	"ports":        {"port", "ask about destination port `N` (default one that no rule names)"},
	"length":       {"length", "ask about an IP packet of `N` bytes, header included (default 100)"},
	"ttl":          {"ttl", "ask about the TTL or hop limit `N` (default 64)"},
	"tcp-flags":    {"tcp-flags", "ask about a `SET` of TCP flags, such as syn+ack"},
	"icmp-types":   {"icmp-type", "ask about an ICMP `TYPE` (default echo-request)"},
	"fragment":     {"fragment", "ask about the first fragment of a packet"},
	"payload":      {"payload", "ask about a payload of `[OFFSET:]HEX`, with zeros around it"},
	"dns-name":     {"dns-name", "ask about a DNS query for `NAME`, to port 53 unless --port is given"},
	"dns-type":     {"dns-type", "ask about a DNS query of a `TYPE`, such as any (default a)"},
}

func questionFlags(cmd *cobra.Command) *why.Question {
	q, flags := &why.Question{}, cmd.Flags()
	flags.SortFlags = false
	parsedVar(flags, &q.Destination, parseOneAddress, "to", "ask about destination `ADDR` (default the interface's own)")
	for _, flag := range q.Given.Flags() {
		if words, ok := questionWords[flag.Name]; ok {
			flag.Name, flag.Usage = words[0], words[1]
		}
		if strings.HasSuffix(flag.Name, "port") {
			flag.Set = onePort(flag.Set)
		}
		if flag.Name != "from" && flag.Name != "to" {
			conditionFlag(flags, flag)
		}
	}
	flags.BoolVar(&q.LaterFragment, "later-fragment", false, "ask about a later fragment, whose first has not come")
	acceptSpellings(flags)
	completeWords(cmd, "protocol", "tcp", "udp", "icmp")
	return q
}

// onePort gives a remedy that suits a packet, where a rule's offers lists and ranges.
func onePort(set func(string) error) func(string) error {
	return func(text string) error {
		if set(text) != nil {
			return policy.Invalidf("%q is not a port: write one number from 0 to 65535", text)
		}
		return nil
	}
}

// parseOneAddress also takes a source as top and bans print it: an IPv6 /64.
func parseOneAddress(text string) (netip.Addr, error) {
	r, err := policy.ParseRange(text)
	if err != nil {
		return netip.Addr{}, policy.Invalidf("%q is not an address: write it like 192.0.2.7 or 2001:db8::7, with no port", text)
	}
	if prefix, _ := r.Prefix(); r.From() != r.To() && prefix.Bits() != 64 {
		return netip.Addr{}, policy.Invalidf("%q is more than one source: give one address, such as %s", text, r.From().Next())
	}
	return r.From(), nil
}
