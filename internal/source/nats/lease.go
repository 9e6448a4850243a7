package nats

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"shaper/internal/shaper"
)

// The holder rewrites the lease often, and sends only within leaseLength of
// asking for a write that succeeded. Another process takes over once it has
// watched one revision stand for takeoverWait. Neither trusts the other's clock.
const (
	leaseBucket   = "shaper-lease"
	bucketBytes   = 1 << 20 // some accounts insist on a limit
	leaseVersion  = 1
	renewInterval = 1500 * time.Millisecond
	leaseLength   = 6 * time.Second
	takeoverWait  = 8 * time.Second
	leasePoll     = 250 * time.Millisecond
)

// leaseRecord is the stored value.
type leaseRecord struct {
	Version  int    `json:"version"`
	Holder   string `json:"holder,omitempty"` // empty once released
	Pipeline uint64 `json:"pipeline,string,omitempty"`
	// Shared means that others with a shared limit may read beside the holder.
	Shared bool `json:"shared,omitempty"`
	// HandedBack is what the last holder had fetched but not sent when it stopped, by consumer.
	HandedBack map[string]span `json:"handed_back,omitempty"`
}

// span is Count messages, the oldest of which has the sequence First.
type span struct {
	First uint64 `json:"first"`
	Count uint64 `json:"count"`
}

// lease is the right to read one consumer.
type lease struct {
	shaper.Lease
	store     jetstream.KeyValue
	key       string
	mine      leaseRecord
	inherited map[string]span
	revision  uint64
	// mayBeInUse is asked if there is no lease. One can vanish, as when the server
	// restarts, while its holder still sends.
	mayBeInUse func() bool
	// guest means that we read beside the holder, who alone replays dead letters.
	guest bool

	lost     chan struct{}
	stop     context.CancelFunc
	renewing sync.WaitGroup
}

// acquireLease stands by until the lease is ours.
func (b *Broker) acquireLease(ctx context.Context, source jetstream.StreamConfig, mayBeInUse func() bool) (*lease, error) {
	store, err := b.leaseStore(ctx, source)
	if err != nil {
		return nil, fmt.Errorf("the key-value bucket %q, which holds the lease: %w", leaseBucket, err)
	}
	l := &lease{
		store:      store,
		key:        b.pipelineKey("lease"),
		mine:       leaseRecord{Version: leaseVersion, Holder: b.id, Pipeline: b.config.Replica.Pipeline, Shared: b.config.Replica.Shared && b.embedded == nil},
		lost:       make(chan struct{}),
		mayBeInUse: mayBeInUse,
	}
	if err := l.await(ctx, func() {
		b.stats.Joined.Store(true)
		b.log.Info("standing by: another shaper may be reading", "stream", b.stream, "consumer", b.config.Durable)
	}); errors.Is(err, shaper.ErrOtherPipeline) {
		return nil, shaper.SetupErrorf("consumer %q: %w; give this one its own source.nats.durable or, if they are the same, give both one name", b.config.Durable, err)
	} else if errors.Is(err, nats.ErrNoResponders) {
		return nil, errors.New("the lease has gone, as it does when the server restarts")
	} else if err != nil {
		return nil, fmt.Errorf("the lease in the key-value bucket %q: %w", leaseBucket, err)
	}
	var renewal context.Context
	renewal, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	if l.guest {
		l.renewing.Go(func() { l.follow(renewal) })
	} else {
		l.renewing.Go(func() { l.keep(renewal, b) })
	}
	return l, nil
}

// leaseStore prefers the kind of storage that the source does not use. A backlog
// that filled the lease's storage would stop the one reader that can drain it.
func (b *Broker) leaseStore(ctx context.Context, source jetstream.StreamConfig) (jetstream.KeyValue, error) {
	store, err := b.js.KeyValue(ctx, leaseBucket)
	if !errors.Is(err, jetstream.ErrBucketNotFound) {
		return store, err
	}
	settings := jetstream.KeyValueConfig{
		Bucket: leaseBucket, Description: "which shaper reads each consumer", Replicas: source.Replicas,
		MaxBytes: bucketBytes,
	}
	if source.Storage == jetstream.FileStorage {
		settings.Storage = jetstream.MemoryStorage
	}
	store, err = b.js.CreateKeyValue(ctx, settings)
	if _, refused := errors.AsType[*jetstream.APIError](err); refused && !errors.Is(err, jetstream.ErrBucketExists) {
		b.quiet.Warn("the lease shares its storage with the backlog, and sending stops if that fills up; give the stream a max_bytes", "cause", err)
		settings.Storage = source.Storage
		store, err = b.js.CreateKeyValue(ctx, settings)
	}
	return store, err
}

// keyToken fits any stream or consumer name into a key.
func keyToken(name string) string { return base64.RawURLEncoding.EncodeToString([]byte(name)) }

