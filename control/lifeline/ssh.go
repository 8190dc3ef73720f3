package lifeline

import (
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
)

const sshVariable = "SSH_CONNECTION"

// sessions returns the SSH sessions that this process was started from, in any
// network namespace.
func sessions() []Lifeline {
	family := ancestry(os.Getpid())
	own := nearestSession(family)
	if session, ok := parseSession(os.Getenv(sshVariable)); ok {
		own = []Lifeline{session}
	}
	server := slices.IndexFunc(family, func(p process) bool { return isMultiplexer(p.name) })
	if server < 1 {
		return own
	}
	// A pane of tmux or screen keeps the variable of the login that made it,
	// maybe weeks ago. Today's login is an ancestor of the attached client.
	if pane := family[server-1:]; slices.Equal(own, nearestSession(pane)) {
		own = slices.DeleteFunc(own, hasEnded)
	}
	for _, client := range multiplexersOf(family[server].user) {
		own = append(own, slices.DeleteFunc(nearestSession(ancestry(client)), hasEnded)...)
	}
	return own
}

// nearestSession reads the variable of the first process that has it: sudo and
// su hide it from their children, but keep it themselves.
func nearestSession(family []process) []Lifeline {
	for _, p := range family {
		if session, ok := parseSession(p.getenv(sshVariable)); ok {
			return []Lifeline{session}
		}
	}
	return nil
}

// parseSession reads "CLIENT-ADDRESS CLIENT-PORT SERVER-ADDRESS SERVER-PORT".
func parseSession(value string) (Lifeline, bool) {
	fields := strings.Fields(value)
	if len(fields) != 4 {
		return Lifeline{}, false
	}
	peer, peerOK := parseEnd(fields[0], fields[1])
	local, localOK := parseEnd(fields[2], fields[3])
	return Lifeline{Kind: SSH, Peer: peer, Local: local}, peerOK && localOK && peer.Addr().Is4() == local.Addr().Is4()
}

func parseEnd(addressText, portText string) (netip.AddrPort, bool) {
	address, addressErr := netip.ParseAddr(addressText)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	return onTheWire(netip.AddrPortFrom(address, uint16(port))), addressErr == nil && portErr == nil
}

func isMultiplexer(name string) bool {
	return name == "screen" || name == "zellij" || strings.HasPrefix(name, "tmux")
}

// multiplexersOf returns the IDs of a user's multiplexers, servers and clients alike.
func multiplexersOf(user string) []int {
	return slices.DeleteFunc(processIDs(), func(pid int) bool {
		return !isMultiplexer(nameOf(pid)) || readProcess(pid).user != user
	})
}
