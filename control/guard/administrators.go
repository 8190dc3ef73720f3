package guard

import (
	"maps"
	"os/user"
	"slices"

	"github.com/xdplimit/xdplimit/control/sockets"
)

// administratorGroups are those that distributions and clouds give sudo to.
var administratorGroups = []string{"sudo", "wheel", "admin", "google-sudoers"}

// administratorSessions returns the open SSH sessions of root and of those who
// may become root. Other users must not be able to hold a policy up by logging in.
func (h *host) administratorSessions() (found []Protected) {
	groups := groupIDs(administratorGroups)
	for _, id := range slices.Sorted(maps.Keys(h.processes)) {
		p := h.processes[id]
		sessionsOf := h.sessionsOf
		if p.servesWithoutShell() {
			sessionsOf = h.sessionsHeldBy
		} else if !p.isShell() {
			continue
		}
		if !p.runsAsRoot() && !slices.ContainsFunc(p.groups(), func(id string) bool { return slices.Contains(groups, id) }) {
			continue
		}
		for _, session := range sessionsOf(p) {
			session.User = userName(p.user())
			found = append(found, session)
		}
	}
	return found
}

// runsAsRoot reports whether the process or a descendant is root's, as after
// "sudo -i" or "su". Those two are root's already while they ask for a password.
func (p *process) runsAsRoot() bool {
	asks := p.name == "sudo" || p.name == "su" || p.name == "unix_chkpwd"
	return !asks && p.user() == rootUser || slices.ContainsFunc(p.children, (*process).runsAsRoot)
}

// sessionsOf returns the session of a child of sshd. A shell can set its environment to anything,
// so that only picks among the connections that its sshd holds. If the shell has cleared its
// environment, or that may not be read, it returns every connection that may be it.
func (h *host) sessionsOf(shell *process) []Protected {
	if session, ok := parseSession(shell.getenv(sshVariable)); ok {
		held, err := shell.parent.sessionsAt(session.Local.Port())
		if err != nil || slices.Contains(held, session) { // a kernel that cannot list them cannot refute it
			return []Protected{session}
		}
		return nil
	}
	if !shell.isLeader { // a helper of sshd, which runs before anybody has logged in
		return nil
	}
	return h.sessionsHeldBy(shell.parent)
}

// sessionsHeldBy leaves out the connections that an SSH server forwards, which are at other ports.
func (h *host) sessionsHeldBy(server *process) (found []Protected) {
	for _, port := range h.sshPorts() {
		held, _ := server.sessionsAt(port) // a kernel that cannot list them has none
		found = append(found, held...)
	}
	return found
}

// sessionsAt returns the connections at a port that an SSH server may hold.
func (p *process) sessionsAt(port uint16) (found []Protected, err error) {
	connections, err := sockets.ConnectionsAt(port)
	holds, _ := p.holds()
	for _, s := range connections {
		if holds(s) {
			found = append(found, Protected{Kind: SSH, Peer: s.Peer, Local: s.Local})
		}
	}
	return found, err
}

func groupIDs(names []string) (ids []string) {
	for _, name := range names {
		if group, err := user.LookupGroup(name); err == nil {
			ids = append(ids, group.Gid)
		}
	}
	return ids
}

func userName(id string) string {
	if account, err := user.LookupId(id); err == nil {
		return account.Username
	}
	return "user " + id
}
