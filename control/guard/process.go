package guard

import (
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/xdplimit/xdplimit/control/sockets"
)

// process is what /proc says of a process. What this user may not inspect, and
// all of a process that has ended meanwhile, reads as empty.
type process struct {
	procfs.Proc
	name     string
	isLeader bool // of a session, as the shell of a login is
	parent   *process
	children []*process
}

// processTable holds every process by its ID.
type processTable map[int]*process

func readProcesses() (processTable, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	table, parents := processTable{}, map[*process]int{}
	skipped := kernelThreads()
	for _, proc := range all {
		if skipped[proc.PID] {
			continue
		}
		if stat, err := proc.Stat(); err == nil {
			table[proc.PID] = &process{Proc: proc, name: stat.Comm, isLeader: stat.Session == stat.PID}
			parents[table[proc.PID]] = stat.PPID
		}
	}
	for p, id := range parents {
		// An ID that was reused during the listing could close a loop.
		if parent := table[id]; parent != nil && !parent.descendsFrom(p) {
			p.parent, parent.children = parent, append(parent.children, p)
		}
	}
	return table, nil
}

// kernelThreads returns the IDs of kthreadd's children, which procfs cannot list. On a
// host with many CPUs they are most of the processes, and not worth reading one by one.
func kernelThreads() map[int]bool {
	const kthreadd, isKernelThread = 2, 0x200000 // PF_KTHREAD
	threads := map[int]bool{}
	if proc, err := procfs.NewProc(kthreadd); err != nil {
		return nil
	} else if stat, err := proc.Stat(); err != nil || stat.Flags&isKernelThread == 0 { // a container numbers its own
		return nil
	}
	children, _ := os.ReadFile("/proc/2/task/2/children")
	for child := range strings.FieldsSeq(string(children)) {
		id, _ := strconv.Atoi(child)
		threads[id] = true
	}
	return threads
}

func (p *process) descendsFrom(ancestor *process) bool {
	return p != nil && (p == ancestor || p.parent.descendsFrom(ancestor))
}

// getenv returns a variable as it was when the process started.
func (p *process) getenv(name string) string {
	entries, _ := p.Environ()
	for _, entry := range entries {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

const rootUser = "0"

// user returns the real user's number.
func (p *process) user() string {
	status, err := p.NewStatus()
	if err != nil {
		return ""
	}
	return strconv.FormatUint(status.UIDs[0], 10)
}

// groups returns the numbers of the supplementary groups, which procfs does not
// parse. /etc/group would miss those that come from a directory service.
func (p *process) groups() []string {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(p.PID) + "/status")
	_, rest, _ := strings.Cut(string(status), "\nGroups:")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}

// holds returns a test of whether a socket is the process's. If its descriptors
// may not be read, any socket may be.
func (p *process) holds() (test func(sockets.Socket) bool, known bool) {
	targets, err := p.FileDescriptorTargets()
	held := map[string]bool{}
	for _, target := range targets {
		held[target] = true
	}
	known = !os.IsPermission(err) && (len(targets) == 0 || len(held) > 1 || !held[""])
	return func(s sockets.Socket) bool { return !known || held[s.Link()] }, known
}
