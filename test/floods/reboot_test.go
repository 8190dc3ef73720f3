package floods

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func clientsAreToldOfAndOutlastAReboot(t *testing.T) {
	const policy = "capacity: [{rate: 1000/s, burst: 200}]"
	r := newRig(t)
	r.startEcho(100_000, 1<<20)
	r.startAgent(policy)
	clients := r.startClients(5, 100)
	time.Sleep(11 * time.Second) // of calm
	wantAll(t, r.server.Run(t, "status"), "No overload", "Nothing to do")
	r.forge(10_000, 40*time.Second)
	r.awaitLog("flood began")
	during := time.Now().Add(-time.Second).Format(time.RFC3339Nano)
	testbed.Eventually(t, "the incident to be saved", func() bool { return len(r.incidents()) > 0 })
	for _, command := range []string{"status", "top --once --window 1s", "incidents last"} {
		first, _, _ := strings.Cut(r.server.Run(t, strings.Fields(command)...), "\n")
		wantAll(t, first, "Regular clients: ", "served. New clients: ", "Flood: ")
	}
	if i := r.incidents()[0]; len(i.Timeline.Clients) != len(i.Timeline.Points) || !strings.Contains(i.Evidence, "the capacity ran short") {
		t.Errorf("the incident is %+v", i)
	}
	wantAll(t, r.server.Run(t, "why", "192.0.2.100", "--port", "53", "--at", during), "pass (within)", "only likely", "Regular clients: ")

	// A power cut leaves the state folder as it is now, and nothing else.
	r.stopAgent(syscall.SIGKILL)
	saved := filepath.Join(t.TempDir(), "saved")
	testbed.Check(t, os.CopyFS(saved, os.DirFS(r.server.StateDir)))
	r.server.Run(t, "detach")
	r.server.StateDir = saved
	r.startAgent(policy)
	kept := clients.answeredIn(2 * time.Second)
	var status control.Status
	if r.server.JSON(t, &status, "status"); kept < 0.95 || status.Ranks["known"].Admitted < 100 {
		t.Errorf("after the reboot clients got %.0f%%, and the ranks are %v", 100*kept, status.Ranks)
	}
}
