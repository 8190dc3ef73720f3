package e2e_test

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// holdLock starts a process that keeps the limiter's lock until the test ends.
func (r *rig) holdLock() *os.Process {
	holder := r.server.Command("flock", "--no-fork", filepath.Join(r.server.BPFFS, "xdplimit"), "sh", "-c", "echo locked; exec sleep 120")
	said, err := holder.StdoutPipe()
	testbed.Check(r.t, errors.Join(err, holder.Start()))
	r.t.Cleanup(func() { _, _ = holder.Process.Kill(), holder.Wait() })
	_, err = bufio.NewReader(said).ReadString('\n')
	testbed.Check(r.t, err)
	return holder.Process
}

func (r *rig) hasProgram(host *testbed.Host, name string) bool {
	device, err := host.Netlink.LinkByName(name)
	testbed.Check(r.t, err)
	return device.Attrs().Xdp != nil && device.Attrs().Xdp.Attached
}

func TestStoppedHolderOfTheLockIsNamed(t *testing.T) {
	r := newRig(t)
	r.run("attach eth0 --rate 10/day")
	holder := r.holdLock()
	testbed.Check(t, holder.Signal(syscall.SIGSTOP))
	for _, line := range []string{"detach", "set --rate 5/s"} {
		r.refuse(line, 1, fmt.Sprint("process ", holder.Pid), "stopped", "detach --force")
	}
	r.run("detach --force", "eth0: detached")
	r.wantAdmitted(sent, "198.51.100.1", 53)
}

func TestDetachSaysWhomItWaitsFor(t *testing.T) {
	r := newRig(t)
	r.run("attach eth0 --rate 10/day")
	holder, detach := r.holdLock(), r.server.Xdplimit(t, "detach")
	said, err := detach.StderrPipe()
	testbed.Check(t, errors.Join(err, detach.Start()))
	line, _ := bufio.NewReader(said).ReadString('\n')
	r.wantTexts("detach", line, []string{fmt.Sprint("process ", holder.Pid), "--force"})
	testbed.Check(t, errors.Join(holder.Kill(), detach.Wait()))
	r.wantAdmitted(sent, "198.51.100.1", 53)
}

func TestInterfaceFromAnotherNamespaceCanBeDetached(t *testing.T) {
	for _, renumbered := range []bool{false, true} {
		t.Run(fmt.Sprint("renumbered ", renumbered), func(t *testing.T) {
			r := newRig(t)
			r.server.Exec(t, "ip link add stays index 30 type veth peer name stays-peer")
			index := map[bool]int{false: 40, true: 30}[renumbered]
			var old lab.Lab
			defer old.Close()
			home, err := old.Namespace()
			testbed.Check(t, err)
			first := &testbed.Host{Host: &lab.Host{Namespace: home}, BPFFS: r.server.BPFFS, StateDir: t.TempDir()}
			first.Exec(t, fmt.Sprintf("ip link add v0 index %d type veth peer name v1 netns %s", index, r.client.Path()))
			first.Run(t, "attach", "v0", "--rate", "10/day")
			first.Exec(t, "ip link set v0 netns "+r.server.Path())
			testbed.Check(t, old.Close())

			r.refuse("status", 3, "v0", "another network namespace")
			r.run("detach", "v0: detached")
			if r.hasProgram(r.server, "v0") {
				t.Error("v0 is still filtered")
			}
			r.run("attach v0 --rate 10/day")
		})
	}
}

func TestAgentAttachesToTheSuccessorOfARenamedInterface(t *testing.T) {
	r := newRig(t)
	r.server.Exec(t, "ip link add v0 type veth peer name p0")
	r.startService("v0 --listen off")
	r.server.Exec(t, "ip link set v0 name old", "ip link add v0 type veth peer name p1")
	testbed.Eventually(t, "both to be filtered", func() bool { return len(r.status().Interfaces) == 2 })
	if !r.hasProgram(r.server, "v0") || !r.hasProgram(r.server, "old") {
		t.Errorf("want v0 and old filtered: %+v", r.status().Interfaces)
	}
	// The name no longer leads the agent anywhere, so a detach by hand holds.
	r.run("detach v0")
	r.server.In(t, func() error {
		interfaces, err := r.folder().Interfaces()
		if len(interfaces) != 1 || interfaces[0].FormerName != "" {
			t.Errorf("got %+v, want old alone, under its present name", interfaces)
		}
		return err
	})
}

func TestStateFolderOfAStrangerIsRefused(t *testing.T) {
	r := newRig(t)
	folder := filepath.Join(r.server.BPFFS, "xdplimit")
	testbed.Check(t, errors.Join(unix.Chmod(r.server.BPFFS, 0o1777), os.Mkdir(folder, 0o777), os.Chown(folder, 65534, 65534)))
	r.refuse("attach eth0 --rate 10/day", 1, "belongs to user 65534")
	if doctor := r.try("doctor eth0"); doctor.Status != 1 || !strings.Contains(doctor.Stdout, "belongs to user 65534") {
		t.Errorf("doctor says %+v", doctor)
	}
	testbed.Check(t, errors.Join(os.Remove(folder), os.Symlink(r.dir, folder), os.Lchown(folder, 65534, 65534)))
	r.refuse("attach eth0 --rate 10/day", 1, "belongs to user 65534")
	testbed.Check(t, os.Remove(folder))
	r.run("attach eth0 --rate 10/day")
}

