package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"shaper/internal/shaper"
)

const (
	pullWait = 2 * time.Second
	// With less room than smallPull, a moment's wait saves many requests.
	smallPull        = 256
	smallPullWait    = 5 * time.Millisecond
	rememberInterval = 2 * time.Second
	recoveryPoll     = 250 * time.Millisecond
)

var errConsumerGone = errors.New("the consumer was deleted")

// reader reads one lane for one term.
type reader struct {
	*feed
	inherits      bool // its consumer is created only under the lease, once its predecessor has stopped moving
	source        jetstream.Stream
	sourceName    string
	streamCreated time.Time
	info          *jetstream.ConsumerInfo // as of the start
	holding       *holding
	puller        *puller
	expiry        *expiry

	stopUpkeep context.CancelFunc
	upkeep     sync.WaitGroup

	// delivered is the consumer's count of deliveries. If it skips, some went to
	// a predecessor or were lost on the way, and later ones must not overtake them.
	delivered  uint64
	recovering bool
	parked     []*delivery
}

// newReader makes sure that the feed's consumer exists.
func (b *Broker) newReader(ctx context.Context, f *feed, stream jetstream.Stream) (r *reader, err error) {
	if f.overflow {
		if stream, err = b.ensureOverflowStream(ctx, stream); err != nil {
			return nil, err
		}
	}
	_, inherits, err := f.predecessor(ctx, stream)
	if err == nil && !inherits {
		err = f.ensureConsumer(ctx, stream)
	}
	return &reader{
		feed: f, inherits: inherits, source: stream, sourceName: stream.CachedInfo().Config.Name, streamCreated: stream.CachedInfo().Created,
		holding: &holding{conn: b.conn, bySequence: map[uint64]*delivery{}, letters: f.overflow, someDone: make(shaper.Signal, 1)},
	}, err
}

// open looks again at the stream and the consumer, as we may have stood by for long.
func (r *reader) open(ctx context.Context, handedBack span) (err error) {
	if r.info, err = r.describe(ctx); err != nil {
		return fmt.Errorf("consumer %q: %w", r.durable, err)
	}
	if r.expiry, err = newExpiry(ctx, r, handedBack); err != nil {
		return fmt.Errorf("stream %q: %w", r.sourceName, err)
	}
	if r.puller, err = newPuller(r.conn, r.holding, r.info); err != nil {
		return err
	}
	r.holding.maxDeliver = r.info.Config.MaxDeliver
	r.delivered, r.recovering = r.info.Delivered.Consumer, r.config.Ordered && r.info.NumAckPending > 0
	var alive context.Context
	alive, r.stopUpkeep = context.WithCancel(context.WithoutCancel(ctx))
	r.upkeep.Go(func() { r.holding.keepAlive(alive, slices.Min(r.ackWaits())) })
	r.upkeep.Go(func() { r.holding.keepAcknowledging(alive) })
	r.log.Info("reading from JetStream", "stream", r.sourceName, "consumer", r.durable, "backlog", r.info.NumPending)
	return nil
}

// remember notes the consumer's settings and progress, in case it is deleted.
func (r *reader) remember(ctx context.Context) {
	r.lastSeen = memory{r.streamCreated, r.info}
	for shaper.Sleep(ctx, rememberInterval) {
		if info, err := r.describe(ctx); err == nil && info.Created.Equal(r.info.Created) {
			r.lastSeen.consumer = info
		}
	}
}

// describe may be called from any goroutine, which Consumer.Info may not.
func (r *reader) describe(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	consumer, err := r.js.Consumer(ctx, r.sourceName, r.durable)
	if err != nil {
		return nil, err
	}
	return consumer.CachedInfo(), nil
}

// ackWaits is how long the server may wait before it delivers a message again.
func (r *reader) ackWaits() []time.Duration {
	return append([]time.Duration{r.info.Config.AckWait}, r.info.Config.BackOff...)
}

