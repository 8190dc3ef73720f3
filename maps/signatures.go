package maps

import (
	"bytes"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"time"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// MaxSignatures is how many signatures can hold at once.
const MaxSignatures = bpf.MaxSignatures

// storedSignature spells its destinations out, which a list's own JSON does not.
type storedSignature struct {
	Conditions policy.Conditions `json:"conditions"`
	To         []netipx.IPRange  `json:"to,omitempty"`
}

func signatureText(signatures []policy.Conditions) (text [bpf.SignatureTextBytes]byte, err error) {
	stored := make([]storedSignature, len(signatures))
	for i, s := range signatures {
		if stored[i].To, err = s.To.Entries(); err != nil {
			return text, err
		}
		s.To = nil
		stored[i].Conditions = s
	}
	data, err := json.Marshal(stored)
	if err == nil && (len(signatures) > MaxSignatures || copy(text[:], data) < len(data)) {
		err = fmt.Errorf("these %d signatures are too many or too long: set at most %d", len(signatures), MaxSignatures)
	}
	return text, err
}

// SetSignatures replaces the signatures, until the lease ends. It needs no lock,
// but only one process may call it. While they change, none holds.
func (m *Maps) SetSignatures(signatures []policy.Conditions, lease time.Duration) error {
	text, err := signatureText(signatures)
	if err != nil {
		return err
	}
	return withValue(m.DirectSignatures, func(live *bpf.Signatures) error {
		if live.Text != text {
			atomic.StoreUint64(&live.Until, 0)
			live.Text = text
		}
		atomic.StoreUint64(&live.Until, bpf.Flag(m.clock.Now()+uint64(lease), len(signatures) > 0))
		return nil
	})
}

// Signatures returns those that hold.
func (m *Maps) Signatures() (signatures []policy.Conditions, err error) {
	var stored []storedSignature
	err = withValue(m.DirectSignatures, func(live *bpf.Signatures) error {
		text := live.Text
		if m.clock.Now() >= atomic.LoadUint64(&live.Until) || json.Unmarshal(bytes.TrimRight(text[:], "\x00"), &stored) != nil {
			stored = nil // the text is broken only while it is being replaced
		}
		return nil
	})
	for _, s := range stored {
		if err := s.Conditions.To.Add(s.To); err != nil {
			return nil, err
		}
		signatures = append(signatures, s.Conditions)
	}
	return signatures, err
}
