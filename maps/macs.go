package maps

import (
	"encoding/binary"
	"net"

	"github.com/xdplimit/xdplimit/bpf"
)

// AddOwnMAC lets cookies be sent from an address before the host has sent anything from it. See macs.h.
func (m *Maps) AddOwnMAC(address net.HardwareAddr) error {
	var word [8]byte
	copy(word[:], address)
	mac := binary.LittleEndian.Uint64(word[:])
	return withValue(m.DirectOwnMacs, func(own *bpf.OwnMacs) error {
		own.Words[mac*bpf.GoldenRatio>>(64-bpf.MacBits)] = mac
		return nil
	})
}
