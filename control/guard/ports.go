package guard

import (
	"fmt"
	"slices"

	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/policy"
)

const usualSSHPort = 22

// AdminPorts returns 22, the ports that sshd listens on, a Kubernetes node's, and
// those at which administrators' sessions arrive, before any redirect.
//
// A port found earlier stays until another program listens there. Otherwise a
// redirected port would be lost at logout, just before it is needed for a login.
func (look *Look) AdminPorts(earlier ...policy.PortRange) ([]policy.PortRange, error) {
	h, err := look.read()
	if err != nil {
		return nil, fmt.Errorf("find the admin ports: %w", err)
	}
	var ports []policy.PortRange
	for _, port := range append(h.sshPorts(), h.nodePorts()...) {
		ports = append(ports, policy.Only(port))
	}
	for _, session := range h.sessions() {
		ports = append(ports, policy.Only(session.Local.Port()))
	}
	for _, r := range earlier {
		for port := int(r.First); port <= int(r.Last); port++ {
			if !h.servesOtherwise(uint16(port)) {
				ports = append(ports, policy.Only(uint16(port)))
			}
		}
	}
	return policy.MergePorts(ports), nil
}

// sshPorts returns 22 and the ports that sshd listens on.
func (h *host) sshPorts() []uint16 {
	ports := []uint16{usualSSHPort}
	for _, p := range h.processes {
		// The children of sshd listen too, for the ports that their users forward.
		if !p.isSSHServer() || p.parent.isSSHServer() {
			continue
		}
		holds, known := p.holds()
		for _, s := range h.listeners() {
			if known && holds(s) && !slices.Contains(ports, s.Local.Port()) {
				ports = append(ports, s.Local.Port())
			}
		}
	}
	return ports
}

// servesOtherwise reports whether a port's listener is surely not for SSH. Init
// listens for an sshd that it starts on demand.
func (h *host) servesOtherwise(port uint16) bool {
	i := slices.IndexFunc(h.listeners(), func(s sockets.Socket) bool { return s.Local.Port() == port })
	if i < 0 {
		return false
	}
	for id, p := range h.processes {
		if id != 1 && !p.isSSHServer() {
			continue
		}
		if holds, known := p.holds(); holds(h.listeners()[i]) && (known || p.isSSHServer()) {
			return false
		}
	}
	return true
}
