package capacity

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/prometheus/procfs"
	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/policy"
)

const (
	// datagramMemory is about what a small datagram takes of a socket's buffer.
	datagramMemory = 1024
	// Past this share of all CPUs' time in softirqs, programs starve. One busy
	// CPU is no sign, since a fast upload does that.
	mostInSoftirqs = 0.85
)

// Gauge reads the kernel's signs of strain, in the process's network namespace.
type Gauge struct{ last *counts }

// counts are the kernel's counters at one moment.
type counts struct {
	sockets          map[uint64]sockets.Socket
	overflows        map[int]float64 // of all sockets' queues, by protocol
	missed           map[int]uint64  // by interface
	backlogDrops     uint32
	softirq, allCPUs float64 // seconds
}

// Read returns the strain since the last call, which at the first is none.
// It counts the packets that the interfaces with these indexes have missed.
func (g *Gauge) Read(interfaces []int) (map[sockets.Service]Strain, error) {
	now := &counts{sockets: map[uint64]sockets.Socket{}, missed: map[int]uint64{}}
	if err := errors.Join(now.readSockets(), now.readOverflows(), now.readCPUs()); err != nil {
		g.last = nil
		return nil, err
	}
	for _, index := range interfaces {
		if link, err := netlink.LinkByIndex(index); err == nil && link.Attrs().Statistics != nil { // it may have gone
			// Drivers differ in which of these a full ring counts under.
			s := link.Attrs().Statistics
			now.missed[index] = max(s.RxMissedErrors, s.RxFifoErrors, s.RxOverErrors)
		}
	}
	last := g.last
	if g.last = now; last == nil {
		last = now
	}
	strains := now.serviceStrains(last)
	strains[Host] = now.hostStrain(last)
	return strains, nil
}

func (c *counts) readSockets() error {
	all, err := sockets.Listening()
	for _, socket := range all {
		c.sockets[socket.Cookie] = socket
	}
	return err
}

func (c *counts) readOverflows() error {
	self, err := procfs.NewProc(os.Getpid())
	if err != nil {
		return err
	}
	v4, err4 := self.Snmp()
	v6, err6 := self.Snmp6()
	tcp, errTCP := self.Netstat()
	c.overflows = map[int]float64{
		policy.UDP: sum(v4.Udp.RcvbufErrors, v6.Udp6.RcvbufErrors),
		policy.TCP: sum(tcp.ListenOverflows),
	}
	return errors.Join(err4, err6, errTCP)
}

func sum(counters ...*float64) (total float64) {
	for _, counter := range counters {
		if counter != nil {
			total += *counter
		}
	}
	return total
}

func (c *counts) readCPUs() error {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return err
	}
	backlogs, err := proc.NetSoftnetStat()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, backlog := range backlogs {
		c.backlogDrops += backlog.Dropped
	}
	stat, err := proc.Stat()
	t := stat.CPUTotal
	c.softirq, c.allCPUs = t.SoftIRQ, t.User+t.Nice+t.System+t.Idle+t.Iowait+t.IRQ+t.SoftIRQ
	return err
}

func (c *counts) serviceStrains(last *counts) map[sockets.Service]Strain {
	strains := map[sockets.Service]Strain{}
	for cookie, socket := range c.sockets {
		strain := strains[socket.Service()]
		if before, known := last.sockets[cookie]; known {
			strain.Dropped += float64(socket.Drops - before.Drops)
		}
		if socket.Protocol == policy.UDP {
			strain.Waiting += float64(socket.Waiting) / datagramMemory
			strain.Sign = "its receive buffer overflowed"
		} else {
			strain.Waiting += float64(socket.Waiting)
			strain.Sign = "its accept queue overflowed"
		}
		strains[socket.Service()] = strain
	}
	for service, strain := range strains {
		// A socket's drops include bad checksums and what its filter rejects, which
		// are no strain. The two counters are read a moment apart, so small gaps stand.
		if overflows := c.overflows[service.Protocol] - last.overflows[service.Protocol]; overflows < 0.8*strain.Dropped {
			strain.Dropped = overflows
			strains[service] = strain
		}
	}
	return strains
}

func (c *counts) hostStrain(last *counts) (s Strain) {
	if share := (c.softirq - last.softirq) / (c.allCPUs - last.allCPUs); share > mostInSoftirqs {
		s.Excess, s.Sign = share-mostInSoftirqs, fmt.Sprintf("the CPUs spent %.0f%% of their time in softirqs", 100*share)
	}
	if drops := int32(c.backlogDrops - last.backlogDrops); drops > 0 { // it goes back when a CPU goes offline
		s.Dropped, s.Sign = float64(drops), "the CPUs' backlogs overflowed"
	}
	for index, missed := range c.missed {
		if before, known := last.missed[index]; known && missed > before {
			s.Missed, s.Sign = s.Missed+float64(missed-before), "the network card missed packets"
		}
	}
	return s
}
