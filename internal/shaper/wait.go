package shaper

import (
	"context"
	"time"
)

// Sleep waits for d, and reports whether ctx is still alive.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Backoff returns the wait after the nth failure in a row: first, doubling up
// to limit. It needs no jitter, because the gate spaces retries anyway.
func Backoff(n int, first, limit time.Duration) time.Duration {
	wait := first
	for ; n > 1 && wait < limit; n-- {
		wait *= 2
	}
	return min(wait, limit)
}
