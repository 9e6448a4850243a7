package nats

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"shaper/internal/deadletter"
	"shaper/internal/shaper"
)

const ownSubjectRoot = "_SHAPER."

func (b *Broker) overflowStream() string  { return b.stream + "_" + b.config.Durable + "_OVERFLOW" }
func (b *Broker) overflowSubject() string { return ownSubjectRoot + "overflow." + b.overflowStream() }

// ensureOverflowStream makes a work queue, so that what is delivered leaves it.
func (b *Broker) ensureOverflowStream(ctx context.Context, source jetstream.Stream) (jetstream.Stream, error) {
	stream, err := b.js.Stream(ctx, b.overflowStream())
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = b.js.CreateStream(ctx, jetstream.StreamConfig{
			Name: b.overflowStream(), Description: "what shaper has diverted", Subjects: []string{b.overflowSubject()},
			Retention: jetstream.WorkQueuePolicy, Discard: jetstream.DiscardNew, Replicas: source.CachedInfo().Config.Replicas,
		})
	}
	if err != nil {
		return nil, fmt.Errorf("stream %q: %w", b.overflowStream(), err)
	}
	return stream, nil
}

// Divert implements shaper.Diverter.
func (b *Broker) Divert(ctx context.Context, messages []*shaper.Message) error {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	var confirmations []jetstream.PubAckFuture
	for _, letter := range deadletter.Diverted(messages) {
		headers := deadletter.Letter{DeadLetter: letter, Consumer: b.config.Durable}.Encode()
		// The id lets the server drop what a retry of this batch writes again.
		confirmation, err := b.js.PublishMsgAsync(fromMessage(b.overflowSubject(), headers, letter.Value), jetstream.WithMsgID(letter.ID))
		if err != nil {
			return err
		}
		confirmations = append(confirmations, confirmation)
	}
	_, err := awaitAll(ctx, confirmations)
	return b.explain(err)
}
