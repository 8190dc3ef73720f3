package incident

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// stream is the packets of one TCP sender, or of one UDP flow.
type stream struct {
	protocol    int
	peer, local netip.AddrPort
}

func streamOf(p *control.Sample) stream {
	if p.Protocol == policy.TCP {
		return stream{protocol: p.Protocol, peer: netip.AddrPortFrom(p.Source, 0)}
	}
	return stream{p.Protocol, netip.AddrPortFrom(p.Source, p.SourcePort), netip.AddrPortFrom(p.Destination, p.Port)}
}

// fragments returns the stream that this one's later fragments seem to be, since they have no ports.
func (s stream) fragments() stream {
	return stream{s.protocol, netip.AddrPortFrom(s.peer.Addr(), 0), netip.AddrPortFrom(s.local.Addr(), 0)}
}

// load is what the samples of a stream add up to.
type load struct {
	stream
	samples, packets, bytes int
}

// mayBeData is true of UDP and of TCP within a connection, if it passed.
func mayBeData(p *control.Sample) bool {
	const kind = policy.FlagSYN | policy.FlagRST | policy.FlagACK
	return p.Reason == maps.Within && (p.Protocol == policy.UDP ||
		p.Protocol == policy.TCP && p.Rank != maps.Suspect && p.TCPFlags&kind == policy.FlagACK)
}

// withoutTransfers leaves out uploads and downloads: fast streams that passed, and that something receives.
func withoutTransfers(samples []control.Sample, receiver func(peer, local netip.AddrPort) sockets.Receiver) []control.Sample {
	// More UDP streams than this at once are taken for reflectors. It also bounds the questions to the kernel.
	const mostUDP, fullDatagram = 32, 1000
	transfers, asked := map[stream]bool{}, 0
	for _, l := range fastStreams(samples) {
		if l.protocol == policy.TCP {
			transfers[l.stream] = true
		} else if l.local.Port() != 0 && asked < mostUDP {
			asked++
			// Small datagrams to a listener are requests.
			if r := receiver(l.peer, l.local); r == sockets.Connected || r == sockets.Listener && l.bytes >= fullDatagram*l.packets {
				transfers[l.stream], transfers[l.fragments()] = true, true
			}
		}
	}
	return slices.DeleteFunc(samples, func(p control.Sample) bool { return mayBeData(&p) && transfers[streamOf(&p)] })
}

// fastStreams returns the fastest first. It leaves out what chance put in the samples, and UDP too slow to matter.
func fastStreams(samples []control.Sample) (fast []load) {
	const fewestSamples, fewestDatagrams = 3, 50
	loads := map[stream]load{}
	for i := range samples {
		if p := &samples[i]; mayBeData(p) {
			s := streamOf(p)
			l := loads[s]
			loads[s] = load{s, l.samples + 1, l.packets + p.Weight, l.bytes + p.Weight*p.Length}
		}
	}
	for _, l := range loads {
		if l.samples >= fewestSamples && (l.protocol == policy.TCP || l.packets >= fewestDatagrams) {
			fast = append(fast, l)
		}
	}
	slices.SortFunc(fast, func(a, b load) int { return cmp.Compare(b.packets, a.packets) })
	return fast
}
