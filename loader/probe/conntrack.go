package probe

import "fmt"

// Conntrack checks that conntrack has room, since a flood that the limiter lets in can fill it.
func Conntrack() Finding {
	most, errMost := Sysctl("net.netfilter.nf_conntrack_max")
	count, errCount := Sysctl("net.netfilter.nf_conntrack_count")
	if errMost != nil || errCount != nil {
		return Judge("conntrack", nil, OK, "not loaded")
	}
	held := fmt.Sprintf("%d of %d connections", count[0], most[0])
	var err error
	if most[0] > 0 && count[0] > most[0]/10*9 {
		err = &Fault{"its table holds " + held + ", and drops new ones when full", Run("sysctl net.netfilter.nf_conntrack_max=%d", 2*most[0])}
	}
	return Judge("conntrack", err, Warning, held)
}
