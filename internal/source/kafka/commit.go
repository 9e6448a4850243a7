package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"
)

const (
	// commitInterval bounds what a crash repeats.
	commitInterval    = 100 * time.Millisecond
	commitTimeout     = 3 * time.Second
	lastCommitTimeout = 4 * time.Second
	// The broker expires an untouched offset of a topic that the group does not
	// subscribe to, such as our place in the dead-letter topic.
	recommitInterval = 10 * time.Minute
)

type partitionID struct {
	topic string
	index int32
}

type offsets map[partitionID]int64

// commit is what the group remembers of a partition. The offset is negative if
// it remembers nothing.
type commit struct {
	offset   int64
	metadata string
}

func (t *term) keepCommitting(ctx context.Context) {
	ticker := time.NewTicker(commitInterval)
	defer ticker.Stop()
	var lastFull time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		all := time.Since(lastFull) > recommitInterval
		// A commit that was cut short could still land after the last one, and undo it.
		err := t.commitProgress(context.WithoutCancel(ctx), all)
		if err != nil {
			t.quiet.Warn("cannot commit offsets; retrying", "error", err)
		} else if all {
			if !lastFull.IsZero() && len(t.owned) > 0 {
				t.refreshStates(ctx)
			}
			lastFull = time.Now()
		}
	}
}

// commitProgress commits the partitions that have changed, or all of them.
func (t *term) commitProgress(ctx context.Context, all bool) error {
	commits := map[partitionID]commit{}
	var changed []*progress
	for _, p := range t.partitions {
		if c, ok := p.progress.snapshot(all); ok {
			commits[p.partitionID] = c
			changed = append(changed, p.progress)
		}
	}
	if len(commits) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	request := kafka.OffsetCommitRequest{GroupID: t.config.Group, GenerationID: int(t.generation.ID), MemberID: t.generation.MemberID}
	err := t.commit(ctx, request, commits)
	if errors.Is(err, kafka.OffsetMetadataTooLarge) {
		t.quiet.Warn("the list of finished messages exceeds the broker's offset.metadata.max.bytes, so a restart may repeat more messages")
		for id, c := range commits {
			commits[id] = commit{offset: c.offset}
		}
		err = t.commit(ctx, request, commits)
	}
	if err != nil {
		for _, p := range changed {
			p.markUnsaved()
		}
	}
	return err
}

func (b *Broker) commit(ctx context.Context, request kafka.OffsetCommitRequest, commits map[partitionID]commit) error {
	request.Topics = map[string][]kafka.OffsetCommit{}
	for id, c := range commits {
		request.Topics[id.topic] = append(request.Topics[id.topic],
			kafka.OffsetCommit{Partition: int(id.index), Offset: c.offset, Metadata: c.metadata})
	}
	response, err := b.client.OffsetCommit(ctx, &request)
	if err == nil {
		for _, partitions := range response.Topics {
			for _, p := range partitions {
				err = cmp.Or(err, p.Error)
			}
		}
	}
	if err != nil {
		return b.explain(fmt.Errorf("committing for group %q: %w", request.GroupID, err))
	}
	return nil
}

// committed returns an entry for each of the partitions.
func (b *Broker) committed(ctx context.Context, group string, partitions map[string][]int) (map[partitionID]commit, error) {
	commits := map[partitionID]commit{}
	for topic, indexes := range partitions {
		for _, index := range indexes {
			commits[idOf(topic, index)] = commit{offset: -1}
		}
	}
	if len(commits) == 0 {
		return commits, nil // an empty request would ask for all topics
	}
	response, err := b.client.OffsetFetch(ctx, &kafka.OffsetFetchRequest{GroupID: group, Topics: partitions})
	if err == nil {
		err = response.Error
		for topic, found := range response.Topics {
			for _, p := range found {
				err = cmp.Or(err, p.Error)
				commits[idOf(topic, p.Partition)] = commit{p.CommittedOffset, p.Metadata}
			}
		}
	}
	if err != nil && !errors.Is(err, kafka.GroupIdNotFound) {
		return nil, b.explain(fmt.Errorf("reading the offsets of group %q: %w", group, err))
	}
	return commits, nil
}

func idOf(topic string, index int) partitionID {
	return partitionID{topic, int32(index)}
}
