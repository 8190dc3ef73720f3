//go:build vm

package devices

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/maps/compiler"
)

// tickets maps the ticket table, chunk by chunk. An emulated CPU cannot send fast enough to fill it.
func (r *rig) tickets(t *testing.T) (chunks []*ebpf.Memory) {
	t.Helper()
	r.server.In(t, func() error {
		folder, err := loader.Locate(r.server.BPFFS)
		if err != nil {
			return err
		}
		m, err := folder.Open()
		if err != nil {
			return err
		}
		defer m.Close()
		live, err := m.Live()
		if err != nil {
			return err
		}
		for number, last := live.Tables[compiler.TicketsKey].Chunks(); number <= last; number++ {
			var chunk *ebpf.Map
			testbed.Check(t, m.Chunks.Lookup(number, &chunk))
			t.Cleanup(func() { chunk.Close() })
			memory, err := chunk.Memory()
			testbed.Check(t, err)
			chunks = append(chunks, memory)
		}
		return nil
	})
	return chunks
}

func (r *rig) overflowsWithoutTickets(t *testing.T) {
	table := r.tickets(t)
	fill := func(value byte) {
		for _, chunk := range table {
			_, err := chunk.WriteAt(bytes.Repeat([]byte{value}, int(chunk.Size())), 0)
			testbed.Check(t, err)
		}
	}
	fill(0xff)
	defer fill(0)
	source := netip.MustParseAddr("192.0.2.4")
	testbed.Check(t, r.client.AddAddress("eth0", netip.PrefixFrom(source, 24)))
	in, verdicts := listen(t, r.server, 7004), r.count(t, "slow")
	r.dial(t, source, 7004, small).send(t, 20)
	passed, dropped := verdicts.await(t, 20)
	if first := in.take(t, passed); passed == 0 || first[0].number != 0 || dropped < 15 {
		t.Errorf("%d passed and %d were dropped, want only what need not wait to pass", passed, dropped)
	}
}

func (r *rig) holdsTickets(t *testing.T) {
	var content []byte
	for _, chunk := range r.tickets(t) {
		part := make([]byte, chunk.Size())
		_, err := chunk.ReadAt(part, 0)
		testbed.Check(t, err)
		content = append(content, part...)
	}
	now, taken := maps.SystemClock{}.Now(), 0
	for ticket := range slices.Chunk(content, 8*bpf.LineWords/bpf.TicketsPerLine) {
		if expiry := binary.NativeEndian.Uint64(ticket); expiry > now {
			taken++
		}
	}
	if taken < 50 || taken > 100 {
		t.Errorf("%d tickets are taken, want most of 100", taken)
	}
}
