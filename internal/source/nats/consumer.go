package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
)

// openStream returns the source stream. Only an embedded one is ever created.
func (b *Broker) openStream(ctx context.Context) (jetstream.Stream, error) {
	if b.stream == "" {
		name, err := b.js.StreamNameBySubject(ctx, b.config.Subjects[0])
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil, setupErrorf("no stream captures %q; create one (nats stream add NAME --subjects %[1]q), "+
				"or set core: true to accept at-most-once delivery", b.config.Subjects[0])
		} else if err != nil {
			return nil, fmt.Errorf("looking for the stream of %q: %w", b.config.Subjects[0], err)
		}
		b.stream = name
	}
	stream, err := b.js.Stream(ctx, b.stream)
	if b.config.Embedded != nil {
		stream, err = b.provideStream(ctx, stream, err)
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, setupErrorf("stream %q does not exist; correct the name, or create it (nats stream add %[1]s)", b.stream)
	} else if err != nil {
		return nil, fmt.Errorf("stream %q: %w", b.stream, err)
	}
	if missing := uncaptured(stream.CachedInfo().Config, b.config.Subjects); len(missing) > 0 {
		return nil, setupErrorf("stream %q does not capture %q, only %s; correct source.nats.subjects, or add it to the stream",
			b.stream, missing[0], strings.Join(stream.CachedInfo().Config.Subjects, ", "))
	}
	return stream, nil
}

// uncaptured returns the subjects that can never be in a stream.
func uncaptured(stream jetstream.StreamConfig, subjects []string) []string {
	if stream.Mirror != nil || len(stream.Sources) > 0 || stream.SubjectTransform != nil {
		return nil // what it stores is not what it lists
	}
	return slices.DeleteFunc(slices.Clone(subjects), func(subject string) bool {
		return slices.ContainsFunc(stream.Subjects, func(captured string) bool { return server.SubjectsCollide(captured, subject) })
	})
}

// memory is what it takes to bring a deleted consumer back.
type memory struct {
	streamCreated time.Time // a namesake of the stream does not count
	consumer      *jetstream.ConsumerInfo
}

// ensureConsumer never updates a consumer, which would overwrite an operator's settings.
func (b *Broker) ensureConsumer(ctx context.Context, stream jetstream.Stream) (jetstream.Consumer, error) {
	consumer, err := b.findConsumer(ctx, stream)
	if !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return consumer, err
	}
	if err := b.checkCreatable(ctx, stream); err != nil {
		return nil, err
	}
	info := stream.CachedInfo()
	settings := jetstream.ConsumerConfig{
		Durable:       b.config.Durable,
		AckPolicy:     jetstream.AckExplicitPolicy,
		AckWait:       b.config.AckWait,
		MaxAckPending: -1, // the bucket is the limit
	}
	// Servers before 2.10 know only the singular.
	if subjects := b.config.Subjects; len(subjects) == 1 && b.config.Embedded == nil {
		settings.FilterSubject = subjects[0]
	} else if b.config.Embedded == nil {
		settings.FilterSubjects = subjects
	}
	if last := b.lastSeen.consumer; b.lastSeen.streamCreated.Equal(info.Created) {
		settings = last.Config // an operator may have set a filter
		if info.Config.Retention == jetstream.LimitsPolicy {
			settings.DeliverPolicy, settings.OptStartTime = jetstream.DeliverByStartSequencePolicy, nil
			settings.OptStartSeq = max(last.AckFloor.Stream+1, last.Config.OptStartSeq)
		}
	}
	consumer, err = stream.CreateConsumer(ctx, settings)
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.Code == 400 && !errors.Is(err, jetstream.ErrConsumerExists) {
		return nil, setupErrorf("cannot create consumer %q: %w; give source.nats.durable the name of an existing one, or change subjects", b.config.Durable, err)
	} else if err != nil {
		return nil, fmt.Errorf("cannot create consumer %q: %w", b.config.Durable, err)
	}
	b.log.Info("created the consumer", "stream", b.stream, "consumer", b.config.Durable)
	return consumer, nil
}

