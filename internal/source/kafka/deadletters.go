package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go"

	"shaper/internal/deadletter"
	"shaper/internal/shaper"
)

// This file writes dead letters and diverted messages, to topics that it creates.

// The settings of topics that we create.
const (
	deadLetterBytes   = 64 << 20
	overflowRetention = 30 * 24 * time.Hour
)

// Store implements shaper.DeadLetters.
func (b *Broker) Store(ctx context.Context, letter shaper.DeadLetter) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return b.produce(ctx, b.dead.TopicFor(letter.Topic), []shaper.DeadLetter{letter})
}

// Divert implements shaper.Diverter.
func (b *Broker) Divert(ctx context.Context, messages []*shaper.Message) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return b.produce(ctx, b.overflowTopic, deadletter.Diverted(messages))
}

// produce writes letters as one batch, to the partition of the first one's key.
func (b *Broker) produce(ctx context.Context, topic string, letters []shaper.DeadLetter) error {
	records := make([]kafka.Record, len(letters))
	for i, l := range letters {
		headers := deadletter.Letter{DeadLetter: l, Consumer: b.config.Group}.Encode()
		records[i] = kafka.Record{Key: kafka.NewBytes(l.Key), Value: kafka.NewBytes(l.Value), Headers: toHeaders(headers)}
	}
	partitions, err := b.ensureTopic(ctx, topic)
	var response *kafka.ProduceResponse
	if err == nil {
		response, err = b.client.Produce(ctx, &kafka.ProduceRequest{
			Topic:        topic,
			Partition:    kafka.Murmur2Balancer{}.Balance(kafka.Message{Key: letters[0].Key}, partitions...),
			RequiredAcks: kafka.RequireAll,
			Compression:  kafka.Snappy, // what arrived compressed may fit no other way
			Records:      kafka.NewRecordReader(records...),
		})
	}
	if err == nil {
		err = response.Error
	}
	if err != nil {
		return b.explain(fmt.Errorf("topic %q: %w", topic, err))
	}
	return nil
}

// ensureTopic returns the partitions of a topic, creating it if need be.
func (b *Broker) ensureTopic(ctx context.Context, name string) ([]int, error) {
	topics, err := b.topics(ctx, []string{name})
	if err == nil && errors.Is(topics[0].Error, kafka.UnknownTopicOrPartition) {
		if err = b.createTopic(ctx, name); err == nil {
			topics, err = b.topics(ctx, []string{name})
		}
	}
	if err != nil {
		return nil, err
	}
	if len(topics[0].Partitions) == 0 {
		return nil, cmp.Or[error](topics[0].Error, kafka.LeaderNotAvailable)
	}
	return partitionIDs(topics)[name], nil
}

func (b *Broker) createTopic(ctx context.Context, name string) error {
	sources, err := b.sourceTopics(ctx)
	if err != nil {
		return err
	}
	retention := "-1"
	if name == b.overflowTopic { // it keeps what has been delivered too, so it cannot keep all for ever
		retention = strconv.FormatInt(overflowRetention.Milliseconds(), 10)
	}
	replicas := 1 // as safe as the safest source
	for _, source := range sources {
		for _, p := range source.Partitions {
			replicas = max(replicas, len(p.Replicas))
		}
	}
	response, err := b.client.CreateTopics(ctx, &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{{
		Topic: name, NumPartitions: 1, ReplicationFactor: replicas,
		ConfigEntries: []kafka.ConfigEntry{
			{ConfigName: "cleanup.policy", ConfigValue: "delete"},
			{ConfigName: "retention.ms", ConfigValue: retention},
			{ConfigName: "retention.bytes", ConfigValue: "-1"},
			{ConfigName: "max.message.bytes", ConfigValue: strconv.Itoa(deadLetterBytes)},
		},
	}}})
	if err == nil {
		err = response.Errors[name]
	}
	switch {
	case err == nil:
		b.log.Info("created a topic", "topic", name)
	case !errors.Is(err, kafka.TopicAlreadyExists):
		return fmt.Errorf("cannot create it, so please do: %w", err)
	}
	return nil
}
