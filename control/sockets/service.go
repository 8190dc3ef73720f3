package sockets

import (
	"cmp"
	"strconv"

	"github.com/xdplimit/xdplimit/policy"
)

// Service is a port of one protocol, at any address of the host.
type Service struct {
	Protocol int    `json:"protocol"`
	Port     uint16 `json:"port"`
}

// Service returns the service that the socket is part of.
func (s Socket) Service() Service { return Service{s.Protocol, s.Local.Port()} }

// String gives udp/53, or the protocol alone if there is no port.
func (s Service) String() string {
	name := policy.ProtocolName(s.Protocol)
	if name == strconv.Itoa(s.Protocol) {
		name = "protocol " + name
	}
	if s.Port == 0 {
		return name
	}
	return name + "/" + strconv.Itoa(int(s.Port))
}

// Compare orders services by port.
func (s Service) Compare(other Service) int {
	return cmp.Or(cmp.Compare(s.Port, other.Port), cmp.Compare(s.Protocol, other.Protocol))
}