func TestReadOnlyFileSystemIsToldAsItIs(t *testing.T) {
	r := newRig(t)
	r.run("attach eth0 --rate 10/day")
	testbed.Check(t, unix.Mount("", r.server.BPFFS, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	for _, line := range []string{"status", "set --rate 5/s", "attach eth0", "detach"} {
		r.refuse(line, 1, "read-only", "remount,rw")
	}
	testbed.Check(t, unix.Mount("", r.server.BPFFS, "", unix.MS_REMOUNT, ""))
	r.wantAdmitted(10, "198.51.100.1", 53)
}

func TestDetachTakesAnAlternativeName(t *testing.T) {
	r := newRig(t)
	r.server.Exec(t, "ip link property add dev eth0 altname enp0s31f6-and-then-some altname uplink")
	for _, name := range []string{"enp0s31f6-and-then-some", "uplink"} {
		r.run("attach " + name + " --rate 10/day")
		r.run("detach "+name, "eth0: detached")
	}
}

func TestFailureAfterTheSwapIsAWarning(t *testing.T) {
	r := newRig(t)
	r.run("attach eth0 --rate 10/day")
	testbed.Check(t, os.MkdirAll(r.folder().Path("manifest_stuck/inside"), 0o700))
	r.run("deny 198.51.100.1", "Warning: the change is in force", "manifest_stuck")
	r.wantAdmitted(0, "198.51.100.1", 53)
}

func TestRunningOutOfDescriptorsIsNoDetachAndNoDamage(t *testing.T) {
	r := newRig(t)
	r.run("attach eth0 --rate 10/day")
	for limit := 8; limit < 100; limit++ {
		cmd := r.server.Command("prlimit", fmt.Sprintf("--nofile=%d", limit), testbed.Binary(t), "set", "--rate", "11/day")
		cmd.Env = r.server.Environ()
		result := testbed.Finish(t, cmd)
		if result.Status == 0 {
			return
		}
		if result.Status != 1 || !strings.Contains(result.Stderr, "too many open files") || strings.Contains(result.Stderr, "damaged") {
			t.Fatalf("with %d descriptors: %+v", limit, result)
		}
	}
	t.Error("it never succeeded")
}

func TestOldVersionNumberAloneIsNoObstacle(t *testing.T) {
	r := newRig(t)
	for line, want := range map[string]string{"attach eth0 --rate 10/day": "attached", "doctor eth0": "which loads the program"} {
		cmd := r.server.Command("setarch", append([]string{"--uname-2.6", testbed.Binary(t)}, strings.Fields(line)...)...)
		cmd.Env = r.server.Environ()
		if result := testbed.Finish(t, cmd); result.Status != 0 || !strings.Contains(result.Stdout, want) {
			t.Errorf("%s on a kernel that calls itself 2.6: %+v", line, result)
		}
	}
	r.wantAdmitted(10, "198.51.100.1", 53)
}

func TestDoctorNamesTheDeviceWhoseGROMerges(t *testing.T) {
	r := newRig(t)
	r.server.Exec(t, "ip link add br0 type bridge", "ip link set eth0 master br0", "ethtool -K eth0 gro on")
	r.run("doctor br0", "GRO on eth0 merges", "ethtool -K eth0 gro off")
	r.server.Exec(t, "ethtool -K eth0 gro off")
	if report := r.run("doctor br0"); strings.Contains(report, "offloads") {
		t.Errorf("the remedy changed nothing:\n%s", report)
	}
}

func TestDoctorLooksAtTheDefaultRoutesInterface(t *testing.T) {
	r := newRig(t)
	r.server.Exec(t, "ip link add idle up type veth peer name idle-peer", "ip link set idle-peer up", "ip route add default via 192.0.2.2")
	if report := r.run("doctor", "eth0"); strings.Contains(report, "idle") {
		t.Errorf("want eth0 alone:\n%s", report)
	}
}

func TestAFailedAttachChangesNothing(t *testing.T) {
	r := newRig(t)
	r.server.Exec(t, "ip link add v0 index 40 type veth peer name p0", "ip link add v1 index 41 type veth peer name p1")
	r.run("attach eth0 --rate 10/day")
	before := r.run("policy") + fmt.Sprint(r.status().Interfaces)
	// A folder in a pin's place fails that step: the record of either link, or the commit.
	for _, pin := range []string{"interface_40", "interface_41", "manifest_2"} {
		testbed.Check(t, os.MkdirAll(r.folder().Path(pin+"/inside"), 0o700))
		r.refuse("attach eth0 v0 v1 --xdp generic --rate 20/day", 1, pin)
		testbed.Check(t, os.RemoveAll(r.folder().Path(pin)))
		if after := r.run("policy") + fmt.Sprint(r.status().Interfaces); after != before || r.hasProgram(r.server, "v0") || r.hasProgram(r.server, "v1") {
			t.Errorf("a failure at %s left a program on a new interface, or:\n%s", pin, after)
		}
	}
	r.wantAdmitted(10, "198.51.100.1", 53)
}
