package observing

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
)

func TestWhyAndDropKnowDNS(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	zones := s.save("zones.txt", "\ufeffDomain\r\nExample.COM.\r\n\r\nexample.org # old\r\n")
	s.attach("rules: [{name: ours, dns_name: [{file: " + zones + "}], truncate: true, limits: [{per: domain, rate: 1/day}]}]")
	expectWords(t, s.run("why 198.51.100.7 --dns-name www.example.com"), "pass (within)", "a DNS query for www.example.com, type a,", "Rule ours matches")

	query := s.udp("198.51.100.7", 53)
	query.Payload = dns.Question{Name: "\x07example\x03com", Type: dns.A}.Query(1)
	s.send(query, 2)
	s.run("set ours --per source --rate 1000/s") // the names outlast a change, and the bucket too
	expectWords(t, s.run("why 203.0.113.1 --dns-name mail.example.com"), "drop (truncated)", "the queries under example.com have used up")

	s.run("drop --dns-name example.org --dns-type ANY,txt --for 1h")
	expectWords(t, s.run("why 203.0.113.1 --dns-name a.b.example.org --dns-type 255"), "drop (action)", "DNS name example.org DNS type any, txt")
	expectWords(t, s.run("why 203.0.113.1 --dns-name a.b.example.org"), "pass (within)")
	expectWords(t, s.run("policy"), "- file: "+zones)
}

func TestTopAndReplayNameTheFloodedDomain(t *testing.T) {
	t.Parallel()
	s, n := newScene(t).attach("capacity: [{rate: 100/s}]"), 0
	s.client.StartFlood(t, lab.Flood{Packet: s.udp("198.51.100.7", 53), Rate: 2000, For: 30 * time.Second, Vary: func(p *frame.Packet) {
		n++
		p.Payload = dns.Question{Name: dns.Name(fmt.Sprintf("\x06%06d\x04\x1b[2J\x02co\x02uk", n)), Type: 16}.Query(1)
	}})
	s.run("capture --count 200 --write " + s.path("flood.pcapng"))
	const domain = `\027\0912j.co.uk`
	top, replay := s.run("top --once --window 1s"), s.run("replay "+s.path("flood.pcapng"))
	expectWords(t, top, "DOMAIN", domain, "DNS TYPE", "txt")
	expectWords(t, replay, "domain: "+domain, "dns type: txt")
	if strings.Contains(top+replay, "\x1b") {
		t.Error("a name reached the terminal as it was sent")
	}
}
