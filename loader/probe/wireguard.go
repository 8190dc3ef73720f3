package probe

import (
	"encoding/binary"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// wireGuardOuters returns the peers that carry the traffic of several addresses. One with a single
// address is a client, whom limits suit on the outside too, and whose endpoint often changes.
func wireGuardOuters(index int) (outers []Outer) {
	family, err := netlink.GenlFamilyGet(unix.WG_GENL_NAME)
	if err != nil {
		return nil
	}
	request := nl.NewNetlinkRequest(int(family.ID), unix.NLM_F_DUMP)
	request.AddRawData([]byte{unix.WG_CMD_GET_DEVICE, unix.WG_GENL_VERSION, 0, 0})
	request.AddRawData(nl.NewRtAttr(unix.WGDEVICE_A_IFINDEX, nl.Uint32Attr(uint32(index))).Serialize())
	replies, _ := request.Execute(unix.NETLINK_GENERIC, 0) // peers that cannot be read stay ordinary sources
	var port uint16
	for _, reply := range replies {
		device := attributesOf(reply[nl.SizeofGenlmsg:])
		if value := device[unix.WGDEVICE_A_LISTEN_PORT]; len(value) == 2 { // only the first reply has it
			port = binary.NativeEndian.Uint16(value)
		}
		for _, peer := range itemsOf(device[unix.WGDEVICE_A_PEERS]) {
			if address := endpointOf(peer[unix.WGPEER_A_ENDPOINT]); address.IsValid() && carriesSeveral(peer) {
				outers = append(outers, Outer{address, unix.IPPROTO_UDP, port})
			}
		}
	}
	return outers
}

func carriesSeveral(peer attributes) bool {
	seen := map[int]bool{} // by family
	for _, allowed := range itemsOf(peer[unix.WGPEER_A_ALLOWEDIPS]) {
		bits, mask := 8*len(allowed[unix.WGALLOWEDIP_A_IPADDR]), allowed[unix.WGALLOWEDIP_A_CIDR_MASK]
		if seen[bits] || len(mask) == 1 && int(mask[0]) < min(bits, 64) {
			return true
		}
		seen[bits] = true
	}
	return false
}

func endpointOf(sockaddr []byte) netip.Addr {
	switch len(sockaddr) {
	case unix.SizeofSockaddrInet4:
		return unicast(sockaddr[4:8])
	case unix.SizeofSockaddrInet6:
		return unicast(sockaddr[8:24])
	}
	return netip.Addr{}
}

type attributes map[uint16][]byte

func attributesOf(data []byte) attributes {
	parsed, _ := nl.ParseRouteAttr(data) // the kernel wrote them
	found := attributes{}
	for _, a := range parsed {
		found[a.Attr.Type&^unix.NLA_F_NESTED] = a.Value
	}
	return found
}

func itemsOf(list []byte) (items []attributes) {
	parsed, _ := nl.ParseRouteAttr(list)
	for _, item := range parsed {
		items = append(items, attributesOf(item.Value))
	}
	return items
}
