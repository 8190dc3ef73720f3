package e2e

import (
	"bufio"
	"errors"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// Each program is a shell named sshd. It holds a listener and a real connection, which its child claims as a session.
func TestOnlyTheHostsOwnSSHServerIsBelieved(t *testing.T) {
	t.Parallel()
	const nobody = "setpriv --reuid 65534 --regid 65534 --groups 27 --pdeathsig keep "
	for name, c := range map[string]struct {
		command                string
		holdsNothing, believed bool
	}{
		"the host's":                   {command: "./sshd", believed: true},
		"with another's connection":    {command: "./sshd", holdsNothing: true},
		"a container's":                {command: "unshare --net --pid --kill-child ./sshd"},
		"with the host's network":      {command: "unshare --pid --kill-child ./sshd"},
		"with the host's process IDs":  {command: "unshare --net ./sshd"},
		"with both":                    {command: "unshare --mount sh contain"},
		"a user's":                     {command: nobody + "./sshd"},
		"a symlink to another program": {command: "./sshd-link"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, client := testbed.Pair(t)
			sockets, session := connectionTo(t, server, client, 8080)
			const child = `sh -c 'echo ready; read _'; true`
			words := append(strings.Fields(c.command), "-c", "SSH_CONNECTION='"+session+"' "+child)
			sshd := server.Command(words[0], words[1:]...)
			if sshd.Dir, sshd.Env = shellsNamedSSHD(t), testbed.Environ(); !c.holdsNothing {
				sshd.ExtraFiles = sockets
			}
			input, inputErr := sshd.StdinPipe()
			output, outputErr := sshd.StdoutPipe()
			testbed.Check(t, errors.Join(inputErr, outputErr, sshd.Start()))
			defer func() { _, _ = input.Close(), sshd.Wait() }()
			_, err := bufio.NewReader(output).ReadString('\n')
			testbed.Check(t, err)

			server.Run(t, "attach", "eth0", "--rate", "1000/s")
			ban, ports := server.Try(t, "ban", client.IPv4.String()), adminPortsOf(t, server)
			if (ban.Status != 0) != c.believed || strings.Contains(ports, "8080") != c.believed {
				t.Errorf("the admin ports are %s, and a ban gives %+v", ports, ban)
			}
		})
	}
}

// connectionTo returns a listener and a connection that it has accepted, and that connection as sshd would name it.
func connectionTo(t *testing.T, server, client *testbed.Host, port uint16) (sockets []*os.File, session string) {
	var listener *net.TCPListener
	server.In(t, func() (err error) { listener, err = net.ListenTCP("tcp", &net.TCPAddr{Port: int(port)}); return err })
	defer listener.Close()
	conn := dialFrom(t, client.Namespace, "tcp", netip.AddrPortFrom(server.IPv4, port))
	accepted, err := listener.AcceptTCP()
	testbed.Check(t, err)
	defer accepted.Close()
	for _, open := range []func() (*os.File, error){listener.File, accepted.File} {
		file, err := open()
		testbed.Check(t, err)
		t.Cleanup(func() { file.Close() })
		sockets = append(sockets, file)
	}
	return sockets, strings.ReplaceAll(conn.LocalAddr().String()+" "+conn.RemoteAddr().String(), ":", " ")
}

func shellsNamedSSHD(t *testing.T) (dir string) {
	dir = t.TempDir()
	// A file that this process wrote could be held open by another test's fork, and then not be run.
	testbed.Check(t, exec.Command("install", "/bin/sh", filepath.Join(dir, "sshd")).Run())
	// This script runs it in a file system of its own, whose mounts end with it.
	const contain = `set -e; mkdir root; mount -t tmpfs tmpfs root; cp sshd root
for d in usr bin lib lib64; do [ ! -d /$d ] || { mkdir root/$d; mount --bind -o ro /$d root/$d; }; done
exec chroot root /sshd "$@"`
	testbed.Check(t, os.WriteFile(filepath.Join(dir, "contain"), []byte(contain), 0o600))
	testbed.Check(t, errors.Join(os.Chmod(dir, 0o755), os.Symlink("/bin/sh", filepath.Join(dir, "sshd-link"))))
	return dir
}
