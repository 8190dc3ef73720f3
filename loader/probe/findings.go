package probe

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
)

// Finding is the result of one check.
type Finding struct {
	Interface string `json:"interface,omitempty"` // empty for a check of the host
	Check     string `json:"check"`
	Level     Level  `json:"level"`
	Detail    string `json:"detail"`
	Remedy    string `json:"remedy,omitempty"`
}

// Level says how much a finding matters.
type Level string

// The levels.
const (
	OK      Level = "ok"
	Warning Level = "warning" // the limiter works, but more slowly or without a feature
	Problem Level = "problem" // attaching fails
)

// Judge turns a check's error into a finding at the given level. With no error
// the finding is OK, and says fine.
func Judge(check string, err error, level Level, fine string) Finding {
	if err == nil {
		return Finding{Check: check, Level: OK, Detail: fine}
	}
	fault := asFault(err)
	return Finding{Check: check, Level: level, Detail: fault.Problem, Remedy: fault.Remedy}
}

// Host checks all that does not depend on an interface. The arguments are those of BPFFS.
func Host(bpffs string, explicit bool) []Finding {
	state := "state is pinned in " + bpffs
	if device, _ := bpffsDevice(bpffs); device == "" {
		state = "attach will mount one on " + bpffs
	}
	return []Finding{
		Judge("kernel", Kernel(), Problem, "Linux "+release()),
		Judge("capabilities", Privileges(), Problem, "all that are needed"),
		Judge("bpffs", BPFFS(bpffs, explicit, false), Problem, state),
		Judge("jit", checkJIT(), Warning, "BPF is compiled to machine code"),
	}
}

func checkJIT() error {
	if enabled, err := sysctl("core/bpf_jit_enable"); err == nil && enabled == 0 {
		return &Fault{"BPF is interpreted, which is several times slower", Run("sysctl net.core.bpf_jit_enable=1")}
	}
	return nil
}

func sysctl(name string) (int, error) {
	text, err := os.ReadFile("/proc/sys/net/" + name)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}

// Interface checks one interface. If the limiter is on it, mode is its XDP mode there.
func Interface(link netlink.Link, mode string) []Finding {
	if err := Ethernet(link); err != nil {
		return []Finding{Judge("driver", err, Problem, "")}
	}
	n := inspect(link)
	occupant := Judge("programs", nil, OK, "only xdplimit")
	if mode == "" {
		occupant = Judge("programs", Occupant(link), Problem, "no other XDP program")
	}
	findings := append([]Finding{Judge("driver", nil, OK, n.describe()), occupant}, n.modeFindings(mode)...)
	return append(findings, bondFindings(link, n, mode)...)
}

func (n nic) describe() string {
	onOff := map[bool]string{true: "on", false: "off"}
	text := fmt.Sprintf("%s, MTU %d", n.driver, n.mtu)
	if c := n.channels; c.maxCombined+c.maxRX > 0 {
		text += fmt.Sprintf(", %d of %d queues", cmp.Or(c.combined, c.rx), cmp.Or(c.maxCombined, c.maxRX))
	}
	return text + ", GRO " + onOff[n.gro] + ", LRO " + onOff[n.lro]
}

func (n nic) modeFindings(mode string) []Finding {
	obstacles := n.obstacles()
	switch {
	case mode == "native":
		return []Finding{Judge("xdp", nil, OK, "attached in native mode")}
	case mode == "" && obstacles == nil:
		return []Finding{Judge("xdp", nil, OK, "nothing known stands in the way of native mode")}
	case obstacles == nil:
		obstacles = []*Fault{{
			"nothing known stands in the way of native mode",
			Run("xdplimit attach %s --xdp native", Word(n.name)),
		}}
	}
	var findings []Finding
	for _, fault := range obstacles {
		findings = append(findings, Judge("xdp",
			&Fault{"generic mode, which is slower; " + fault.Problem, fault.Remedy}, Warning, ""))
	}
	if n.gro {
		findings = append(findings, Judge("offloads", &Fault{
			"GRO merges packets before generic XDP sees them, and a merged packet counts as one",
			Run("ethtool -K %s gro off", Word(n.name)) + " if packet rates of TCP must be exact",
		}, Warning, ""))
	}
	return findings
}

// bondFindings matter because traffic that moves to a member without the limiter is not limited.
func bondFindings(link netlink.Link, n nic, mode string) []Finding {
	if n.bond != nil {
		var names []string
		for _, member := range n.members {
			names = append(names, member.name)
		}
		return []Finding{Judge("bond", nil, OK, fmt.Sprintf("%s over %s", n.bond.Mode, cmp.Or(strings.Join(names, ", "), "no members")))}
	}
	master, err := netlink.LinkByIndex(link.Attrs().MasterIndex)
	if err != nil || master.Type() != "bond" {
		return nil
	}
	var bare []string
	links, _ := Links()
	for _, member := range links {
		if attrs := member.Attrs(); attrs.MasterIndex == master.Attrs().Index && (attrs.Xdp == nil || !attrs.Xdp.Attached) {
			bare = append(bare, Word(attrs.Name))
		}
	}
	name := master.Attrs().Name
	if bare == nil || master.Attrs().Xdp != nil && master.Attrs().Xdp.Attached {
		return []Finding{Judge("bond", nil, OK, "a member of "+name)}
	}
	if mode == "" && len(bare) == len(inspect(master).members) {
		bare = []string{Word(name)}
	}
	return []Finding{Judge("bond", &Fault{
		"a member of " + name + ", whose other members are not limited with it",
		Run("xdplimit attach %s", strings.Join(bare, " ")),
	}, Warning, "")}
}
