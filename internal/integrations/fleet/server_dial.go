package fleet

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
)

// dial notes each address that it reaches, for the lock-out guard.
func (s *server) dial(ctx context.Context, network, address string) (net.Conn, error) {
	dial := (&net.Dialer{Timeout: dialTimeout}).DialContext
	if s.tls != nil {
		dial = s.dialTLS
	}
	conn, err := dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	if remote, ok := conn.RemoteAddr().(*net.TCPAddr); ok {
		s.remember(remote.AddrPort())
	}
	return conn, nil
}

// dialTLS makes a server prove the name by which it is dialled. A server that Cluster
// or Sentinel announced may prove a name in the URL instead, since they announce IP
// addresses by default, and certificates seldom list those.
func (s *server) dialTLS(ctx context.Context, network, address string) (net.Conn, error) {
	config, err := s.tls.load()
	if err != nil {
		return nil, err
	}
	dialer := &tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: config}
	conn, err := dialer.DialContext(ctx, network, address)
	mismatch, ok := errors.AsType[x509.HostnameError](err)
	if !ok || slices.Contains(s.named, address) {
		return conn, err
	}
	for _, named := range s.named {
		if name, _, _ := net.SplitHostPort(named); mismatch.Certificate.VerifyHostname(name) == nil {
			config.ServerName = name
			return dialer.DialContext(ctx, network, address)
		}
	}
	return nil, err
}

func (s *server) remember(address netip.AddrPort) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reached[netip.AddrPortFrom(address.Addr().Unmap(), address.Port())] = true
}

func (s *server) addresses(ctx context.Context) []netip.AddrPort {
	for _, address := range s.named {
		// A name that does not resolve now is covered by what it last resolved to.
		host, portText, _ := net.SplitHostPort(address)
		port, _ := strconv.ParseUint(portText, 10, 16)
		resolved, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		for _, ip := range resolved {
			s.remember(netip.AddrPortFrom(ip, uint16(port)))
		}
	}
	return s.known()
}

func (s *server) known() []netip.AddrPort {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Keys(s.reached), netip.AddrPort.Compare)
}
