package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func TestSSHSessionSurvivesSpoofedFloodAndShed(t *testing.T) {
	hosts := testbed.Switch(t, 3)
	server, operator, flooder := startSSHServer(t, hosts[0]), hosts[1], hosts[2]
	session := server.logIn(t, operator, server.IPv4, 22)
	session.mustRun(t, server.xdplimit(t, "attach eth0 --rate 1000/s --capacity 200/s"))

	// Much of the flood aims at the SSH port itself, and some poses as established.
	overload(t, server.Host, flooder, 20_000,
		frame.UDP(flooder.IPv4, server.IPv4, 53),
		frame.TCP(flooder.IPv4, server.IPv4, 22, frame.SYN),
		frame.TCP(flooder.IPv4, server.IPv4, 22, frame.ACK))
	typeAWhile := func() {
		for range 25 {
			session.mustRun(t, "sleep 0.02")
		}
	}
	typeAWhile()
	session.mustRun(t, server.xdplimit(t, "shed normal"))
	typeAWhile()
	if packetsFor(t, server.Host, "shed") == 0 {
		t.Error("nothing was shed")
	}
}

func TestSSHSessionOnAnotherPortSurvivesTheWebExample(t *testing.T) {
	hosts := testbed.Switch(t, 3)
	server, operator, flooder := startSSHServer(t, hosts[0]), hosts[1], hosts[2]
	example, err := filepath.Abs("../../examples/web.yaml")
	testbed.Check(t, err)
	session := server.logIn(t, operator, server.IPv4, 2222)
	session.mustRun(t, server.xdplimit(t, "attach eth0 --policy "+example))
	session.mustRun(t, server.xdplimit(t, "set --capacity 200/s"))
	overload(t, server.Host, flooder, 20_000,
		frame.UDP(flooder.IPv4, server.IPv4, 4000),
		frame.TCP(flooder.IPv4, server.IPv4, 443, frame.SYN),
		frame.TCP(flooder.IPv4, server.IPv4, 2222, frame.ACK))

	for range 100 {
		session.mustRun(t, "true")
	}
	session.mustRun(t, server.xdplimit(t, "shed normal"))
	if answer := whyReason(t, server.Host, "198.51.100.7 --port 4000"); !strings.HasPrefix(answer, "shed") {
		t.Errorf("another port gets %q", answer)
	}
	server.logIn(t, operator, server.IPv6, 2222)
}

func adminPortsOf(t *testing.T, host *testbed.Host) string {
	t.Helper()
	_, rest, _ := strings.Cut(host.Run(t, "status"), "admin ports: ")
	ports, _, _ := strings.Cut(rest, "\n")
	return ports
}

func TestAgentFindsAdminPortsAndConfirmsNothing(t *testing.T) {
	t.Parallel()
	host, operator := testbed.Pair(t)
	host.Run(t, "attach", "eth0", "--rate", "1000/s")
	host.Run(t, "set", "--rate", "500/s", "--confirm-within", "1h")
	server := startSSHServer(t, host)
	agent := server.Xdplimit(t, "agent")
	log, err := agent.StderrPipe()
	testbed.Check(t, err)
	testbed.Check(t, agent.Start())
	defer func() { _ = agent.Process.Kill(); _ = agent.Wait() }()
	for lines := bufio.NewScanner(log); !strings.Contains(lines.Text(), "ready"); { // it has looked once
		if !lines.Scan() {
			t.Fatal("the agent ended")
		}
	}
	if ports := adminPortsOf(t, host); ports != "22 (auto)" || !strings.Contains(host.Run(t, "status", "--json"), "confirm_by") {
		t.Fatalf("the agent committed over a pending change, and the admin ports are %s", ports)
	}

	host.Run(t, "confirm")
	server.redirect(t, 2200)
	session := server.logIn(t, operator, server.IPv4, 2200)
	testbed.Eventually(t, "the agent to find the ports", func() bool { return adminPortsOf(t, host) == "22, 2200, 2222 (auto)" })

	session.logOut()
	if host.Run(t, "shed", "normal"); adminPortsOf(t, host) != "22, 2200, 2222 (auto)" {
		t.Error("a logout lost the redirected port")
	}
	server.logIn(t, operator, server.IPv4, 2200).logOut()
	serveBytes(t, host, 2200, 1)
	testbed.Check(t, agent.Process.Kill())
	testbed.Eventually(t, "another service to take the port", func() bool {
		host.Run(t, "shed", "off")
		return adminPortsOf(t, host) == "22, 2222 (auto)"
	})
}

