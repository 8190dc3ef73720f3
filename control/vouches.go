package control

import (
	"net/netip"
	"time"
)

// How long a ban and a vouch last if no time is given.
const (
	UsualBanLength   = 10 * time.Minute
	UsualVouchLength = time.Hour
)

// Vouch ranks sources as known for a time, or Forever, at any rate that their limits allow. The tag may be empty.
func (l *Limiter) Vouch(sources []netip.Prefix, tag string, length time.Duration) error {
	for _, source := range sources {
		if err := CheckBan(NewBan{Source: source, Tag: tag, Length: length}); err != nil {
			return err
		}
	}
	return l.locked(func() error { return l.maps.Vouch(sources, tag, length) })
}

// EndVouches ends those within the prefixes, of one tag or else of all, and returns how many there were.
func (l *Limiter) EndVouches(prefixes []netip.Prefix, tag string) (ended int, err error) {
	err = l.locked(func() (err error) {
		ended, err = l.maps.EndVouches(prefixes, tag)
		return err
	})
	return ended, err
}
