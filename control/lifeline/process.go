package lifeline

import (
	"os"
	"strconv"
	"strings"
)

// process is what /proc says of a process. One that has ended, or that this user
// may not inspect, reads as empty.
type process struct {
	pid    int
	parent int
	name   string
	user   string   // real, by number
	groups []string // by number
}

func readProcess(pid int) process {
	p := process{pid: pid}
	for line := range strings.Lines(readProc(pid, "status")) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), ":\t")
		switch key {
		case "Name":
			p.name = value
		case "PPid":
			p.parent, _ = strconv.Atoi(value)
		case "Uid":
			p.user, _, _ = strings.Cut(value, "\t")
		case "Groups":
			p.groups = strings.Fields(value)
		}
	}
	return p
}

// ancestry returns a process, its parent and so on.
func ancestry(pid int) []process {
	const deepest = 256 // IDs that are reused during the walk could form a loop
	var family []process
	for pid > 0 && len(family) < deepest {
		p := readProcess(pid)
		family, pid = append(family, p), p.parent
	}
	return family
}

// getenv returns a variable as it was when the process started.
func (p process) getenv(name string) string {
	for entry := range strings.SplitSeq(readProc(p.pid, "environ"), "\x00") {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

func processIDs() []int {
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// nameOf is much quicker than readProcess.
func nameOf(pid int) string { return strings.TrimSpace(readProc(pid, "comm")) }

func readProc(pid int, file string) string {
	data, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + file)
	return string(data)
}
