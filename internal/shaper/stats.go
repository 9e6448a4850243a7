package shaper

import (
	"log/slog"
	"sync/atomic"
)

// Stats counts what has happened since the process started.
type Stats struct {
	// Joined is set once the source has taken us on, as its reader or a standby.
	Joined atomic.Bool
	// Reading is set by the source while this process is not a standby.
	Reading atomic.Bool

	Attempts     atomic.Int64
	Delivered    atomic.Int64
	DeadLettered atomic.Int64
	// Diverted counts messages that were moved to the overflow queue.
	Diverted atomic.Int64
	// Dropped counts messages that were given up, as the settings allow.
	Dropped atomic.Int64
	// Expired counts messages that the broker deleted before they were read.
	Expired atomic.Int64
}

// LogValue implements slog.LogValuer.
func (s *Stats) LogValue() slog.Value {
	return slog.GroupValue(
		slog.Int64("attempts", s.Attempts.Load()),
		slog.Int64("delivered", s.Delivered.Load()),
		slog.Int64("dead_lettered", s.DeadLettered.Load()),
		slog.Int64("diverted", s.Diverted.Load()),
		slog.Int64("dropped", s.Dropped.Load()),
		slog.Int64("expired", s.Expired.Load()),
	)
}
