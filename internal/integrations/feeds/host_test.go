package feeds

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go4.org/netipx"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/policy"
)

// answer gives the records of each type as text. "fail" is a server failure.
type answer map[dnsmessage.Type]string

func serveDNS(conn net.PacketConn, current *atomic.Pointer[answer]) {
	for buffer := make([]byte, 1500); ; {
		n, peer, err := conn.ReadFrom(buffer)
		var m dnsmessage.Message
		if err != nil || m.Unpack(buffer[:n]) != nil {
			return
		}
		m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
		header := dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET}
		for word := range strings.FieldsSeq((*current.Load())[m.Questions[0].Type]) {
			switch addr, err := netip.ParseAddr(word); {
			case err != nil:
				m.RCode = dnsmessage.RCodeServerFailure
			case addr.Is4():
				m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: addr.As4()}})
			default:
				m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: addr.As16()}})
			}
		}
		reply, _ := m.Pack()
		_, _ = conn.WriteTo(reply, peer)
	}
}

func TestAHostIsFollowedAndOutlastsItsDNS(t *testing.T) {
	server, client := testbed.Pair(t)
	address := netip.AddrPortFrom(server.IPv4, 53).String()
	var conn net.PacketConn
	if err := server.Do(func() (err error) { conn, err = net.ListenPacket("udp", address); return err }); err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	var current atomic.Pointer[answer]
	go serveDNS(conn, &current)

	r := newRig(t)
	r.status.Policy.Deny[0].URL, r.status.Policy.Deny[0].Every = "dns:office.example.com", time.Minute
	r.keeper.Fetcher.resolver = &net.Resolver{PreferGo: true, StrictErrors: strict.StrictErrors, Dial: func(context.Context, string, string) (c net.Conn, _ error) {
		err := client.Do(func() (err error) { c, err = net.Dial("udp", address); return err })
		return c, err
	}}
	const a, aaaa, both = dnsmessage.TypeA, dnsmessage.TypeAAAA, "192.0.2.2 192.0.2.3 2001:db8::1"
	for _, step := range []struct {
		answer answer
		want   string
		stale  bool
	}{
		{answer{a: "192.0.2.1"}, "192.0.2.1", false},
		{answer{a: "192.0.2.3 192.0.2.2", aaaa: "2001:db8::1"}, both, false},
		{answer{a: "192.0.2.2", aaaa: "fail"}, both, true},
		{answer{}, both, true},
		{answer{a: "0.0.0.0", aaaa: "::"}, both, true},
		{answer{aaaa: "2001:db8::2"}, "2001:db8::2", false},
	} {
		current.Store(&step.answer)
		r.now = r.now.Add(time.Minute + time.Second)
		r.keeper.Look(t.Context(), r.now, &r.status)
		r.keeper.Wait()
		var got []string
		_ = r.status.Policy.Deny[0].Addresses.Each(func(entry netipx.IPRange) { got = append(got, policy.FormatRange(entry)) })
		if stale := r.keeper.States()["office.example.com"].Stale; strings.Join(got, " ") != step.want || stale != step.stale {
			t.Errorf("after %v the list has %s, and stale is %t", step.answer, got, stale)
		}
	}
}
