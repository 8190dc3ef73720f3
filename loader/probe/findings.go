package probe

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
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

// Host checks all that does not depend on an interface. The first arguments are
// those of BPFFS, and tryLoad loads the programs and lets them go.
func Host(bpffs string, explicit bool, tryLoad func() error) []Finding {
	state := "state is pinned in " + bpffs
	if device, _ := bpffsDevice(bpffs); device == "" {
		state = "attach will mount one on " + bpffs
	}
	return []Finding{
		kernelFinding(tryLoad),
		Judge("capabilities", Privileges(), Problem, "all that are needed"),
		Judge("bpffs", cmp.Or(BPFFS(bpffs, explicit, false), Owner(filepath.Join(bpffs, "xdplimit"))), Problem, state),
		Judge("jit", checkJIT(), Warning, "BPF is compiled to machine code"),
	}
}

func checkJIT() error {
	if enabled, err := Sysctl("net.core.bpf_jit_enable"); err == nil && enabled[0] == 0 {
		return &Fault{"BPF is interpreted, which is several times slower, and replay cannot run", Run("sysctl net.core.bpf_jit_enable=1")}
	}
	return nil
}

// Sysctl reads a setting that is one number or more.
func Sysctl(name string) ([]int, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	return proc.SysctlInts(name)
}

// Interface checks one interface. If the limiter is on it, mode is its XDP mode there.
func Interface(link netlink.Link, mode string) []Finding {
	if err := Framing(link); err != nil {
		return []Finding{Judge("driver", err, Problem, "")}
	}
	n := inspect(link)
	occupant := Judge("programs", nil, OK, "only xdplimit")
	if mode == "" {
		occupant = Judge("programs", Occupant(link), Problem, "no other XDP program")
	}
	findings := []Finding{Judge("driver", nil, OK, n.describe()), occupant}
	if IsTunnel(link) {
		return append(findings, tunnelFindings(link)...)
	}
	findings = append(findings, n.modeFindings(mode)...)
	links, _ := Links()
	if fault := n.strippedTags(Above(link, links)); fault != nil {
		findings = append(findings, Judge("offloads", fault, Warning, ""))
	}
	return append(findings, bondFindings(link, n, mode)...)
}

func (n nic) describe() string {
	onOff := map[bool]string{true: "on", false: "off"}
	text := fmt.Sprintf("%s, MTU %d", n.driver, n.mtu)
	if c := n.channels; c.MaxCombined+c.MaxRx > 0 {
		text += fmt.Sprintf(", %d of %d queues", cmp.Or(c.CombinedCount, c.RxCount), cmp.Or(c.MaxCombined, c.MaxRx))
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
	if fault := n.genericGRO(); fault != nil {
		findings = append(findings, Judge("offloads", fault, Warning, ""))
	}
	return findings
}

// genericGRO says how generic mode and GRO get on. GRO is the work of the device
// that has the driver, and the kernel stops it if that has a generic program.
func (n nic) genericGRO() *Fault {
	var merging []string
	for _, lower := range n.lowers {
		if lower.gro {
			merging = append(merging, Word(lower.name))
		}
	}
	switch {
	case merging != nil:
		return &Fault{
			"GRO on " + strings.Join(merging, " and ") + " merges TCP segments before the program sees them, and a merged packet counts as one",
			fmt.Sprintf(`attach to %s instead, or run "ethtool -K %s gro off"`, strings.Join(merging, " "), merging[0]),
		}
	case n.gro && len(n.lowers) == 0:
		return &Fault{Problem: "generic mode switches GRO off, so bulk TCP takes more CPU time"}
	}
	return nil
}

// strippedTags matters because a SYN cookie is the SYN's own frame, turned round.
// Without its tag it would go to the native VLAN, so the program sends none.
func (n nic) strippedTags(above []netlink.Link) *Fault {
	if !slices.ContainsFunc(above, carriesVLANs) {
		return nil
	}
	stripping := n.members
	if n.bond == nil {
		stripping = []nic{n}
	}
	var remedies []string
	for _, device := range stripping {
		if device.stripsTags {
			remedies = append(remedies, Run("ethtool -K %s rxvlan off", Word(device.name)))
		}
	}
	if remedies == nil {
		return nil
	}
	return &Fault{"the NIC strips VLAN tags before the program sees them, so clients on tagged VLANs get no SYN cookies", strings.Join(remedies, ", and ")}
}

func carriesVLANs(link netlink.Link) bool {
	bridge, isBridge := link.(*netlink.Bridge)
	return link.Type() == "vlan" || isBridge && bridge.VlanFiltering != nil && *bridge.VlanFiltering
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
