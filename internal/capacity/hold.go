package capacity

import (
	"net/netip"
	"slices"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// unlimited is the rate of a hold that refuses nothing yet. The kernel
// counts what a socket drops, but not what it receives.
const unlimited = policy.MaxPacketRate

// Hold is a rate for a service, with its evidence. The zero service is the whole host.
type Hold struct {
	sockets.Service
	Addresses netip.Prefix `json:"addresses,omitzero"` // invalid for all
	Requests  bool         `json:"requests,omitempty"` // as well as new connections
	Rate      float64      `json:"packets_per_second"`
	Serves    float64      `json:"serves_per_second"`
	Lost      float64      `json:"lost_share"` // when the hold began
	Sign      string       `json:"evidence"`

	wary, standby bool
}

// HoldOf returns the hold that a bucket is for, without its evidence.
func HoldOf(b control.Hold) Hold {
	return Hold{Service: sockets.Service{Protocol: b.Protocol, Port: b.Port}, Addresses: b.Addresses, Requests: b.Requests, Rate: b.Rate}
}

// Bucket returns the hold as the limiter takes it.
func (h Hold) Bucket() control.Hold {
	return control.Hold{
		Protocol: h.Protocol, Port: h.Port, Addresses: h.Addresses, SYN: h.Protocol == policy.TCP, Requests: h.Requests,
		Rate: h.Rate, Wary: h.wary, Standby: h.standby,
	}
}

// Idle reports that the hold refuses nothing. It only counts, or stands by.
func (h Hold) Idle() bool { return h.Rate >= unlimited || h.standby }

// Name says what is held.
func (h Hold) Name() string {
	name := h.String()
	switch {
	case h.Port == 0:
		return "the host"
	case h.Requests:
		name = "requests to " + name
	case h.Protocol == policy.TCP:
		name = "new connections to " + name
	}
	switch {
	case h.Addresses.IsSingleIP():
		return name + " at " + h.Addresses.Addr().String()
	case h.Addresses.IsValid():
		return name + " in " + h.Addresses.String()
	}
	return name
}

// mostNeeded keeps as many holds as the limiter has room for, and first those that refuse.
func mostNeeded(holds []Hold) []Hold {
	refusing, idle := slices.DeleteFunc(slices.Clone(holds), Hold.Idle), slices.DeleteFunc(holds, func(h Hold) bool { return !h.Idle() })
	holds = slices.Concat(refusing, idle)
	return holds[:min(len(holds), maps.MaxHolds)]
}
