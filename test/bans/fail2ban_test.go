package bans

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// The name is longer than a tag may be.
const weekJail = "those-who-come-back-again-and-again-for-a-week"

// fail2ban is Debian's fail2ban with the packaged action, in a folder of its own.
type fail2ban struct {
	*server
	dir string
}

func startFail2ban(t *testing.T, s *server) *fail2ban {
	dir, err := os.MkdirTemp("", "fail2ban") // a test's own is too long a path for a socket
	testbed.Check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	action, err := os.ReadFile("../../packaging/fail2ban.conf")
	testbed.Check(t, errors.Join(err, os.CopyFS(dir, os.DirFS("/etc/fail2ban")), os.RemoveAll(filepath.Join(dir, "jail.d")),
		os.Symlink(testbed.Binary(t), filepath.Join(dir, "xdplimit"))))
	jail := "[%s]\nenabled = true\nfilter =\nfailregex = failure from <ADDR>\nbackend = polling\nlogpath = " + dir + "/app.log\nbantime = %s\n"
	for name, text := range map[string]string{
		"app.log": "", "action.d/xdplimit.conf": string(action),
		"fail2ban.local": fmt.Sprintf("[DEFAULT]\nlogtarget = %s/log\nsocket = %[1]s/socket\npidfile = %[1]s/pid\ndbfile = None\n", dir),
		"jail.local":     "[DEFAULT]\nbanaction = xdplimit\n" + fmt.Sprintf(jail, "short", "3") + fmt.Sprintf(jail, weekJail, "1w"),
	} {
		testbed.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}

	f := &fail2ban{s, dir}
	process := f.command("fail2ban-server", "-f", "start")
	testbed.Check(t, process.Start())
	t.Cleanup(func() {
		_ = process.Process.Kill() // it may have ended already
		_ = process.Wait()         // reports the kill
		if t.Failed() {
			t.Log(f.log())
		}
	})
	testbed.Eventually(t, "both jails to start", func() bool { return strings.Count(f.log(), "' started") == 2 })
	return f
}

func (f *fail2ban) command(program string, args ...string) *lab.Cmd {
	cmd := f.Command(program, append([]string{"-c", f.dir, "-s", filepath.Join(f.dir, "socket")}, args...)...)
	cmd.Env = append(f.Environ(), "PATH="+f.dir+":"+os.Getenv("PATH"))
	return cmd
}

func (f *fail2ban) tell(args ...string) {
	f.t.Helper()
	if got := testbed.Finish(f.t, f.command("fail2ban-client", args...)); got.Status != 0 {
		f.t.Fatalf("fail2ban-client %s: %+v", args, got)
	}
}

func (f *fail2ban) log() string {
	text, _ := os.ReadFile(filepath.Join(f.dir, "log")) // absent at first
	return string(text)
}

func TestFail2banWithTwoJailsKeepsTheLongerBan(t *testing.T) {
	t.Parallel()
	f := startFail2ban(t, newServer(t))
	week := "198.51.100.7/32 " + weekJail[:40]
	f.run(0, "ban 198.51.100.9", "")
	f.tell("set", weekJail, "banip", "198.51.100.7")
	f.tell("set", "short", "banip", "198.51.100.7")
	testbed.Eventually(t, "the short jail to lift its ban", func() bool { return strings.Contains(f.log(), "[short] Unban 198.51.100.7") })

	// A jail runs its actions in turn, so once this ban shows, the unban has run.
	f.tell("set", "short", "bantime", "3600")
	f.tell("set", "short", "banip", "198.51.100.8")
	testbed.Eventually(t, "the next ban", func() bool { return slices.Contains(f.bans(), "198.51.100.8/32 short") })
	f.wantBans(week, "198.51.100.8/32 short", "198.51.100.9/32")
	f.wantHeard("198.51.100.7", false)

	// Two addresses of one /64: lifting one leaves the other banned.
	f.tell("set", "short", "banip", "3fff::1", "3fff::2")
	testbed.Eventually(t, "both addresses", func() bool { return len(f.bans()) == 6 })
	f.tell("set", "short", "unbanip", "3fff::1")
	f.wantBans(week, "198.51.100.8/32 short", "198.51.100.9/32", "3fff::2/128 short/128")

	f.tell("stop", "short")
	f.wantBans(week, "198.51.100.9/32")
	f.tell("unban", "198.51.100.7")
	f.wantBans("198.51.100.9/32")
	f.wantHeard("198.51.100.7", true)
	if strings.Contains(f.log(), "ERROR") {
		t.Error("fail2ban logged an error")
	}
}
