package nats

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

// stateBucket holds what must outlive a process and a restart of the server.
const stateBucket = "shaper-state"

// SaveState implements shaper.Store.
func (b *Broker) SaveState(ctx context.Context, name string, state []byte) error {
	store, err := b.jetStream().KeyValue(ctx, stateBucket)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		store, err = b.createStateBucket(ctx)
	}
	if err == nil {
		_, err = store.Put(ctx, b.pipelineKey(name), state)
	}
	return b.stateError(err)
}

func (b *Broker) createStateBucket(ctx context.Context) (jetstream.KeyValue, error) {
	source, err := b.jetStream().Stream(ctx, b.stream)
	if err != nil {
		return nil, err
	}
	return b.jetStream().CreateKeyValue(ctx, jetstream.KeyValueConfig{
		Bucket: stateBucket, Description: "what each shaper pipeline remembers", MaxBytes: bucketBytes,
		Replicas: source.CachedInfo().Config.Replicas, Storage: source.CachedInfo().Config.Storage,
	})
}

// LoadState implements shaper.Store.
func (b *Broker) LoadState(ctx context.Context, name string) ([]byte, error) {
	store, err := b.jetStream().KeyValue(ctx, stateBucket)
	var entry jetstream.KeyValueEntry
	if err == nil {
		entry, err = store.Get(ctx, b.pipelineKey(name))
	}
	if errors.Is(err, jetstream.ErrBucketNotFound) || errors.Is(err, jetstream.ErrKeyNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, b.stateError(err)
	}
	return entry.Value(), nil
}

func (b *Broker) stateError(err error) error {
	if err == nil {
		return nil
	}
	return b.explain(fmt.Errorf("the key-value bucket %q: %w", stateBucket, err))
}
