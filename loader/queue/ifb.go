package queue

import (
	"strconv"
	"strings"

	"github.com/xdplimit/xdplimit/loader/clsact"
	"github.com/xdplimit/xdplimit/maps"
)

// Under layout 1 packets waited in an ifb device. Each of its alternative
// names claimed the clsact qdisc of one interface.
const (
	ifbName        = "xdplimit-queue"
	ifbClaimPrefix = "xdplimit-made-clsact-"
)

// removeIFB removes what a limiter of layout 1 made, and takes over its claims.
func removeIFB(pins maps.Pins) error {
	device, err := find(ifbName, "ifb")
	if device == nil {
		return err
	}
	for _, name := range device.Attrs().AltNames {
		if ifindex, err := strconv.Atoi(strings.TrimPrefix(name, ifbClaimPrefix)); err == nil {
			if err := clsact.Claim(pins, ifindex); err != nil {
				return err
			}
		}
	}
	return drainAndRemove(device)
}