func TestSSHLoginDuringUDPFlood(t *testing.T) {
	hosts := testbed.Switch(t, 3)
	server, operator, flooder := startSSHServer(t, hosts[0]), hosts[1], hosts[2]
	server.Run(t, "attach", "eth0", "--policy", policyFileOf(t, `
capacity: [{rate: 200/s}]
rules: [{name: dns, protocol: udp, ports: [53], priority: high}]`))
	overload(t, server.Host, flooder, 20_000, frame.UDP(flooder.IPv4, server.IPv4, 53))

	server.logIn(t, operator, server.IPv4, 22)
	server.Run(t, "shed", "normal")
	server.logIn(t, operator, server.IPv6, 22)
}

func TestSSHSessionIsGuarded(t *testing.T) {
	t.Parallel()
	host, operator := testbed.Pair(t)
	server := startSSHServer(t, host)
	session := server.logIn(t, operator, server.IPv4, 22)
	closed := policyFileOf(t, "rules: [{name: web, ports: [443]}, {name: closed, action: drop}]")

	session.wantRefusal(t, server.xdplimit(t, "attach eth0 --policy "+closed), `"closed"`, "SSH session")
	if result := server.Try(t, "status"); result.Status != 3 {
		t.Fatalf("a refused attach left a limiter: %+v", result)
	}
	session.mustRun(t, server.xdplimit(t, "attach eth0 --rate 1000/s"))
	before := server.Run(t, "policy")

	noLogins := policyFileOf(t, "rules: [{name: logins, ports: [22], syn: true, limits: [1/day]}]")
	session.mustRun(t, "! sudo printenv SSH_CONNECTION")
	for _, wrapper := range []string{"%s", "sudo %s", "su - root -c '%s'", "sudo sh -c 'env -i %s'"} {
		session.wantRefusal(t, fmt.Sprintf(wrapper, server.xdplimit(t, "deny 192.0.2.0/28")), "192.0.2.0/28", "SSH session from 192.0.2.2")
	}
	for _, args := range []string{"ban 192.0.2.2 --for 1m", "set --rate 10/min", "drop --length 1400-1500", "apply " + noLogins, "apply " + closed, "apply --dry-run " + closed} {
		session.wantRefusal(t, "sudo "+server.xdplimit(t, args), "SSH")
	}
	if after := server.Run(t, "policy"); after != before {
		t.Errorf("refused changes changed the policy to:\n%s", after)
	}

	session.mustRun(t, server.xdplimit(t, "allow 192.0.2.2"))
	session.mustRun(t, server.xdplimit(t, "deny 192.0.2.0/28"))
	session.wantRefusal(t, server.xdplimit(t, "allow --remove 192.0.2.2"), "192.0.2.0/28")
}

func TestSSHOnAnotherPortOverIPv6IsGuarded(t *testing.T) {
	t.Parallel()
	host, operator := testbed.Pair(t)
	server := startSSHServer(t, host)
	server.Run(t, "attach", "eth0", "--policy", policyFileOf(t, "admin_ports: [22]"))
	session := server.logIn(t, operator, server.IPv6, 2222)

	session.wantRefusal(t, server.xdplimit(t, "ban 2001:db8:0:2::99 --for 1m"), "SSH session") // the same /64
	session.wantRefusal(t, server.xdplimit(t, "shed normal"), "add 2222 to admin_ports")
	session.mustRun(t, server.xdplimit(t, "apply "+policyFileOf(t, "admin_ports: [2222]")))
	session.mustRun(t, server.xdplimit(t, "shed normal"))
	session.wantRefusal(t, server.xdplimit(t, "apply "+policyFileOf(t, "admin_ports: [22]")), "admin_ports")
}

// redirect makes the server's sshd on port 22 answer at another port too.
func (s *sshServer) redirect(t *testing.T, port int) {
	t.Helper()
	runTool(t, s.Namespace, "nft", fmt.Sprintf("add table inet nat; add chain inet nat in { type nat hook prerouting priority dstnat; }; "+
		"add rule inet nat in tcp dport %d redirect to :22", port))
}