// pipelineKey is this pipeline's key in a bucket that others use too.
func (b *Broker) pipelineKey(kind string) string {
	return kind + "." + keyToken(b.stream) + "." + keyToken(b.config.Durable)
}

func (l *lease) await(ctx context.Context, onStandby func()) error {
	standBy := sync.OnceFunc(onStandby)
	var since time.Time
	for {
		record, revision, err := l.read(ctx)
		if err != nil {
			return err
		}
		foreign := record.Holder != "" && record.Pipeline != l.mine.Pipeline
		if foreign && !since.IsZero() && revision != l.revision { // and so alive
			return shaper.ErrOtherPipeline
		}
		if since.IsZero() || revision != l.revision {
			l.revision, since = revision, time.Now()
		}
		free := record.Holder == "" || record.Holder == l.mine.Holder
		if free && (revision > 0 || !l.mayBeInUse()) || time.Since(since) >= takeoverWait {
			l.inherited = record.HandedBack
			if err := l.renew(ctx); !errors.Is(err, jetstream.ErrKeyRevisionMismatch) {
				return err
			}
		}
		if l.guest = !free && l.welcomes(record); l.guest {
			l.Extend(since.Add(leaseLength))
			return nil
		}
		if !foreign {
			standBy()
		}
		if !shaper.Sleep(ctx, leasePoll) {
			return ctx.Err()
		}
	}
}

func (l *lease) read(ctx context.Context) (record leaseRecord, revision uint64, err error) {
	entry, err := l.store.Get(ctx, l.key)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return record, 0, nil
	} else if err != nil {
		return record, 0, err
	}
	if json.Unmarshal(entry.Value(), &record) != nil {
		record = leaseRecord{Holder: "unknown"} // wait it out like any other
	}
	return record, entry.Revision(), nil
}

func (l *lease) renew(ctx context.Context) error {
	asked := time.Now()
	err := l.write(ctx, l.mine)
	if err == nil {
		l.Extend(asked.Add(leaseLength))
	}
	return err
}

// write succeeds only if nobody has written since l.revision.
func (l *lease) write(ctx context.Context, record leaseRecord) error {
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	value, err := json.Marshal(record)
	if err != nil {
		return err
	}
	var revision uint64
	if l.revision == 0 {
		if revision, err = l.store.Create(ctx, l.key, value); errors.Is(err, jetstream.ErrKeyExists) {
			err = jetstream.ErrKeyRevisionMismatch
		}
	} else {
		revision, err = l.store.Update(ctx, l.key, value, l.revision)
	}
	if err == nil {
		l.revision = revision
	}
	return err
}

// keep renews the lease until it is lost or ctx is done.
func (l *lease) keep(ctx context.Context, b *Broker) {
	for wait := renewInterval; shaper.Sleep(ctx, wait); {
		// A write that was cut short would leave us without its revision.
		err := l.renew(context.WithoutCancel(ctx))
		wait = renewInterval
		if err == nil {
			continue
		}
		wait = leasePoll
		record, revision, readErr := l.read(ctx)
		switch {
		case readErr == nil && record.Holder == l.mine.Holder && revision != l.revision:
			l.revision = revision // a write of ours went through, and its reply was lost
		case readErr == nil && record.Holder != l.mine.Holder || errors.Is(err, jetstream.ErrNoStreamResponse):
			l.Extend(time.Time{})
			close(l.lost)
			return
		case ctx.Err() == nil:
			b.quiet.Warn("cannot renew the lease; sending stops if this lasts", "error", err)
		}
	}
}

func (l *lease) welcomes(record leaseRecord) bool {
	return l.mine.Shared && record.Shared && record.Pipeline == l.mine.Pipeline
}

// follow lets a guest read for as long as the holder welcomes it. If the holder
// falls silent, the guest takes its place, which ends the term.
func (l *lease) follow(ctx context.Context) {
	for since := time.Now(); shaper.Sleep(ctx, leasePoll); {
		asked := time.Now()
		record, revision, err := l.read(ctx)
		if err != nil && !errors.Is(err, nats.ErrNoResponders) {
			continue
		}
		if revision != l.revision {
			l.revision, since = revision, time.Now()
		}
		if !l.welcomes(record) || time.Since(since) >= takeoverWait && l.write(ctx, l.mine) == nil {
			close(l.lost)
			return
		}
		l.Extend(asked.Add(leaseLength))
	}
}

// release lets a standby take over at once. If it fails, the lease runs out.
func (l *lease) release(handedBack map[string]span) {
	l.stop()
	l.renewing.Wait()
	if l.guest {
		return
	} else if l.mine.Shared {
		handedBack = nil // the others take those at once
	}
	_ = l.write(context.Background(), leaseRecord{Version: leaseVersion, HandedBack: handedBack})
}
