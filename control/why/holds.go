package why

import (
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
