package probe

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"
)

func TestKernelFloor(t *testing.T) {
	for release, want := range map[string]bool{
		"6.1.0-18-cloud-amd64": true, "6.12.9+bpo-arm64": true, "6.1-rc3": true, "7.0.0": true,
		"6.0.19": false, "5.15.0-91-generic": false, "5.14.0-362.el9.x86_64": false, "unknown": false,
	} {
		if belowFloor(release) == want {
			t.Errorf("%s: below the floor is %t", release, want)
		}
	}
}

func TestMissingCapabilitiesAreNamed(t *testing.T) {
	const bpf, net, perf, admin = 1 << unix.CAP_BPF, 1 << unix.CAP_NET_ADMIN, 1 << unix.CAP_PERFMON, 1 << unix.CAP_SYS_ADMIN
	for effective, want := range map[uint64]string{
		bpf | net | perf: "<nil>",
		admin | net:      "<nil>",
		admin:            "lacks CAP_NET_ADMIN:",
		net | perf:       "lacks CAP_BPF:",
		bpf | net:        "lacks CAP_PERFMON:",
		0:                "lacks CAP_BPF, CAP_NET_ADMIN, CAP_PERFMON:",
	} {
		if got := fmt.Sprint(checkCapabilities(effective)); !strings.Contains(got, want) {
			t.Errorf("%#x: got %q, want %q", effective, got, want)
		}
	}
}

func TestModuleIsMissingOnlyOnEvidence(t *testing.T) {
	config := func(text string) *fstest.MapFile {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		if _, err := w.Write([]byte(text)); err != nil || w.Close() != nil {
			t.Fatal("cannot pack the configuration")
		}
		return &fstest.MapFile{Data: packed.Bytes()}
	}
	index := func(loadable, builtin string) fstest.MapFS {
		return fstest.MapFS{
			"lib/modules/6.1/modules.dep":     {Data: []byte(loadable)},
			"lib/modules/6.1/modules.builtin": {Data: []byte(builtin)},
			"proc/config.gz":                  config("\nCONFIG_NET_SCH_FQ=m\n"),
		}
	}
	for name, c := range map[string]struct {
		root fstest.MapFS
		want bool
	}{
		"no evidence":               {fstest.MapFS{}, false},
		"loaded":                    {fstest.MapFS{"sys/module/sch_fq/refcnt": {}, "proc/config.gz": config("")}, false},
		"loadable":                  {index("kernel/net/sched/sch_fq.ko.xz:\n", ""), false},
		"built in":                  {index("", "kernel/net/sched/sch_fq.ko\n"), false},
		"configured, not installed": {index("kernel/net/sched/sch_fq_codel.ko:\n", ""), true},
		"configured":                {fstest.MapFS{"proc/config.gz": config("#\nCONFIG_NET_SCH_FQ=y\n")}, false},
		"not configured":            {fstest.MapFS{"proc/config.gz": config("#\nCONFIG_NET_SCH_FQ_CODEL=y\n# CONFIG_NET_SCH_FQ is not set\n")}, true},
	} {
		if got := (Module{"sch_fq", "CONFIG_NET_SCH_FQ"}).missing(c.root, "6.1"); got != c.want {
			t.Errorf("%s: missing is %t, want %t", name, got, c.want)
		}
	}
}
