package control

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/loader/queue"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// Doctor checks the host and an interface, and changes nothing. With no name
// it takes the limiter's interfaces and those of the default routes.
func Doctor(bpffs, name string) ([]probe.Finding, error) {
	status, limiter := examineLimiter(bpffs)
	devices, err := devicesToExamine(name, status)
	if err != nil {
		return nil, err
	}
	findings := append(probe.Host(cmp.Or(bpffs, loader.DefaultBPFFS), bpffs != "", loader.TryLoad),
		probe.Conntrack(),
		probe.Judge("queue", cmp.Or(queue.Supported(), leak(status)), probe.Warning, "nothing known is missing for leaky-bucket"))
	findings = append(findings, limiter...)
	for _, device := range devices {
		for _, finding := range examineDevice(device, status) {
			finding.Interface = device.Attrs().Name
			findings = append(findings, finding)
		}
	}
	return findings, nil
}

// examineLimiter returns no status if there is no limiter, or it cannot be read.
func examineLimiter(bpffs string) (*Status, []probe.Finding) {
	var status *Status
	l, err := Open(bpffs)
	if err == nil {
		defer l.Close()
		status, err = l.Status()
	}
	if errors.Is(err, ErrOtherVersion) {
		return attachmentsOnly(bpffs), []probe.Finding{probe.Judge("limiter", err, probe.Warning, "")}
	} else if err != nil {
		return nil, []probe.Finding{unreadLimiter(err)}
	}
	return status, []probe.Finding{
		runningLimiter(status),
		probe.Judge("replies", l.examineReplies(), probe.Warning, "the limiter sees what the host sends"),
	}
}

// attachmentsOnly is what can be read of another version's limiter.
func attachmentsOnly(bpffs string) *Status {
	status := &Status{Policy: policy.New()}
	if folder, err := loader.Locate(bpffs); err == nil {
		status.Interfaces, _ = folder.Interfaces() // Open has just read them
	}
	return status
}

func unreadLimiter(err error) probe.Finding {
	switch {
	case errors.Is(err, ErrNotAttached):
		return probe.Judge("limiter", nil, probe.OK, "not attached")
	case errors.Is(err, fs.ErrPermission), probe.Privileges() != nil:
		return probe.Judge("limiter", &probe.Fault{Problem: "its state cannot be read", Remedy: "run doctor with sudo"}, probe.Warning, "")
	}
	return probe.Judge("limiter", err, probe.Problem, "")
}

func runningLimiter(status *Status) probe.Finding {
	var err error
	again := probe.Run("xdplimit attach %s", probe.Word(status.Interfaces[0].Name))
	if i := slices.IndexFunc(status.Interfaces, func(i Interface) bool { return i.Gone }); i >= 0 {
		gone := status.Interfaces[i].Name
		err = &probe.Fault{Problem: gone + " was deleted or moved", Remedy: probe.Run("xdplimit attach %s", probe.Word(gone)) + " when it is back"}
	} else if status.Outdated {
		err = &probe.Fault{Problem: "an upgrade is available", Remedy: again}
	}
	return probe.Judge("limiter", err, probe.Warning, "running")
}

func leak(status *Status) error {
	if status == nil || status.Queue.Skipped == 0 {
		return nil
	}
	return &probe.Fault{
		Problem: fmt.Sprintf("%d packets skipped the queue, for another tc filter, a second VLAN tag or a tunnel", status.Queue.Skipped),
		Remedy:  "let other filters continue; with two tags, attach to the outer tag's VLAN device",
	}
}

func devicesToExamine(name string, status *Status) ([]netlink.Link, error) {
	if name != "" {
		device, err := findDevice(name)
		if device == nil {
			return nil, err
		}
		return []netlink.Link{device}, nil // one that cannot be filtered is a finding, not an error
	}
	all, err := probe.Links()
	if err != nil {
		return nil, err
	}
	routed, _ := probe.DefaultRoutes()
	chosen := slices.DeleteFunc(slices.Clone(all), func(d netlink.Link) bool {
		return modeOn(d, status) == "" && !slices.Contains(routed, d.Attrs().Index)
	})
	if len(chosen) > 0 {
		return chosen, nil
	}
	return slices.DeleteFunc(all, func(d netlink.Link) bool {
		return d.Attrs().EncapType != "ether" || d.Attrs().OperState != netlink.OperUp
	}), nil
}

// modeOn returns the limiter's XDP mode on a device, or "" if it is not there.
func modeOn(device netlink.Link, status *Status) XDPMode {
	if status != nil {
		for _, i := range status.Interfaces {
			if i.Index == device.Attrs().Index && !i.Gone {
				return i.XDP
			}
		}
	}
	return ""
}

func examineDevice(device netlink.Link, status *Status) []probe.Finding {
	mode := modeOn(device, status)
	findings := probe.Interface(device, string(mode))
	if err := probe.ChargedTwice(device); err != nil && mode != "" && len(status.Interfaces) > 1 {
		findings = append(findings, probe.Judge("tunnel", err, probe.Warning, ""))
	}
	if mode != "" && maps.Queues(status.Policy) && !probe.IsTunnel(device) {
		findings = append(findings, probe.Judge("queue", queue.Check(device), probe.Warning, "packets wait in "+queue.DeviceName))
	}
	return findings
}
