package guard

import (
	"slices"

	"github.com/xdplimit/xdplimit/control/sockets"
)

const kubeletPort = 10250

var (
	etcdPorts = []uint16{2379, 2380}
	// apiServerPorts are those of managed clusters, kubeadm and k3s, minikube, and MicroK8s.
	apiServerPorts = []uint16{443, 6443, 8443, 16443}
)

// kubelet returns the listener that makes the host a Kubernetes node. Any user could
// listen at that port, and nobody but root must hold up a policy.
func (h *host) kubelet() (sockets.Socket, bool) {
	for _, s := range h.listeners() {
		if s.Local.Port() == kubeletPort && s.User == 0 {
			return s, true
		}
	}
	return sockets.Socket{}, false
}

// nodePorts returns the kubelet's port, and etcd's if it runs on the node.
func (h *host) nodePorts() (ports []uint16) {
	if _, isNode := h.kubelet(); !isNode {
		return nil
	}
	for _, s := range h.listeners() {
		if port := s.Local.Port(); port == kubeletPort || slices.Contains(etcdPorts, port) {
			ports = append(ports, port)
		}
	}
	return ports
}

// apiServers returns the kubelet's connections to the API server. Those have the address that is on
// the wire, which a pod is not told. A socket's cgroup shows whose it is, and reading that takes no privilege.
func (h *host) apiServers() (found []Protected) {
	kubelet, isNode := h.kubelet()
	if !isNode {
		return nil
	}
	for _, port := range apiServerPorts {
		connections, _ := sockets.ConnectionsTo(port) // a kernel that cannot list them has none
		for _, s := range connections {
			if s.Cgroup == kubelet.Cgroup && s.User == kubelet.User {
				found = append(found, Protected{Kind: APIServer, Peer: s.Peer})
			}
		}
	}
	return found
}
