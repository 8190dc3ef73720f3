package guard

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// isSSHServer reports whether the process is the host's own SSH server, or a part of it that serves
// one login. Anybody can give a program that name, and nobody but root must hold up a policy.
//
// Here what may not be inspected passes, so that a command with few capabilities still guards.
func (p *process) isSSHServer() bool {
	if p == nil || !isSSHServerName(p.name) || !p.isOnHost() {
		return false
	}
	// A symlink gives its name to a setuid program.
	if program, _ := p.Executable(); program != "" && !isSSHServerName(filepath.Base(program)) {
		return false
	}
	return p.parent.isSSHServer() || p.user() == rootUser && (p.shares("root", "1") || p.shares("root", "self"))
}

// isShell reports whether the process is a shell or another program that an SSH server has started.
func (p *process) isShell() bool { return p.parent.isSSHServer() && !p.isSSHServer() }

// loggedIn matches the title that OpenSSH gives a process once it serves a user, and has that user's
// IDs. Every other title has a word in brackets, such as "sshd: root [priv]" before a login.
var loggedIn = regexp.MustCompile(`^sshd[-\w]*: [^ \[]+ *$`)

// servesWithoutShell reports whether the process serves a login such as that of "ssh -N" or internal-sftp.
func (p *process) servesWithoutShell() bool {
	if !p.isSSHServer() || slices.ContainsFunc(p.children, (*process).isShell) {
		return false
	}
	title, _ := p.CmdLine()
	return loggedIn.MatchString(strings.Join(title, " "))
}

func isSSHServerName(name string) bool {
	return strings.HasPrefix(name, "sshd") || strings.HasPrefix(name, "dropbear")
}

// isOnHost is false for a process in a container that has its own network or process IDs.
func (p *process) isOnHost() bool {
	status, err := p.NewStatus()
	return err == nil && len(status.NSpids) <= 1 && p.shares("ns/net", "thread-self")
}

// shares reports whether a link in the process's folder of /proc may lead to the same place as another process's.
func (p *process) shares(link, other string) bool {
	own, ownErr := os.Stat(filepath.Join("/proc", strconv.Itoa(p.PID), link))
	theirs, theirErr := os.Stat(filepath.Join("/proc", other, link))
	return ownErr != nil || theirErr == nil && os.SameFile(own, theirs)
}
