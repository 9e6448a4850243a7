package kafka

import (
	"context"

	"github.com/segmentio/kafka-go"
)

// controlGroup has no members. Its commits hold what must outlive a process, which
// needs no topic, and no permission beyond reading.
func (b *Broker) controlGroup() string { return b.config.Group + ".control" }

// SaveState implements schedule.Store. The state is the metadata of a commit for
// partition 0 of each topic, so that it survives a change to the list of topics.
func (b *Broker) SaveState(ctx context.Context, state []byte) error {
	commits := map[partitionID]commit{}
	for _, topic := range b.config.Topics {
		commits[partitionID{topic, 0}] = commit{offset: -1, metadata: string(state)} // -1 keeps lag monitors quiet
	}
	return b.commit(ctx, kafka.OffsetCommitRequest{GroupID: b.controlGroup(), GenerationID: -1}, commits)
}

// LoadState implements schedule.Store.
func (b *Broker) LoadState(ctx context.Context) ([]byte, error) {
	partitions := map[string][]int{}
	for _, topic := range b.config.Topics {
		partitions[topic] = []int{0}
	}
	commits, err := b.committed(ctx, b.controlGroup(), partitions)
	for _, topic := range b.config.Topics {
		if state := commits[partitionID{topic, 0}].metadata; state != "" {
			return []byte(state), nil
		}
	}
	return nil, err
}
