package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go"

	"shaper/internal/deadletter"
	"shaper/internal/shaper"
)

// A dead-letter topic is a log, so replaying is reading it. Two committed offsets
// per partition say how: the pipeline's own group has how far it has replayed,
// and the side group "replay" has how far it should. `shaper dlq replay` moves the second.

// The settings of topics that we create.
const (
	deadLetterBytes   = 64 << 20
	overflowRetention = 30 * 24 * time.Hour
)

func (b *Broker) deadTopics(sources []string) []string {
	topics := make([]string, len(sources))
	for i, source := range sources {
		topics[i] = b.dead.TopicFor(source)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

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

// deadPartitions returns the partitions of those dead-letter topics that exist.
func (b *Broker) deadPartitions(ctx context.Context, sources []string) (map[string][]int, error) {
	topics, err := b.topics(ctx, b.deadTopics(sources))
	return partitionIDs(topics), err
}

// replayRequests returns the dead-letter partitions, and how far to replay each.
func (b *Broker) replayRequests(ctx context.Context, sources []string) (map[string][]int, offsets, error) {
	partitions, err := b.deadPartitions(ctx, sources)
	if err != nil {
		return nil, nil, err
	}
	commits, err := b.committed(ctx, b.sideGroup("replay"), partitions)
	if errors.Is(err, kafka.GroupAuthorizationFailed) {
		err = nil // then nobody can ask for a replay either, and is told why
	}
	limits := offsets{}
	for id, c := range commits {
		limits[id] = max(c.offset, 0)
	}
	return partitions, limits, err
}

// ownLetter returns deadletter.ErrForeign also for another group's letter.
func (b *Broker) ownLetter(r *record) (deadletter.Letter, error) {
	letter, err := deadletter.Decode(&r.Message)
	if err == nil && letter.Consumer != b.config.Group {
		err = deadletter.ErrForeign
	}
	return letter, err
}

// deadLogs returns, for each dead-letter partition, our place in it and its extent.
func (b *Broker) deadLogs(ctx context.Context) (commits map[partitionID]commit, extents map[partitionID]extent, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, err := b.sourceTopics(ctx); err != nil {
		return nil, nil, err
	}
	topics, err := b.topics(ctx, b.deadTopics(b.config.Topics))
	if err != nil {
		return nil, nil, err
	}
	for _, topic := range topics {
		if topic.Error != nil && !errors.Is(topic.Error, kafka.UnknownTopicOrPartition) {
			return nil, nil, b.explain(fmt.Errorf("topic %q: %w", topic.Name, topic.Error))
		}
	}
	err = retry(ctx, func() (err error) {
		if commits, err = b.committed(ctx, b.config.Group, partitionIDs(topics)); err == nil {
			extents, err = b.extents(ctx, slices.Collect(maps.Keys(commits)))
		}
		return err
	})
	return commits, extents, err
}

// Replay asks whichever process is reading to send all present dead letters again.
func (b *Broker) Replay(ctx context.Context) error {
	_, extents, err := b.deadLogs(ctx)
	if err != nil || len(extents) == 0 {
		return err
	}
	limits := map[partitionID]commit{}
	for id, log := range extents {
		limits[id] = commit{offset: log.end}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return retry(ctx, func() error {
		return b.commit(ctx, kafka.OffsetCommitRequest{GroupID: b.sideGroup("replay"), GenerationID: -1}, limits)
	})
}

// DeadLetters calls visit for each dead letter that has not been replayed.
func (b *Broker) DeadLetters(ctx context.Context, visit func(deadletter.Letter) error) error {
	commits, extents, err := b.deadLogs(ctx)
	if err != nil {
		return err
	}
	byName := func(a, b partitionID) int {
		return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.index, b.index))
	}
	for _, id := range slices.SortedFunc(maps.Keys(extents), byName) {
		replayed := newProgress(commits[id], func() {})
		err := b.scan(ctx, want{id, max(commits[id].offset, extents[id].first)}, extents[id].end, func(r *record) error {
			if !replayed.take(r) {
				return nil
			}
			defer r.Ack()
			letter, err := b.ownLetter(r)
			if err == nil {
				return visit(letter)
			} else if errors.Is(err, deadletter.ErrForeign) {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// scan visits a partition's records, at least up to end or the first open transaction.
func (b *Broker) scan(ctx context.Context, from want, end int64, visit func(*record) error) error {
	for from.offset < end {
		response, err := b.fetch(ctx, []want{from}, responseBytes, 0)
		fetched := response[from.partitionID]
		if err == nil && fetched.ErrorCode != 0 {
			err = kafka.Error(fetched.ErrorCode)
		}
		if err != nil {
			return b.explain(fmt.Errorf("reading %s: %w", from.topic, err))
		}
		batches, err := splitBatches(fetched.Records, fetched.AbortedTransactions)
		if err != nil || len(batches) == 0 {
			return err
		}
		for _, batch := range batches {
			if err := eachRecord(batch, visit); err != nil {
				return err
			}
			from.offset = batch.end
		}
	}
	return nil
}

func eachRecord(b batch, visit func(*record) error) error {
	records := openBatch(b)
	defer records.close()
	for {
		r, err := records.next()
		if r == nil {
			return err
		}
		if err := visit(r); err != nil {
			return err
		}
	}
}
