package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/segmentio/kafka-go"

	"shaper/internal/deadletter"
)

// A dead-letter topic is a log, so replaying is reading it. Two committed offsets
// per partition say how: the pipeline's own group has how far it has replayed,
// and the side group "replay" has how far it should. `shaper dlq replay` moves the second.

func (b *Broker) deadTopics(sources []string) []string {
	topics := make([]string, len(sources))
	for i, source := range sources {
		topics[i] = b.dead.TopicFor(source)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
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
