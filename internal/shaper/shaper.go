// Package shaper moves messages from a Source to a Sink through a bounded
// bucket that drains at a fixed rate.
//
// A message goes one way: Term.Fill puts it in the Bucket; the drain takes it
// out, lines it up behind others of its key, and passes it through the gate to
// a free sender; the sender acknowledges it once the Sink has confirmed it.
// A failed message goes back in line, and so through the gate again.
//
// The package uses only the standard library.
package shaper

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"shaper/internal/shaper/pace"
)

// Settings are a Shaper's limits. Apart from those marked optional, all must
// be above zero.
type Settings struct {
	Rate        pace.Rate
	Requests    pace.Rate     // optional; limits calls, where Rate limits messages
	Margin      time.Duration // optional; see pace.Rate.Price
	Batching    Batching
	MaxInFlight int
	Capacity    int
	MaxBytes    int64
	// OrderKey is optional. Messages with the same topic and the same non-empty
	// order key are delivered one at a time, in order.
	OrderKey func(*Message) []byte
	// OrderAcrossTopics leaves the topic out of that.
	OrderAcrossTopics bool
	Retry             RetryPolicy
	// Grace is how long sends in flight may take once a term ends.
	Grace time.Duration
}

// Shaper is one pipeline. Set the exported fields, then call Run once.
type Shaper struct {
	Settings    Settings
	Source      Source
	Sink        Sink
	DeadLetters DeadLetters
	Schedule    Schedule // optional
	Stats       *Stats
	Log         *slog.Logger

	// These outlive a term, so that a rebalance forgives no debt and cuts no
	// Retry-After short. Only the drain touches them.
	gate   pace.Gate
	health health
}

// Run shapes until ctx is done. It then closes the gate, lets sends in flight
// finish, and hands everything else back to the source.
func (s *Shaper) Run(ctx context.Context) error {
	s.Log = QuietLog(s.Log)
	s.health = health{policy: s.Settings.Retry, log: s.Log}
	for failures := 0; ctx.Err() == nil; {
		term, err := s.Source.Next(ctx)
		if err == nil {
			failures = 0
			s.Stats.Joined.Store(true)
			err = s.serve(ctx, term)
		}
		if err == nil || ctx.Err() != nil {
			continue
		}
		if _, isSetup := errors.AsType[SetupError](err); isSetup && !s.Stats.Joined.Load() {
			return err
		}
		s.Log.Warn("cannot read from the source; retrying", "error", err)
		failures++
		Sleep(ctx, Backoff(failures, 100*time.Millisecond, 2*time.Second))
	}
	return nil
}

// serve fills and drains a bucket for the length of one term.
func (s *Shaper) serve(ctx context.Context, term Term) error {
	ctx, end := context.WithCancel(ctx)
	bucket := NewBucket(s.Settings.Capacity, s.Settings.MaxBytes)
	var (
		filling sync.WaitGroup
		fillErr error
	)
	filling.Go(func() {
		defer end()
		fillErr = term.Fill(ctx, bucket)
	})
	newDrain(s, term, bucket).run(ctx)
	filling.Wait()
	if err := term.Close(); err != nil {
		s.Log.Warn("could not save the last acknowledgements; those messages will be delivered again", "error", err)
	}
	return fillErr
}
