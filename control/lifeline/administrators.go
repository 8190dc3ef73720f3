package lifeline

import (
	"os/user"
	"slices"
	"strings"
)

// administratorGroups are those that distributions and clouds give sudo to.
var administratorGroups = []string{"sudo", "wheel", "admin", "google-sudoers"}

// administratorSessions returns the open SSH sessions of root and of those who
// may become root. Other users must not be able to hold a policy up by logging in.
func administratorSessions() []Lifeline {
	groups := groupIDs(administratorGroups)
	isAdministrator := func(p process) bool {
		return p.user == "0" || slices.ContainsFunc(p.groups, func(id string) bool { return slices.Contains(groups, id) })
	}
	var found []Lifeline
	for _, pid := range processIDs() {
		shell := readProcess(pid)
		if !isAdministrator(shell) || !isSSHServer(nameOf(shell.parent)) {
			continue
		}
		if session, ok := parseSession(shell.getenv(sshVariable)); ok && !hasEnded(session) {
			session.User = userName(shell.user)
			found = append(found, session)
		}
	}
	return found
}

func isSSHServer(name string) bool { return strings.HasPrefix(name, "sshd") || name == "dropbear" }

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