// read returns when ctx is done or the consumer has gone.
func (r *reader) read(ctx context.Context, bucket *shaper.Bucket) error {
	for failures := 0; ; {
		var err error
		if r.recovering {
			err = r.recover(ctx, bucket)
		} else {
			err = r.pullWhatFits(ctx, bucket)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err == nil {
			failures = 0
			continue
		}
		if r.conn.IsClosed() {
			return fmt.Errorf("the server closed the connection for good: %w", cmp.Or(r.conn.LastError(), err))
		}
		if r.conn.IsConnected() && r.consumerGone(ctx) {
			return errConsumerGone
		}
		r.quiet.Warn("cannot pull from JetStream; retrying", "error", err)
		failures++
		shaper.Sleep(ctx, shaper.Backoff(failures, 50*time.Millisecond, time.Second))
	}
}

func (r *reader) consumerGone(ctx context.Context) bool {
	info, err := r.describe(ctx)
	return errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrStreamNotFound) ||
		err == nil && !info.Created.Equal(r.info.Created)
}

func (r *reader) pullWhatFits(ctx context.Context, bucket *shaper.Bucket) error {
	messages, bytes, err := bucket.Room(ctx)
	if err == nil && messages < min(smallPull, bucket.Capacity()/4) {
		shaper.Sleep(ctx, smallPullWait)
		messages, bytes, err = bucket.Room(ctx)
	}
	if err != nil {
		return err
	}
	return r.puller.pull(ctx, pullRequest{Batch: messages, MaxBytes: int(bytes), Expires: pullWait}, func(a arrival) error {
		r.note(ctx, a)
		if a.delivery == nil || r.recovering {
			return nil
		}
		return bucket.Put(ctx, &a.delivery.Message)
	})
}

// note follows the sequence numbers of an arrival, and parks it during a recovery.
func (r *reader) note(ctx context.Context, a arrival) {
	unbroken := a.meta.Sequence.Consumer == r.delivered+1
	r.delivered = a.meta.Sequence.Consumer
	r.expiry.note(ctx, a.meta, unbroken)
	r.recovering = r.recovering || r.config.Ordered && !unbroken
	if r.recovering && a.delivery != nil {
		r.parked = append(r.parked, a.delivery)
	}
}

// recover pulls until we hold all that the server counts as pending, then fills
// the bucket in stream order. What was handed back comes at once, and what a
// crash left comes after ack_wait. Until then a pull brings new messages, so
// pulls are small and slow while it does.
func (r *reader) recover(ctx context.Context, bucket *shaper.Bucket) error {
	// If it takes longer than this, another program is reading the consumer.
	deadline := time.Now().Add(slices.Max(r.ackWaits()) + requestTimeout)
	for batch := 1; time.Now().Before(deadline); {
		info, err := r.describe(ctx)
		if err != nil {
			return err
		}
		missing := info.NumAckPending - r.holding.count()
		if missing <= 0 {
			break
		}
		onlyOld := true
		err = r.puller.pull(ctx, pullRequest{Batch: min(batch, missing), Expires: recoveryPoll}, func(a arrival) error {
			r.note(ctx, a)
			onlyOld = onlyOld && a.meta.NumDelivered > 1
			return nil
		})
		if err != nil {
			return err
		}
		batch = min(2*batch, maxPull)
		if !onlyOld {
			r.quiet.Info("waiting for messages that an earlier reader held, to keep their order", "missing", missing)
			batch = 1
			shaper.Sleep(ctx, recoveryPoll)
		}
	}
	for len(r.puller.arrivals) > 0 { // late answers to a pull that we gave up on
		if a := <-r.puller.arrivals; a.meta != nil {
			r.note(ctx, a)
		}
	}
	parked := r.parked
	r.parked, r.recovering = nil, false
	slices.SortFunc(parked, func(a, b *delivery) int { return cmp.Compare(a.sequence, b.sequence) })
	for i, d := range parked {
		if err := bucket.Put(ctx, &d.Message); err != nil {
			return err
		}
		parked[i] = nil
	}
	return nil
}

// close returns what it has handed back.
func (r *reader) close() (span, error) {
	if r.stopUpkeep == nil {
		return span{}, nil // it was never opened
	}
	r.puller.stop()
	r.stopUpkeep()
	r.upkeep.Wait()
	back, err := r.holding.handBack()
	if r.holding.spent > 0 {
		r.stats.Expired.Add(int64(r.holding.spent))
		r.log.Error("messages have used up the consumer's max_deliver, and will not come back", "lost", r.holding.spent)
	}
	return back, err
}
