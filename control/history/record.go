// Package history keeps every change of policy and every ban in the state folder. The one log
// serves three readers: the history command, "why --at", and the agent that restores bans and vouches at boot.
package history

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/policy"
)

// Version numbers the format. Each line starts with it, so no one line is needed to read the others.
const Version = 1

// Kind says what a record tells of.
type Kind string

// The kinds of record.
const (
	Start     Kind = "start" // a new limiter, so the bans so far wait to be restored
	Stop      Kind = "stop"  // the last interface was detached, which ends all bans
	Change    Kind = "policy"
	Confirm   Kind = "confirm"
	Rollback  Kind = "rollback" // not stored: it follows from a change that has no Confirm
	Banned    Kind = "ban"
	Lifted    Kind = "unban"
	Restore   Kind = "restore" // the waiting bans hold again, but for those named
	Vouched   Kind = "vouch"   // its Bans are the vouches
	Unvouched Kind = "unvouch"

	// A file starts with these, which repeat what was in force, so that older files can go.
	carried        Kind = "carried"
	carriedBans    Kind = "carried bans"
	carriedWaiting Kind = "carried waiting"
)

// Record is one event.
type Record struct {
	Time    time.Time       `json:"time"`
	Kind    Kind            `json:"kind"`
	By      Who             `json:"by,omitzero"`
	Changes []policy.Change `json:"changes,omitempty"`
	Forced  bool            `json:"forced,omitempty"`
	Rule    string          `json:"rule,omitempty"`  // that made the bans
	Count   int             `json:"count,omitempty"` // of the bans made, lifted or restored
	Bans    []Ban           `json:"bans,omitempty"`

	ConfirmBy time.Time `json:"confirm_by,omitzero"` // when the change is rolled back, unless a Confirm follows
	Booted    time.Time `json:"booted,omitzero"`     // of a Start: when the host started

	Setting *Setting `json:"setting,omitempty"`
	Bytes   int      `json:"bytes,omitempty"` // of a file's first record: the size of what is carried
	More    bool     `json:"more,omitempty"`  // it has more bans of the record before it
}

// Setting is what a change left in force.
type Setting struct {
	Policy *policy.Policy  `json:"policy"`
	Shed   policy.Priority `json:"shed,omitempty"`
	ByHand bool            `json:"by_hand,omitempty"` // no file or fleet will bring it back
	Copy   string          `json:"copy,omitempty"`    // the hash of an earlier boot's policy, whose copy is on offer
}

// Ban is a ban or, in an unban, the bans within a prefix that have a tag, or any if it is empty.
type Ban struct {
	Source      netip.Prefix `json:"source"`
	Tag         string       `json:"tag,omitempty"`
	Until       time.Time    `json:"until,omitzero"` // zero for no end
	UntilReboot bool         `json:"until_reboot,omitempty"`
	// Protected is an SSH session's, the gateway's or Redis's address that the ban covered. The guard cannot see those at boot.
	Protected netip.Addr `json:"protected,omitzero"`

	// Made is the record that made the ban, if that is in the same file.
	Made *Record `json:"-"`
}

// HoldsAt reports whether the ban had yet to end.
func (b *Ban) HoldsAt(t time.Time) bool { return b.Until.IsZero() || b.Until.After(t) }

// bansPerLine bounds what one damaged byte can cost.
const bansPerLine = 500

// appendTo writes lines of "VERSION CRC JSON", with each ban after a tab. A line break comes
// first too, so that a line that a power cut tore does not spoil the next.
func (r Record) appendTo(out []byte) ([]byte, error) {
	bans := r.Bans
	for r.Bans = nil; ; r = (Record{Time: r.Time, Kind: r.Kind, By: r.By, Rule: r.Rule, More: true}) {
		body, err := json.Marshal(r)
		if err != nil {
			return nil, err
		}
		n := min(len(bans), bansPerLine)
		for i := range n {
			body = bans[i].appendTo(append(body, '\t'))
		}
		out = fmt.Appendf(out, "\n%d %08x %s\n", Version, crc32.ChecksumIEEE(body), body)
		if bans = bans[n:]; len(bans) == 0 {
			return out, nil
		}
	}
}

// appendTo writes "PREFIX END[r][@PROTECTED] TAG". The end is in Unix milliseconds or 0, and r stands for UntilReboot.
func (b *Ban) appendTo(out []byte) []byte {
	var end int64
	if !b.Until.IsZero() {
		end = b.Until.UnixMilli()
	}
	out = strconv.AppendInt(append(b.Source.AppendTo(out), ' '), end, 10)
	if b.UntilReboot {
		out = append(out, 'r')
	}
	if b.Protected.IsValid() {
		out = b.Protected.AppendTo(append(out, '@'))
	}
	return append(append(out, ' '), b.Tag...)
}

var (
	errDamaged = errors.New("the line is damaged")
	errNewer   = errors.New("it was written by a newer xdplimit")
)

func parseRecord(line []byte) (*Record, error) {
	version, line, _ := bytes.Cut(line, []byte(" "))
	sum, body, _ := bytes.Cut(line, []byte(" "))
	if string(sum) != fmt.Sprintf("%08x", crc32.ChecksumIEEE(body)) {
		return nil, errDamaged
	}
	if n, _ := strconv.Atoi(string(version)); n > Version {
		return nil, errNewer
	} else if n != Version {
		return nil, errDamaged
	}
	head, bans, _ := bytes.Cut(body, []byte("\t"))
	r := &Record{}
	if json.Unmarshal(head, r) != nil || r.Setting != nil && r.Setting.Policy == nil {
		return nil, errDamaged
	}
	r.Bans = slices.Grow(r.Bans, min(bytes.Count(body, []byte("\t")), bansPerLine))
	for text := range strings.FieldsFuncSeq(string(bans), func(r rune) bool { return r == '\t' }) {
		ban, err := parseBan(text)
		if err != nil {
			return nil, errDamaged
		}
		r.Bans = append(r.Bans, ban)
	}
	return r, nil
}

func parseBan(text string) (b Ban, err error) {
	source, text, _ := strings.Cut(text, " ")
	end, tag, _ := strings.Cut(text, " ")
	b.Tag = strings.Clone(tag) // or it would keep its whole line alive
	end, covered, hasProtected := strings.Cut(end, "@")
	if hasProtected {
		if b.Protected, err = netip.ParseAddr(covered); err != nil {
			return b, err
		}
	}
	end, b.UntilReboot = strings.CutSuffix(end, "r")
	if b.Source, err = netip.ParsePrefix(source); err != nil {
		return b, err
	}
	milliseconds, err := strconv.ParseInt(end, 10, 64)
	if milliseconds != 0 {
		b.Until = time.UnixMilli(milliseconds)
	}
	return b, err
}
