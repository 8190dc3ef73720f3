package why

import (
	"net/netip"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/policy"
)

// limiting leaves out the holds that only measure a service.
func limiting(all []control.LiveHold) (holds []control.Hold) {
	for _, hold := range all {
		if hold.Rate < policy.MaxPacketRate {
			holds = append(holds, hold.Hold)
		}
	}
	return holds
}

// holdOn returns the lowest hold that a packet meets, or nil.
func holdOn(p *Packet, all []control.LiveHold) (lowest *control.Hold) {
	flow := frame.Parse(p.frame, len(p.frame))
	for _, hold := range limiting(all) {
		if hold.Meets(&flow) && (lowest == nil || hold.Rate < lowest.Rate) {
			lowest = &hold
		}
	}
	return lowest
}

// heldServices returns the conditions of each service that is held.
func heldServices(all []control.LiveHold) (services []*policy.Conditions) {
	for _, hold := range limiting(all) {
		if hold.Port != 0 {
			services = append(services, &policy.Conditions{
				Protocols: []int{hold.Protocol}, Ports: []policy.PortRange{{First: hold.Port, Last: hold.Port}},
			})
		}
	}
	return services
}

// heldAddress returns an address at which the question's packet may meet a hold, if there is one.
func (q *Question) heldAddress(all []control.LiveHold) netip.Addr {
	for _, hold := range limiting(all) {
		atPort := len(q.Given.Ports) == 0 || q.Given.Ports[0].First == hold.Port
		if address := hold.Addresses.Addr(); atPort && hold.Addresses.IsSingleIP() && address.Is4() == q.Source.Is4() {
			return address
		}
	}
	return netip.Addr{}
}