// checkCreatable finds out why our consumer could not be created, without trying.
func (b *Broker) checkCreatable(ctx context.Context, stream jetstream.Stream) error {
	var major, minor int
	_, _ = fmt.Sscanf(b.conn.ConnectedServerVersion(), "%d.%d", &major, &minor)
	if len(b.config.Subjects) > 1 && major == 2 && minor < 10 { // it would ignore the filters
		return setupErrorf("NATS before 2.10 cannot filter on several subjects; give source.nats.subjects one, with wildcards if need be")
	}
	if stream.CachedInfo().Config.Retention != jetstream.WorkQueuePolicy {
		return nil
	}
	var err error
	for other := range stream.ListConsumers(ctx).Info() { // what this misses, the server refuses
		theirs := jetstream.StreamConfig{Subjects: orAll(filtersOf(other.Config))}
		if ours := orAll(b.config.Subjects); other.Name != b.config.Durable && len(uncaptured(theirs, ours)) < len(ours) {
			err = setupErrorf("stream %q is a work queue, and consumer %q reads these subjects already; "+
				"set source.nats.durable to that name, or choose other subjects", b.stream, other.Name)
		}
	}
	return err
}

// findConsumer returns an existing consumer, if it is fit for us.
func (b *Broker) findConsumer(ctx context.Context, stream jetstream.Stream) (jetstream.Consumer, error) {
	const fix = "choose another name in source.nats.durable, and shaper will create it"
	name := b.config.Durable
	consumer, err := stream.Consumer(ctx, name)
	if errors.Is(err, jetstream.ErrNotPullConsumer) {
		return nil, setupErrorf("consumer %q is a push consumer; %s", name, fix)
	} else if err != nil {
		return nil, fmt.Errorf("consumer %q: %w", name, err)
	}
	c := consumer.CachedInfo().Config
	switch {
	case c.AckPolicy != jetstream.AckExplicitPolicy:
		return nil, setupErrorf("consumer %q has the policy %s, which would lose messages; %s", name, c.AckPolicy, fix)
	case c.MaxDeliver == 1:
		return nil, setupErrorf("consumer %q has max_deliver 1, which would lose the bucket at each stop; set it to -1, or %s", name, fix)
	case c.HeadersOnly:
		return nil, setupErrorf("consumer %q delivers headers only; %s", name, fix)
	case len(c.PriorityGroups) > 0:
		return nil, setupErrorf("consumer %q has priority groups; %s", name, fix)
	}
	if c.MaxDeliver > 0 {
		b.quiet.Warn("the consumer has a delivery limit; each restart of shaper uses one delivery, and a message that runs out is lost; set it to -1", "consumer", name, "max_deliver", c.MaxDeliver)
	}
	want := slices.Sorted(slices.Values(b.config.Subjects))
	if has := filtersOf(c); len(want) > 0 && b.config.Embedded == nil && !slices.Equal(has, want) {
		b.quiet.Warn("the consumer keeps its own filter, which differs from source.nats.subjects", "consumer", name, "filter", has)
	}
	return consumer, nil
}

func orAll(filters []string) []string {
	if len(filters) == 0 {
		return []string{">"}
	}
	return filters
}

func filtersOf(c jetstream.ConsumerConfig) []string {
	if c.FilterSubject != "" {
		return []string{c.FilterSubject}
	}
	return slices.Sorted(slices.Values(c.FilterSubjects))
}

// coversAll reports whether every message of a stream passes the filters.
func coversAll(filters []string, stream jetstream.StreamConfig) bool {
	return len(stream.Subjects) > 0 && len(stream.Sources) == 0 && !slices.ContainsFunc(stream.Subjects, func(subject string) bool {
		return !slices.Contains(filters, subject) && !slices.Contains(filters, ">")
	})
}
