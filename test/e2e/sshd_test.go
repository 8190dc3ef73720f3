package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// sshServer is a real sshd on ports 22 and 2222 of a lab's host, which lets root, alice and bob in with a key
// of its own. Alice is in the group sudo.
type sshServer struct {
	*testbed.Host
	dir string
}

// sshdScript gives sshd and sudo what they need of a system, in a private mount namespace.
const sshdScript = `set -e
mount -t tmpfs tmpfs /run
mkdir /run/sshd
install -m 644 key.pub /run
chmod 644 passwd group
mount --bind shadow /etc/shadow
mount --bind passwd /etc/passwd
mount --bind group /etc/group
mount --bind sudoers /etc/sudoers
exec /usr/sbin/sshd -D -e -f "$PWD/sshd_config"`

func startSSHServer(t *testing.T, host *testbed.Host) *sshServer {
	t.Helper()
	dir := t.TempDir()
	key := filepath.Join(dir, "key")
	if output, err := exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).CombinedOutput(); err != nil {
		t.Fatalf("ssh-keygen: %v\n%s", err, output)
	}
	sudo, err := user.LookupGroup("sudo")
	testbed.Check(t, err)
	for name, text := range map[string]string{
		"shadow": "root:*:20000:0:99999:7:::\nalice:*:20000:0:99999:7:::\nbob:*:20000:0:99999:7:::\n",
		"passwd": "root:x:0:0::/root:/bin/bash\nsshd:x:100:65534::/run/sshd:/bin/false\n" +
			"alice:x:61001:65534::/:/bin/sh\nbob:x:61002:65534::/:/bin/sh\n",
		"group":   "root:x:0:\nnogroup:x:65534:\nsudo:x:" + sudo.Gid + ":alice\n",
		"sudoers": "Defaults env_reset, !fqdn\nroot ALL=(ALL) ALL\n",
		"sshd_config": fmt.Sprintf("Port 22\nPort 2222\nHostKey %s\nAuthorizedKeysFile /run/key.pub\nSetEnv HOME=%s\n", key, dir) +
			"PidFile none\nStrictModes no\nUsePAM no\nPermitRootLogin yes\nPasswordAuthentication yes\nSubsystem sftp internal-sftp\n",
	} {
		testbed.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o400))
	}
	sshd := host.Command("unshare", "--mount", "sh", "-c", sshdScript)
	var log strings.Builder
	sshd.Dir, sshd.Env, sshd.Stderr = dir, testbed.Environ(), &log
	testbed.Check(t, sshd.Start())
	t.Cleanup(func() {
		endMountNamespace(t, sshd.Process.Pid)
		_ = sshd.Process.Kill()
		if _ = sshd.Wait(); t.Failed() {
			t.Log(log.String())
		}
	})
	testbed.Eventually(t, "sshd to listen", func() bool {
		return host.Do(func() error {
			conn, err := net.Dial("tcp", "[::1]:22")
			if err != nil {
				return err
			}
			return conn.Close()
		}) == nil
	})
	return &sshServer{host, dir}
}

// endMountNamespace kills sshd and all that its sessions have left running, which share its mount
// namespace. A PID namespace would do that by itself, but would make it a container's sshd.
func endMountNamespace(t *testing.T, sshd int) {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", sshd)) // while it is open, no other gets its number
	if err != nil {
		return
	}
	defer namespace.Close()
	private, err := namespace.Stat()
	testbed.Check(t, err)
	isInside := func(process string) bool {
		info, err := os.Stat("/proc/" + process + "/ns/mnt")
		return err == nil && os.SameFile(info, private)
	}
	if isInside("self") {
		return
	}
	testbed.Eventually(t, "the sessions' processes to end", func() bool {
		entries, err := os.ReadDir("/proc")
		testbed.Check(t, err)
		none := true
		for _, entry := range entries {
			if id, err := strconv.Atoi(entry.Name()); err == nil && isInside(entry.Name()) {
				_, none = syscall.Kill(id, syscall.SIGKILL), false
			}
		}
		return none
	})
}

