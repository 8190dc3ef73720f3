package fleet

import (
	"log/slog"
	"time"
)

// A condition logs a lasting or flapping failure once a minute at most.
type condition struct {
	log            *slog.Logger
	failed, mended string

	loggedAt time.Time
	open     bool // the last line logged was of a failure
}

func (c *condition) set(err error) {
	switch {
	case err != nil && time.Since(c.loggedAt) > time.Minute:
		c.log.Warn(c.failed, "error", err)
		c.loggedAt, c.open = time.Now(), true
	case err == nil && c.open:
		c.log.Info(c.mended)
		c.open = false
	}
}
