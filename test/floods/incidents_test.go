package floods

import (
	"encoding/json"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/observe/incident"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func TestIncidents(t *testing.T) {
	t.Parallel()
	together(t, map[string]func(*testing.T){
		"told": floodIsTold, "bans": bansAreTold, "full disk": fullDisk, "suggest": suggestFromHost,
		"transfers": transfersAreNoFlood, "reboot": clientsAreToldOfAndOutlastAReboot,
	})
}

type message struct {
	Event, Text string
	Time        time.Time
	Incident    incident.Incident
	Bans        incident.Bans
}

// startWebhook serves on the client. Requests for /hang get no answer.
func (r *rig) startWebhook() (url string, next func() message) {
	var listener net.Listener
	r.client.In(r.t, func() (err error) { listener, err = net.Listen("tcp", r.client.IPv4.String()+":0"); return err })
	messages := make(chan message, 100)
	server := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		var m message
		if strings.HasPrefix(request.URL.Path, "/hang") {
			<-r.t.Context().Done()
		} else if json.NewDecoder(request.Body).Decode(&m) == nil {
			messages <- m
		}
	})}
	r.background(server, func() { _ = server.Serve(listener) })
	return "http://" + listener.Addr().String(), func() message {
		testbed.Eventually(r.t, "a message", func() bool { return len(messages) > 0 })
		return <-messages
	}
}

func (r *rig) incidents() []incident.Incident {
	var list struct{ Incidents []incident.Incident }
	r.server.JSON(r.t, &list, "incidents")
	return list.Incidents
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

// floodIsTold has pulses of forged packets that no limit drops, and a restart between them.
func floodIsTold(t *testing.T) {
	const policy = "rules: [{name: default, limits: [{rate: 1000/s}]}]"
	r := newRig(t)
	url, next := r.startWebhook()
	r.startAgent(policy, "--notify", url+"/hang/SECRET", "--notify", "http://192.0.2.2:1/SECRET", "--notify", url+"/SECRET")
	r.startClients(2, 10) // they are the heaviest sources, and must not be named
	flood := r.forge(4000, 40*time.Second)
	began := next()
	if took := began.Time.Sub(began.Incident.Start); took > 5*time.Second || began.Event != "flood_began" || len(began.Incident.Sources) > 0 {
		t.Errorf("after %s came %+v", took, began)
	}
	wantAll(t, began.Text, "udp/53 at 192.0.2.1", "packets/s", "none dropped", "many or forged", began.Incident.ID)
	flood.Stop()
	r.awaitLog("cannot notify")
	r.stopAgent(syscall.SIGTERM)
	if wantAll(t, r.log(), `msg="flood began"`, `victim="udp/53 at 192.0.2.1"`); strings.Contains(r.log(), "SECRET") {
		t.Error("the log has the URL's secret")
	}

	time.Sleep(3 * time.Second)
	r.startAgent(policy)
	r.forge(4000, 40*time.Second)
	r.awaitLog("flood resumed")
	r.stopAgent(syscall.SIGTERM)
	r.server.Run(t, "detach")
	all := r.incidents()
	if len(all) != 1 || all[0].Version != 1 || all[0].Pulses < 2 || all[0].Peak.Packets < 2000 || all[0].ID != began.Incident.ID {
		t.Fatalf("incidents: %+v", all)
	}
	wantAll(t, r.server.Run(t, "incidents", all[0].ID), "udp/53 at 192.0.2.1", "pulses", "rule: default", "█")
	wantAll(t, r.server.Run(t, "suggest", all[0].Capture), "ports: [53]")
	files, _ := filepath.Glob(r.server.StateDir + "/incidents/*")
	for _, path := range append(files, filepath.Dir(all[0].Capture)) {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("others can read %s: %v", path, err)
		}
	}
}

// transfersAreNoFlood has a download to a port that the host chose, and an upload to an address behind it.
func transfersAreNoFlood(t *testing.T) {
	r := newRig(t)
	r.startAgent("rules: [{name: default, limits: [{rate: 1M/s}]}]")
	download := r.client.UDP(r.server.Host, 6000)
	download.Length = 1400
	upload, junk := download, download
	upload.Destination, upload.Port, junk.Port = netip.MustParseAddr("192.0.2.77"), 6001, 9
	var conn net.Conn
	r.server.In(t, func() (err error) {
		conn, err = net.DialUDP("udp", &net.UDPAddr{Port: 6000}, net.UDPAddrFromAddrPort(netip.AddrPortFrom(download.Source, download.SourcePort)))
		return err
	})
	defer conn.Close()
	r.client.StartFlood(t, lab.Flood{Packet: download, Rate: 3000, For: 40 * time.Second})
	r.client.StartFlood(t, lab.Flood{Packet: upload, Rate: 3000, For: 40 * time.Second})
	if time.Sleep(4 * time.Second); strings.Contains(r.log(), "flood began") {
		t.Fatal("the transfers began an incident")
	}
	r.client.StartFlood(t, lab.Flood{Packet: junk, Rate: 3000, For: 30 * time.Second})
	r.awaitLog(`victim="udp/9 at 192.0.2.1"`)
}

func bansAreTold(t *testing.T) {
	r := newRig(t)
	events := filepath.Join(t.TempDir(), "events")
	r.startAgent("rules: [{name: dns, ports: [53], limits: [{rate: 10/s}], ban: {after: 100, within: 10s, for: 1h}}]",
		"--on-event", r.write("hook", "#!/bin/sh\ncat >>"+events))
	r.client.StartFlood(t, lab.Flood{Packet: r.client.UDP(r.server.Host, port), Rate: 3000, For: 20 * time.Second})
	var told []byte
	testbed.Eventually(t, "two events", func() bool { told, _ = os.ReadFile(events); return strings.Count(string(told), "\n") == 2 })
	wantAll(t, string(told), `"event":"banned"`, "192.0.2.2 by rule dns", `"event":"flood_began"`)
	r.stopAgent(syscall.SIGTERM)
	wantAll(t, r.server.Run(t, "incidents", "last"), "sources: 192.0.2.2 (100%)", "banned: 1 source (192.0.2.2 by rule dns)", "dropped")
	wantAll(t, r.log(), "dropped_packets=")
}

func fullDisk(t *testing.T) {
	r := newRig(t)
	r.server.StateDir = t.TempDir()
	testbed.Check(t, unix.Mount("tmpfs", r.server.StateDir, "tmpfs", 0, "size=512k"))
	t.Cleanup(func() { testbed.Check(t, unix.Unmount(r.server.StateDir, unix.MNT_DETACH)) })
	filler := filepath.Join(r.server.StateDir, "filler")
	testbed.Check(t, os.WriteFile(filler, make([]byte, 512<<10), 0o600))
	url, next := r.startWebhook()
	r.startAgent("rules: [{name: default, limits: [{rate: 10/s}]}]", "--notify", url)
	r.client.StartFlood(t, lab.Flood{Packet: r.client.UDP(r.server.Host, port), Rate: 3000, For: 40 * time.Second})
	r.awaitLog("no space left on device")
	if m := next(); m.Incident.Dropped == 0 || len(r.incidents()) != 0 {
		t.Errorf("the message is %+v, and the incidents are %+v", m, r.incidents())
	}
	testbed.Check(t, os.Remove(filler))
	r.awaitLog("recorded again")
	if all := r.incidents(); len(all) != 1 || strings.Count(r.log(), "cannot record") != 1 {
		t.Errorf("incidents: %+v", all)
	}
}