// xdplimit returns a shell command that does not rely on the environment, which sudo resets.
func (s *sshServer) xdplimit(t *testing.T, args string) string {
	return fmt.Sprintf("%s --bpffs %s --state-dir %s %s", testbed.Binary(t), s.BPFFS, s.StateDir, args)
}

// sshSession is a shell at the far end of an SSH connection.
type sshSession struct {
	input  io.WriteCloser
	output *os.File
	lines  *bufio.Scanner
	logOut func()
}

func (s *sshServer) client(from *testbed.Host, args ...string) *lab.Cmd {
	ssh := from.Command("ssh", append([]string{
		"-F", "none", "-T", "-i", filepath.Join(s.dir, "key"), "-o", "StrictHostKeyChecking=no",
		"-o", "UserKnownHostsFile=/dev/null", "-o", "KexAlgorithms=curve25519-sha256",
	}, args...)...)
	ssh.Env = testbed.Environ()
	return ssh
}

// logIn returns once the shell has answered.
func (s *sshServer) logIn(t *testing.T, from *testbed.Host, to netip.Addr, port int) *sshSession {
	t.Helper()
	ssh := s.client(from, "-o", "BatchMode=yes", "-p", strconv.Itoa(port), "root@"+to.String(), "sh")
	input, err := ssh.StdinPipe()
	testbed.Check(t, err)
	output, err := ssh.StdoutPipe()
	testbed.Check(t, err)
	testbed.Check(t, ssh.Start())
	session := &sshSession{input: input, output: output.(*os.File), lines: bufio.NewScanner(output)}
	session.logOut = func() { _ = ssh.Process.Kill(); _ = ssh.Wait() }
	t.Cleanup(session.logOut)
	session.mustRun(t, "true")
	return session
}

// run returns all that a command printed, and its exit status.
func (s *sshSession) run(t *testing.T, command string) (output string, status int) {
	t.Helper()
	const marker = "exit status "
	_, err := fmt.Fprintf(s.input, "{ %s\n} </dev/null 2>&1; echo %s$?\n", command, marker)
	testbed.Check(t, err)
	testbed.Check(t, s.output.SetReadDeadline(time.Now().Add(30*time.Second)))
	for s.lines.Scan() {
		if number, last := strings.CutPrefix(s.lines.Text(), marker); last {
			status, err = strconv.Atoi(number)
			testbed.Check(t, err)
			return output, status
		}
		output += s.lines.Text() + "\n"
	}
	t.Fatalf("the session gave no answer to %q: %v\n%s", command, s.lines.Err(), output)
	return "", 0
}

func (s *sshSession) mustRun(t *testing.T, command string) string {
	t.Helper()
	output, status := s.run(t, command)
	if status != 0 {
		t.Fatalf("%s: exit status %d\n%s", command, status, output)
	}
	return output
}

// wantRefusal runs a command that must fail and say all of the words.
func (s *sshSession) wantRefusal(t *testing.T, command string, words ...string) {
	t.Helper()
	output, status := s.run(t, command)
	for _, word := range append(words, "--force") {
		if status == 0 || !strings.Contains(output, word) {
			t.Fatalf("%s: exit status %d, want a refusal that says %q\n%s", command, status, word, output)
		}
	}
}

// become replaces the session's shell with one that runs under a wrapper.
func (s *sshSession) become(t *testing.T, wrapper string) {
	t.Helper()
	_, err := fmt.Fprintf(s.input, "exec %s sh -c 'echo ready; exec sh'\n", wrapper)
	testbed.Check(t, err)
	if !s.lines.Scan() { // until then, the old shell could swallow the next command
		t.Fatalf("the session ended: %v", s.lines.Err())
	}
}

// becomeNobody makes the session one of an ordinary user.
func (s *sshSession) becomeNobody(t *testing.T) {
	t.Helper()
	s.become(t, "setpriv --reuid 65534 --regid 65534 --clear-groups")
	s.mustRun(t, `test "$(id -u)" = 65534`)
}