func TestSSHSessionBehindARedirectIsGuarded(t *testing.T) {
	t.Parallel()
	host, operator := testbed.Pair(t)
	server := startSSHServer(t, host)
	server.redirect(t, 2200)
	server.Run(t, "attach", "eth0", "--policy", policyFileOf(t, "{admin_ports: [22], rules: [{name: rest, priority: low}]}"))
	closed := policyFileOf(t, "rules: [{name: ssh, ports: [22]}, {name: closed, action: drop}]")

	for _, address := range []netip.Addr{server.IPv4, server.IPv6} {
		session := server.logIn(t, operator, address, 2200)
		session.wantRefusal(t, server.xdplimit(t, "shed low"), "add 2200 to admin_ports", "your SSH session")
		session.wantRefusal(t, server.xdplimit(t, "apply "+closed), `"closed"`)
		session.logOut()
	}
}

// The test's own commands descend from no session, as those of cron do.
func TestSSHSessionIsGuardedFromCron(t *testing.T) {
	t.Parallel()
	hosts := testbed.Switch(t, 4)
	server := startSSHServer(t, hosts[0])
	server.Run(t, "attach", "eth0", "--rate", "1000/s")
	server.logIn(t, hosts[1], server.IPv4, 22)
	server.logIn(t, hosts[2], server.IPv4, 2222).become(t, "env -i")
	server.logIn(t, hosts[3], server.IPv4, 22).becomeNobody(t)

	for _, operator := range hosts[1:3] {
		address := operator.IPv4.String()
		for _, args := range [][]string{
			{"deny", "--file", policyFileOf(t, address+"\n")}, {"ban", address, "--for", "1m"}, {"drop", "--from", address, "--ttl", "1-128"},
		} {
			if result := server.Try(t, args...); result.Status != 1 || !strings.Contains(result.Stderr, "root's SSH session from "+address) {
				t.Errorf("%q: want a refusal, got %+v", args, result)
			}
		}
	}
	// A command that may not read the sessions' environments cannot tell whose they are.
	blind := server.Command("setpriv", "--bounding-set", "-sys_ptrace", testbed.Binary(t), "--bpffs", server.BPFFS, "deny", hosts[3].IPv4.String())
	blind.Env = server.Environ()
	if result := testbed.Finish(t, blind); result.Status != 1 || !strings.Contains(result.Stderr, "SSH session from") {
		t.Errorf("want a refusal, got %+v", result)
	}
	server.Run(t, "deny", hosts[3].IPv4.String())
}

func TestSSHSessionWithoutAShellIsGuarded(t *testing.T) {
	t.Parallel()
	const forwarding, serving, asking = "remote forward success", "subsystem request accepted", "Next authentication method: password"
	for name, c := range map[string]struct {
		args, ready string
		guarded     bool
	}{
		"root's tunnel":             {"-N -R 8080:localhost:1 root@%s", forwarding, true},
		"an administrator's tunnel": {"-N -R 8080:localhost:1 -p 2222 alice@%s", forwarding, true},
		"a user's tunnel":           {"-N -R 8080:localhost:1 bob@%s", forwarding, false},
		"root's sftp":               {"-s root@%s sftp", serving, true},
		"an administrator's sftp":   {"-s alice@%s sftp", serving, true},
		"a user's sftp":             {"-s bob@%s sftp", serving, false},
		"root before a login":       {"-N -o PubkeyAuthentication=no root@%s", asking, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			host, operator := testbed.Pair(t)
			server := startSSHServer(t, host)
			server.Run(t, "attach", "eth0", "--rate", "1000/s")
			server.connectUntil(t, operator, fmt.Sprintf(c.args, server.IPv4), c.ready)
			ban := server.Try(t, "ban", operator.IPv4.String())
			if (ban.Status != 0) != c.guarded || strings.Contains(ban.Stderr, "SSH session from") != c.guarded {
				t.Errorf("a ban gives %+v", ban)
			}
		})
	}
}

