package probe

import (
	"fmt"
	"os"
)

// Conntrack checks that the program can ask conntrack about replies, and that
// conntrack has room. Replies to containers behind NAT have no socket here, so
// without it they are limited like any other traffic. If the limiter is
// running, unused says that its program does not ask.
func Conntrack(unused bool) Finding {
	const unseen = "replies to containers behind NAT are not recognised"
	const untracked = "answers to UDP sockets that are not connected are limited like other traffic"
	limit, err := Sysctl("net.netfilter.nf_conntrack_max")
	if err != nil {
		return Judge("conntrack", nil, OK, "not loaded: "+untracked)
	}
	entries, _ := Sysctl("net.netfilter.nf_conntrack_count")
	most, count := limit[0], append(entries, 0)[0]
	switch {
	case !exists("/sys/kernel/btf/vmlinux"):
		err = &Fault{unseen + ", since the kernel has no BTF", "boot a kernel built with CONFIG_DEBUG_INFO_BTF"}
	case unused:
		err = &Fault{unseen, Run("xdplimit attach IFACE") + " again, as root: using a module takes CAP_SYS_ADMIN"}
	case most > 0 && count > most/10*9:
		err = &Fault{
			fmt.Sprintf("its table holds %d of %d connections, and drops new ones when full", count, most),
			Run("sysctl net.netfilter.nf_conntrack_max=%d", 2*most),
		}
	}
	if count == 0 {
		return Judge("conntrack", err, Warning, "loaded, but tracking nothing: "+untracked)
	}
	return Judge("conntrack", err, Warning, fmt.Sprintf("%d of %d connections", count, most))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
