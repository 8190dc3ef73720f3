package main

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/internal/agent"
	"github.com/xdplimit/xdplimit/internal/integrations/crowdsec"
	"github.com/xdplimit/xdplimit/internal/integrations/fleet"
	"github.com/xdplimit/xdplimit/internal/integrations/notify"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupService, newAgentCommand) }

// agentFlags are the flags that do not go into the agent's Config as they are.
type agentFlags struct {
	policy, listen, redis, fleet, crowdsec string
	webhooks, programs                     []string
}

func newAgentCommand() *cobra.Command {
	var config agent.Config
	var f agentFlags
	cmd := &cobra.Command{
		Use:   "agent [IFACE...]",
		Short: "Run as a service: keep the limiter attached, find capacity, report floods",
		Long: `The agent attaches to the interfaces, or to those in $XDPLIMIT_INTERFACES, and
again when one is recreated. With none, it looks after what is attached by hand.

It applies its policy file when nothing is attached, when the file has changed
since it was last applied, and on SIGHUP. So a plain restart keeps changes made
by hand. With --watch, it also applies the file whenever that changes. With no
file, a new limiter only counts packets.

It finds the number for "capacity: auto", refreshes feeds, records floods for
"xdplimit incidents" and serves metrics.
When it stops, the policy goes on working.`,
		Example: `  xdplimit agent eth0 --policy /etc/xdplimit/policy.yaml
  xdplimit agent --notify https://chat.example.com/hooks/KEY
  xdplimit agent eth0 --redis redis://10.0.0.5:6379 --fleet edge`,
		RunE: func(cmd *cobra.Command, args []string) error {
			config.BPFFS, config.Interfaces, config.Log = bpffsDir(cmd), agentInterfaces(args), agentLog(cmd.ErrOrStderr())
			config.StateDir = stateDir(cmd)
			return runAgent(cmd, config, f)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.policy, "policy", "", "apply the policy in `FILE`")
	flags.BoolVar(&config.Watch, "watch", false, "apply the policy file whenever it changes")
	flags.StringVar(&config.DaemonSet, "daemonset", "", "in a pod: detach on stopping if the DaemonSet `NAME` is removed")
	flags.StringVar(&f.crowdsec, "crowdsec", "", "follow the ban decisions of the CrowdSec at `URL`, with the key in $"+crowdsec.KeyVariable)
	flags.StringVar(&config.Socket, "socket", "", "let programs ban and vouch through a Unix socket at `PATH`")
	flags.StringVar(&config.SocketGroup, "socket-group", "", "open that socket to `GROUP`, beside root")
	flags.StringVar(&f.listen, "listen", "127.0.0.1:9842", "serve /metrics and /healthz at `ADDRESS:PORT`, or \"off\"")
	flags.StringVar(&f.redis, "redis", "", "share limits, policy and bans through the Redis at `URL`")
	flags.StringVar(&f.fleet, "fleet", fleet.DefaultName, "the fleet's `NAME`")
	flags.StringArrayVar(&f.webhooks, "notify", nil, "POST floods and bans to `URL`, as JSON; may be repeated")
	flags.StringArrayVar(&f.programs, "on-event", nil, "run `PROGRAM` with that JSON on its standard input; may be repeated")
	flags.BoolVar(&config.Force, "force", false, "apply the file even if it cuts off SSH, the gateway or Redis")
	flags.StringSliceVar(&config.FleetLists, "fleet-lists", nil, "refresh the `FILES` and URLs of a fleet's policy that are named here, with commas")
	xdpFlag(cmd, &config.XDP)
	fromEnvironment(flags, "policy", "watch", "daemonset", "crowdsec", "socket", "socket-group", "listen", "redis", "fleet", "fleet-lists", "notify", "on-event", "force", "xdp")
	return cmd
}

func runAgent(cmd *cobra.Command, config agent.Config, f agentFlags) (err error) {
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE) // a log reader that goes away is no reason to end
	config.Reload = reload
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	if slices.ContainsFunc(config.Interfaces, isURL) {
		return policy.Invalidf("a URL is given as an interface, and is not shown since it may hold a secret: put --notify or --redis before it")
	}
	if f.policy == policy.Stdin {
		return policy.Invalidf("the agent reads its policy again on SIGHUP, so --policy must name a file")
	} else if f.policy != "" {
		if config.PolicyFile, err = filepath.Abs(f.policy); err != nil {
			return err
		}
	}
	if config.Watch && f.policy == "" {
		return policy.Invalidf("--watch needs a file to watch: add --policy FILE")
	}
	if f.crowdsec != "" {
		if config.CrowdSec, err = crowdsec.New(f.crowdsec, os.Getenv(crowdsec.KeyVariable)); err != nil {
			return err
		}
	}
	_ = os.Unsetenv(crowdsec.KeyVariable) // or --on-event programs would inherit it
	if config.Socket, err = parseSocket(config.Socket, config.SocketGroup); err != nil {
		return err
	}
	if config.Receivers, err = f.receivers(config.Log); err != nil {
		return err
	}
	if f.redis != "" {
		if config.Fleet, err = fleet.Dial(f.redis, f.fleet); err != nil {
			return &policy.Invalid{Err: err}
		}
		defer config.Fleet.Close()
	} else if f.fleet != fleet.DefaultName {
		return policy.Invalidf("fleet %q needs a Redis: add --redis URL", f.fleet)
	}
	if config.Listen, err = parseListen(f.listen); err != nil {
		return err
	}
	return agent.Run(ctx, config)
}

// receivers refuses only what can never work. A program that is missing now may be there at the next flood.
func (f *agentFlags) receivers(log *slog.Logger) (all []notify.Receiver, err error) {
	for _, address := range f.webhooks {
		webhook, err := notify.Webhook(address)
		if err != nil {
			return nil, fmt.Errorf("--notify %w", err)
		}
		all = append(all, webhook)
	}
	for _, name := range f.programs {
		program, err := notify.Program(name)
		if err != nil {
			log.Error("--on-event is tried again at each event; filtering goes on", "error", err)
		}
		all = append(all, program)
	}
	return all, nil
}

func agentInterfaces(args []string) []string {
	if len(args) > 0 {
		return args
	}
	return strings.FieldsFunc(os.Getenv("XDPLIMIT_INTERFACES"), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func parseListen(address string) (string, error) {
	if strings.EqualFold(address, "off") {
		return "", nil
	}
	_, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", policy.Invalidf("--listen %q is not an address and a port: write it like 127.0.0.1:9842, or off", address)
	}
	return address, nil
}

// parseSocket returns an absolute path. One that began with @ would have no file, and so be open to all.
func parseSocket(path, group string) (string, error) {
	const longest = 107
	if path == "" && group != "" {
		return "", policy.Invalidf("--socket-group needs a socket: add --socket PATH")
	} else if path == "" {
		return "", nil
	}
	path, err := filepath.Abs(path)
	if len(path) > longest {
		return "", policy.Invalidf("--socket %q is too long for a socket: choose a path of at most %d bytes", path, longest)
	}
	return path, err
}

// agentLog leaves the time to the journal, under systemd.
func agentLog(w io.Writer) *slog.Logger {
	journal := os.Getenv("JOURNAL_STREAM") != "" && !page.IsTerminal(w)
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if journal && a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		if a.Value.Kind() == slog.KindString || a.Value.Kind() == slog.KindAny {
			return slog.String(a.Key, scrub(a.Value.String()))
		}
		return a
	}}))
}
