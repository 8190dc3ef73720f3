package queue

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/loader/probe"
)

// Bypassed names an nftables chain that link's queued packets would get past.
// The kernel runs the ingress hook after tc, and skips both for a packet that
// comes back from an ifb device. Prerouting, input and forward are not skipped.
func Bypassed(link netlink.Link) error {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETCHAIN, unix.NLM_F_DUMP)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_UNSPEC, Version: unix.NFNETLINK_V0})
	chains, _ := request.Execute(unix.NETLINK_NETFILTER, 0) // a kernel without nftables has no chains
	for _, chain := range chains {
		attrs := attributes(chain[nl.SizeofNfgenmsg:])
		if hooksIngress(chain[0], attributes(attrs[unix.NFTA_CHAIN_HOOK]), link.Attrs().Name) {
			return &probe.Fault{
				Problem: fmt.Sprintf("%s: packets queued by leaky-bucket would skip the nftables ingress chain %q of table %q",
					link.Attrs().Name, unix.ByteSliceToString(attrs[unix.NFTA_CHAIN_NAME]), unix.ByteSliceToString(attrs[unix.NFTA_CHAIN_TABLE])),
				Remedy: "move its rules to a prerouting chain, or use token-bucket",
			}
		}
	}
	return nil
}

func hooksIngress(family byte, hook map[uint16][]byte, name string) bool {
	const inetIngress, hookDevices, devicePrefix = 5, 4, 2 // NF_INET_INGRESS, NFTA_HOOK_DEVS, NFTA_DEVICE_PREFIX
	if len(hook[unix.NFTA_HOOK_HOOKNUM]) != 4 {
		return false
	}
	number := binary.BigEndian.Uint32(hook[unix.NFTA_HOOK_HOOKNUM])
	ingress := family == unix.NFPROTO_NETDEV && number == unix.NF_NETDEV_INGRESS ||
		family == unix.NFPROTO_INET && number == inetIngress
	if !ingress {
		return false
	}
	devices, _ := nl.ParseRouteAttr(hook[hookDevices])
	for _, device := range devices {
		listed := unix.ByteSliceToString(device.Value)
		if listed == name || device.Attr.Type == devicePrefix && strings.HasPrefix(name, listed) {
			return true
		}
	}
	return unix.ByteSliceToString(hook[unix.NFTA_HOOK_DEV]) == name
}

func attributes(message []byte) map[uint16][]byte {
	parsed, _ := nl.ParseRouteAttr(message)
	byType := make(map[uint16][]byte, len(parsed))
	for _, attr := range parsed {
		byType[attr.Attr.Type&nl.NLA_TYPE_MASK] = attr.Value
	}
	return byType
}
