package agent

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// startCrowdSec runs Debian's Local API on a host, and returns its cscli. The package is only
// unpacked, because its scripts register the machine with CrowdSec's central service.
func startCrowdSec(b *testing.B, host *testbed.Host) (cscli func(command string) string) {
	dir := b.TempDir()
	unpack := exec.Command("sh", "-c", "apt-get download crowdsec && dpkg -x crowdsec_*.deb . && mkdir hub && echo {} >hub/.index.json")
	unpack.Dir = dir
	if output, err := unpack.CombinedOutput(); err != nil {
		b.Fatalf("fetch crowdsec: %v\n%s", err, output)
	}
	config := writeFile(b, filepath.Join(dir, "config.yaml"), strings.ReplaceAll(`
common: {log_media: stdout, log_level: warning}
config_paths: {config_dir: DIR/etc/crowdsec, data_dir: DIR, hub_dir: DIR/hub, index_path: DIR/hub/.index.json,
  simulation_path: DIR/etc/crowdsec/simulation.yaml, notification_dir: DIR, plugin_dir: DIR}
cscli: {output: raw}
db_config: {type: sqlite, db_path: DIR/crowdsec.db, use_wal: true}
api:
  client: {credentials_path: DIR/machine.yaml}
  server: {listen_uri: "127.0.0.1:8080", profiles_path: DIR/etc/crowdsec/profiles.yaml, console_path: DIR/console.yaml}
`, "DIR", dir))
	writeFile(b, filepath.Join(dir, "machine.yaml"), "url: http://127.0.0.1:8080")
	cscli = func(command string) string { return host.Exec(b, dir+"/usr/bin/cscli -c "+config+" "+command) }
	cscli("machines add --auto --file " + dir + "/machine.yaml")
	startService(b, host, host.Command(dir+"/usr/bin/crowdsec", "-c", config, "-no-cs"))
	testbed.Eventually(b, "CrowdSec to answer", func() bool {
		status, _ := host.Request(b, http.MethodGet, "http://127.0.0.1:8080/health")
		return status == http.StatusOK
	})
	return cscli
}

// BenchmarkCrowdSec reports how soon after the agent is ready a real CrowdSec's 50,000 decisions
// are in force. Then it checks that overlapping decisions end rightly.
func BenchmarkCrowdSec(b *testing.B) {
	const batches, batch = 50, 1000
	host, _ := testbed.Pair(b)
	cscli := startCrowdSec(b, host)
	key := cscli("bouncers add xdplimit")
	all := strings.Fields(addresses(batches * batch))
	for i := range batches {
		rows := "value\n" + strings.Join(all[i*batch:][:batch], "\n")
		cscli("decisions import -i " + writeFile(b, filepath.Join(b.TempDir(), "decisions.csv"), rows))
	}

	var took time.Duration
	for range b.N {
		agent, start := startBouncer(b, host, key), time.Now()
		agent.awaitLog("following CrowdSec")
		b.ReportMetric(time.Since(start).Seconds(), "s-to-answer")
		testbed.Eventually(b, "the bans", func() bool {
			var status page.StatusReport
			host.JSON(b, &struct{ Bans any }{&status.Bans}, "status")
			return status.Bans.ByHand == len(all)
		})
		took += time.Since(start)
		agent.stop(syscall.SIGTERM)
		host.Run(b, "detach")
	}
	b.ReportMetric(took.Seconds()/float64(b.N), "s-to-be-in-force")
	b.ReportMetric(0, "ns/op")

	startBouncer(b, host, key).awaitLog("following CrowdSec")
	for _, flags := range []string{"-i 198.51.100.7 -d 4h", "-i 198.51.100.7 -d 1h", "-r 198.51.100.0/24 -d 2h", "-i 198.18.0.1 -t captcha"} {
		cscli("decisions add " + flags)
	}
	awaitBans(b, host, "198.51.100.7/32 crowdsec 4", "198.51.100.0/24 crowdsec 2")
	cscli(fmt.Sprint("decisions delete --id ", len(all)+1))
	awaitBans(b, host, "198.51.100.7/32 crowdsec 1", "198.51.100.0/24 crowdsec 2")
	cscli(fmt.Sprint("decisions delete --id ", len(all)+3))
	awaitBans(b, host, "198.51.100.7/32 crowdsec 1")
	cscli(fmt.Sprint("decisions delete --id ", len(all)+2))
	awaitBans(b, host)
}
