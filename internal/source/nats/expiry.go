package nats

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// expiry notices messages that the stream's limits removed before we read them.
// The server skips those without a word, so all we see is a gap in the sequence.
type expiry struct {
	*Broker
	source   jetstream.Stream
	filtered bool // gaps may be other subjects

	newest    uint64 // the highest stream sequence delivered; 0 if unknown
	remaining uint64 // the consumer's backlog after it
	checkedAt time.Time
}

func newExpiry(ctx context.Context, r *reader, back span) (*expiry, error) {
	stream, err := r.source.Info(ctx)
	if err != nil {
		return nil, err
	}
	filters := filtersOf(r.info.Config)
	e := &expiry{
		Broker:    r.Broker,
		source:    r.source,
		filtered:  len(filters) > 0 && !coversAll(filters, stream.Config),
		remaining: r.info.NumPending,
	}
	if r.info.Delivered.Consumer > 0 {
		e.newest = r.info.Delivered.Stream
	}
	if back.Count > 0 && stream.State.FirstSeq > back.First && r.info.Delivered.Consumer > 0 {
		e.report(min(back.Count, stream.State.FirstSeq-back.First), back.First)
	}
	return e, nil
}

// note takes each delivery. Unbroken means that none went astray, or to another replica, just before it.
func (e *expiry) note(ctx context.Context, meta *nats.MsgMetadata, unbroken bool) {
	sequence := meta.Sequence.Stream
	if !unbroken {
		e.newest = 0
	}
	if sequence <= e.newest || meta.NumDelivered > 1 {
		return
	}
	if gap := sequence - e.newest - 1; gap > 0 && e.newest > 0 {
		if e.filtered {
			gap = min(gap, e.ours(ctx, meta))
		}
		if gap > 0 {
			e.report(gap, e.newest+1)
		}
	}
	e.newest, e.remaining = sequence, meta.NumPending
}

// ours estimates how much of a gap matched the filter.
func (e *expiry) ours(ctx context.Context, meta *nats.MsgMetadata) uint64 {
	if e.remaining > meta.NumPending+1 {
		return e.remaining - meta.NumPending - 1 // the backlog shrank by more than this delivery
	}
	// New messages can hide that, so also see whether the stream's start has passed us.
	if e.remaining == 0 || e.source.CachedInfo().Config.Retention != jetstream.LimitsPolicy || time.Since(e.checkedAt) < time.Second {
		return 0
	}
	e.checkedAt = time.Now()
	stream, err := e.source.Info(ctx)
	if err != nil || stream.State.FirstSeq <= e.newest+1 {
		return 0
	}
	return stream.State.FirstSeq - e.newest - 1
}

func (e *expiry) report(lost, from uint64) {
	total := e.stats.Expired.Add(int64(lost))
	e.quiet.Error("the stream removed messages before they were read; raise its limits or the rate, or set its discard policy to new",
		"stream", e.source.CachedInfo().Config.Name, "lost", lost, "from_sequence", from, "lost_in_all", total)
}
