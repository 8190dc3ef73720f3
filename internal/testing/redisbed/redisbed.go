// Package redisbed runs real Redis servers for tests. Each ends with its test.
package redisbed

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// Server is a redis-server process.
type Server struct {
	// Admin talks to the server over Socket, from any namespace.
	Admin  *redis.Client
	Socket string

	t       testing.TB
	command func() (cmd *exec.Cmd, start func() error)
	cmd     *exec.Cmd
	ended   chan struct{} // closed with the test
}

// Start runs a server in this process's namespace. Without a "port" among the
// lines of configuration, it listens on its Socket only.
func Start(t testing.TB, config ...string) *Server {
	t.Helper()
	s, args := prepare(t, append([]string{"bind 127.0.0.1"}, config...))
	s.command = func() (*exec.Cmd, func() error) {
		cmd := exec.Command("redis-server", args...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		return cmd, func() error { return startOnHeldThread(cmd, s.ended) }
	}
	s.Restart()
	return s
}

// startOnHeldThread keeps the starting thread to itself until release. The parent-death signal comes
// when that thread ends, and Go ends any thread that a goroutine leaves locked.
func startOnHeldThread(cmd *exec.Cmd, release <-chan struct{}) error {
	started := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		started <- cmd.Start()
		<-release
	}()
	return <-started
}

// StartIn runs a server in a throwaway namespace, open to its neighbours.
func StartIn(t testing.TB, namespace *lab.Namespace, config ...string) *Server {
	t.Helper()
	s, args := prepare(t, append([]string{"protected-mode no"}, config...))
	s.command = func() (*exec.Cmd, func() error) {
		cmd := namespace.Command("redis-server", args...)
		return cmd.Cmd, cmd.Start
	}
	s.Restart()
	return s
}

func prepare(t testing.TB, config []string) (*Server, []string) {
	logging.Disable()
	dir, err := os.MkdirTemp("", "redis") // a test's own is too long a path for a socket
	testbed.Check(t, err)
	s := &Server{t: t, Socket: filepath.Join(dir, "socket"), ended: make(chan struct{})}
	s.Admin = redis.NewClient(&redis.Options{Network: "unix", Addr: s.Socket, MaxRetries: 1, DialerRetries: 1})
	t.Cleanup(func() {
		s.Admin.Close()
		s.Kill()
		close(s.ended)
		if log, _ := os.ReadFile(filepath.Join(dir, "log")); t.Failed() {
			lines := bytes.Split(bytes.TrimSpace(log), []byte("\n"))
			t.Logf("the last word of redis-server: %s", lines[len(lines)-1])
		}
		os.RemoveAll(dir)
	})

	text := strings.Join(append([]string{"port 0", `save ""`, "dir " + dir, "logfile log", "unixsocket " + s.Socket}, config...), "\n")
	args := []string{filepath.Join(dir, "redis.conf")}
	testbed.Check(t, os.WriteFile(args[0], []byte(text+"\n"), 0o600))
	if strings.Contains(text, "\nsentinel ") {
		args = append(args, "--sentinel")
	}
	return s, args
}

// URL leads to the server's Socket.
func (s *Server) URL() string { return "unix://" + s.Socket }

// Restart starts the server, empty, after Kill.
func (s *Server) Restart() {
	s.t.Helper()
	cmd, start := s.command()
	testbed.Check(s.t, start())
	s.cmd = cmd
	testbed.Eventually(s.t, "redis-server listens", func() bool {
		conn, err := net.Dial("unix", s.Socket)
		return err == nil && conn.Close() == nil
	})
}

// Kill ends the server without warning.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill() // it may have ended already
		_ = s.cmd.Wait()         // reports the kill
		s.cmd = nil
	}
}

// Freeze stops the server, which leaves its connections open and unanswered.
func (s *Server) Freeze() { testbed.Check(s.t, s.cmd.Process.Signal(syscall.SIGSTOP)) }

// Thaw undoes Freeze.
func (s *Server) Thaw() { testbed.Check(s.t, s.cmd.Process.Signal(syscall.SIGCONT)) }

// Do runs a command that must succeed, and returns its answer as text.
func (s *Server) Do(args ...any) string {
	s.t.Helper()
	answer, err := s.Admin.Do(context.Background(), args...).Result()
	testbed.Check(s.t, err)
	return fmt.Sprint(answer)
}

// Info returns a number from the INFO command.
func (s *Server) Info(name string) float64 {
	s.t.Helper()
	_, rest, _ := strings.Cut(s.Do("INFO"), "\n"+name+":")
	text, _, _ := strings.Cut(rest, "\r")
	n, err := strconv.ParseFloat(text, 64)
	testbed.Check(s.t, err)
	return n
}

// Calls returns how often a command has been run.
func (s *Server) Calls(command string) (calls float64) {
	s.t.Helper()
	_, rest, found := strings.Cut(s.Do("INFO", "commandstats"), "cmdstat_"+command+":calls=")
	if !found {
		return 0
	}
	_, err := fmt.Sscanf(rest, "%f,", &calls)
	testbed.Check(s.t, err)
	return calls
}

// FreePort keeps a TCP port of loopback for the length of a test. Its socket is bound but does not
// listen, so the kernel gives the port to nobody else, while a server that asks for it gets it.
func FreePort(t testing.TB) string {
	t.Helper()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	testbed.Check(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	testbed.Check(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	testbed.Check(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	address, err := unix.Getsockname(fd)
	testbed.Check(t, err)
	return strconv.Itoa(address.(*unix.SockaddrInet4).Port)
}