// connectUntil leaves a client running once it has logged some words. Asked for a password, it waits for the test's end.
func (s *sshServer) connectUntil(t *testing.T, from *testbed.Host, args, words string) {
	t.Helper()
	log, asker := filepath.Join(s.dir, "log"), filepath.Join(s.dir, "ask")
	testbed.Check(t, os.WriteFile(asker, []byte("#!/bin/sh\nread -r _\n"), 0o700))
	ssh := s.client(from, append([]string{"-vv", "-E", log}, strings.Fields(args)...)...)
	ssh.Env = append(ssh.Env, "SSH_ASKPASS_REQUIRE=force", "SSH_ASKPASS="+asker)
	_, err := ssh.StdinPipe() // Wait closes it
	testbed.Check(t, errors.Join(err, ssh.Start()))
	t.Cleanup(func() { _ = ssh.Process.Kill(); _ = ssh.Wait() })
	testbed.Eventually(t, words, func() bool {
		text, _ := os.ReadFile(log)
		return strings.Contains(string(text), words)
	})
}

func TestSSHSessionIsFoundThroughTmux(t *testing.T) {
	t.Parallel()
	hosts := testbed.Switch(t, 3)
	server, office, home := startSSHServer(t, hosts[0]), hosts[1], hosts[2]
	server.Run(t, "attach", "eth0", "--rate", "1000/s")
	tmux := "tmux -f /dev/null -S /run/tmux "

	yesterday := server.logIn(t, office, server.IPv4, 22)
	yesterday.mustRun(t, tmux+"new-session -d -x 500 sh")
	yesterday.logOut()

	today := server.logIn(t, home, server.IPv4, 22)
	today.mustRun(t, "sleep 60 | "+tmux+"-C attach >/dev/null 2>&1 &")
	testbed.Eventually(t, "the client to attach", func() bool { return today.mustRun(t, tmux+"list-clients") != "" })
	inPane := func(args string) string {
		command := fmt.Sprintf("sudo %s >/run/output 2>&1; %swait-for -S done", server.xdplimit(t, args), tmux)
		return today.mustRun(t, fmt.Sprintf("%ssend-keys '%s' Enter; %[1]swait-for done; cat /run/output", tmux, command))
	}

	if output := inPane("deny 192.0.2.3"); !strings.Contains(output, "SSH session from 192.0.2.3") {
		t.Errorf("today's login is not guarded: %s", output)
	}
	if output := inPane("deny 192.0.2.2"); !strings.Contains(server.Run(t, "policy"), "192.0.2.2") {
		t.Errorf("a login that has ended is still guarded: %s", output)
	}
}

// A service is told to reload by a signal, which says nothing of the session that sent it.
func TestSSHSessionOfAnAdministratorIsGuardedFromTheAgent(t *testing.T) {
	t.Parallel()
	hosts := testbed.Switch(t, 3)
	server, office, home := startSSHServer(t, hosts[0]), hosts[1], hosts[2]
	server.logIn(t, office, server.IPv4, 22)
	guest := server.logIn(t, home, server.IPv4, 22)
	guest.becomeNobody(t)

	refused := server.Try(t, "agent", "eth0", "--policy", policyFileOf(t, "deny: [192.0.2.2]"))
	if refused.Status != 1 || !strings.Contains(refused.Stderr, "root's SSH session from 192.0.2.2") {
		t.Errorf("want a refusal, got %+v", refused)
	}

	agent := server.Xdplimit(t, "agent", "eth0", "--policy", policyFileOf(t, "deny: [192.0.2.3]"))
	testbed.Check(t, agent.Start())
	defer func() { _ = agent.Process.Kill(); _ = agent.Wait() }()
	testbed.Eventually(t, "a guest to be denied", func() bool { return strings.Contains(server.Try(t, "policy").Stdout, "192.0.2.3") })
}

func TestSSHSessionComesBackUnconfirmed(t *testing.T) {
	t.Parallel()
	host, operator := testbed.Pair(t)
	server := startSSHServer(t, host)
	server.Run(t, "attach", "eth0", "--rate", "1000/s")
	session := server.logIn(t, operator, server.IPv4, 22)

	session.mustRun(t, server.xdplimit(t, "deny 192.0.2.2 --force --confirm-within 5s"))
	session.mustRun(t, "true")
	if packetsFor(t, host, "deny") == 0 {
		t.Error("the session was never cut off")
	}
}
