package main

import (
	"net/netip"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/why"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupObserve, newWhyCommand) }

func newWhyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why ADDR",
		Short: "Say what would happen to a packet from an address, and why",
		Long: `Ask the running program what it would do with a packet from ADDR now, and say
which list entry, ban, rule or limit decides. Nothing is charged or counted.

With no --port, it also names every other rule that refuses the source.`,
		Example: `  xdplimit why 203.0.113.7
  xdplimit why 2001:db8::7 --port 53 --protocol udp`,
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	q := questionFlags(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if q.Source, err = parseOneAddress(args[0]); err != nil {
			return err
		}
		if err := q.Check(); err != nil {
			return err
		}
		return withLimiter(cmd, func(l *control.Limiter) error {
			answer, err := control.Reread(l, func(l *control.Limiter) (*why.Answer, error) { return why.Ask(l, *q) })
			switch {
			case err != nil:
				return err
			case *asJSON:
				return printJSON(cmd, answer)
			}
			printAnswer(cmd.OutOrStdout(), answer)
			return nil
		})
	}
	return cmd
}

func questionFlags(cmd *cobra.Command) *why.Question {
	q, flags := &why.Question{}, cmd.Flags()
	flags.SortFlags = false
	parsedVar(flags, &q.Port, parseOnePort, "port", "ask about destination port `N` (default one that no rule names)")
	parsedVar(flags, &q.Protocols, policy.ParseProtocol, "protocol",
		"`P` is tcp, udp, icmp or a number (default what the port's rule names, or udp)")
	parsedVar(flags, &q.SourcePort, parseOnePort, "source-port",
		"ask about source port `N`, as for a packet of an open connection")
	parsedVar(flags, &q.Destination, parseOneAddress, "to", "ask about destination `ADDR` (default the interface's own)")
	parsedVar(flags, &q.Length, parseFrameLength, "length", "ask about a frame of `N` bytes (default 100)")
	flags.BoolFunc("syn", "ask about a TCP connection attempt (the default for tcp, unless --source-port is given)", func(text string) error {
		syn, err := strconv.ParseBool(text)
		q.SYN = &syn
		return err
	})
	completeWords(cmd, "protocol", "tcp", "udp", "icmp")
	return q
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

func parseOnePort(text string) (*uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return nil, policy.Invalidf("%q is not a port: give one number from 0 to 65535", text)
	}
	return new(uint16(port)), nil
}

func parseFrameLength(text string) (int, error) {
	const shortest, longest = 60, 65535
	length, err := strconv.Atoi(text)
	if err != nil || length < shortest || length > longest {
		return 0, policy.Invalidf("%q is not a frame's length: give a number of bytes from %d to %d", text, shortest, longest)
	}
	return length, nil
}
