package guard

import (
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/xdplimit/xdplimit/control/sockets"
)

const sshVariable = "SSH_CONNECTION"

// findSessions returns the caller's SSH sessions and every administrator's, if they
// come from another host into this network namespace. Their addresses are those
// on the wire.
func (h *host) findSessions() (found []Protected) {
	for _, session := range append(h.ownSessions(), h.administratorSessions()...) {
		if !h.isOwn(session.Local.Addr()) || h.isOwn(session.Peer.Addr()) {
			continue
		}
		session.Peer, session.Local = sockets.BeforeNAT(session.Peer, session.Local)
		if !slices.ContainsFunc(found, func(l Protected) bool { return l.Peer == session.Peer && l.Local == session.Local }) {
			found = append(found, session)
		}
	}
	return found
}

// ownSessions returns the SSH sessions that this process was started from.
func (h *host) ownSessions() []Protected {
	pane := h.processes[os.Getpid()]
	own := nearestSession(pane)
	if session, ok := parseSession(os.Getenv(sshVariable)); ok {
		own = []Protected{session}
	}
	for pane != nil && !pane.parent.isMultiplexer() {
		pane = pane.parent
	}
	if pane == nil {
		return own
	}
	// A pane of tmux or screen keeps the variable of the login that made it,
	// maybe weeks ago. Today's login is an ancestor of the attached client.
	if slices.Equal(own, nearestSession(pane)) {
		own = slices.DeleteFunc(own, h.hasEnded)
	}
	user := pane.parent.user()
	for _, client := range h.processes {
		if client.isMultiplexer() && client.user() == user && client.isOnHost() {
			own = append(own, slices.DeleteFunc(nearestSession(client), h.hasEnded)...)
		}
	}
	return own
}

// nearestSession reads the variable of the nearest ancestor that has it: sudo
// and su hide it from their children, but keep it themselves.
func nearestSession(p *process) []Protected {
	for ; p != nil; p = p.parent {
		if session, ok := parseSession(p.getenv(sshVariable)); ok {
			return []Protected{session}
		}
	}
	return nil
}

// parseSession reads "CLIENT-ADDRESS CLIENT-PORT SERVER-ADDRESS SERVER-PORT".
func parseSession(value string) (Protected, bool) {
	fields := strings.Fields(value)
	if len(fields) != 4 {
		return Protected{}, false
	}
	peer, peerOK := parseEnd(fields[0], fields[1])
	local, localOK := parseEnd(fields[2], fields[3])
	return Protected{Kind: SSH, Peer: peer, Local: local}, peerOK && localOK && peer.Addr().Is4() == local.Addr().Is4()
}

func parseEnd(addressText, portText string) (netip.AddrPort, bool) {
	address, addressErr := netip.ParseAddr(addressText)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	return onTheWire(netip.AddrPortFrom(address, uint16(port))), addressErr == nil && portErr == nil
}

func (p *process) isMultiplexer() bool {
	return p != nil && (p.name == "screen" || p.name == "zellij" || strings.HasPrefix(p.name, "tmux"))
}
