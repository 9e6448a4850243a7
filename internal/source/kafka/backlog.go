package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/listoffsets"

	"shaper/internal/shaper"
)

// extent is the offsets that a partition has now: from first, to before end.
type extent struct{ first, end int64 }

func (b *Broker) extents(ctx context.Context, ids []partitionID) (map[partitionID]extent, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	leaders, err := b.leaders(ctx)
	if err != nil {
		return nil, err
	}
	byLeader := map[int]map[string][]int32{}
	for _, id := range ids {
		leader, known := leaders[id]
		if !known {
			return nil, fmt.Errorf("%s/%d: %w", id.topic, id.index, kafka.LeaderNotAvailable)
		} else if byLeader[leader] == nil {
			byLeader[leader] = map[string][]int32{}
		}
		byLeader[leader][id.topic] = append(byLeader[leader][id.topic], id.index)
	}
	firsts, ends := offsets{}, offsets{}
	for leader, partitions := range byLeader {
		if err := b.listOffsets(ctx, leader, partitions, kafka.FirstOffset, firsts); err != nil {
			return nil, err
		} else if err := b.listOffsets(ctx, leader, partitions, kafka.LastOffset, ends); err != nil {
			return nil, err
		}
	}
	extents := map[partitionID]extent{}
	for id, end := range ends {
		extents[id] = extent{firsts[id], end}
	}
	return extents, nil
}

func (b *Broker) listOffsets(ctx context.Context, leader int, partitions map[string][]int32, which int64, into offsets) error {
	request := &listoffsets.Request{ReplicaID: -1}
	for name, indexes := range partitions {
		topic := listoffsets.RequestTopic{Topic: name}
		for _, index := range indexes {
			topic.Partitions = append(topic.Partitions, listoffsets.RequestPartition{Partition: index, CurrentLeaderEpoch: -1, Timestamp: which})
		}
		request.Topics = append(request.Topics, topic)
	}
	response, err := b.transport.RoundTrip(ctx, b.client.Addr, &toBroker{unrouted{Message: request}, int32(leader)})
	if err != nil {
		return err
	}
	for _, topic := range response.(*listoffsets.Response).Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode != 0 {
				return b.explain(fmt.Errorf("listing the offsets of %s/%d: %w", topic.Topic, p.Partition, kafka.Error(p.ErrorCode)))
			}
			into[partitionID{topic.Topic, p.Partition}] = p.Offset
		}
	}
	return nil
}

// leaders leaves out the partitions that have none.
func (b *Broker) leaders(ctx context.Context) (map[partitionID]int, error) {
	topics, err := b.topics(ctx, b.transport.MetadataTopics)
	leaders := map[partitionID]int{}
	for _, topic := range topics {
		for _, p := range topic.Partitions {
			if p.Leader.Host != "" {
				leaders[idOf(topic.Name, p.ID)] = p.Leader.ID
			}
		}
	}
	return leaders, err
}

// Backlog implements monitor.Source. It counts offsets, so transaction markers
// and the gaps of compaction are in it.
func (b *Broker) Backlog(ctx context.Context) (backlog shaper.Backlog, err error) {
	topics, err := b.topics(ctx, b.transport.MetadataTopics)
	if err != nil {
		return backlog, err
	}
	commits, err := b.committed(ctx, b.config.Group, partitionIDs(topics))
	if err != nil {
		return backlog, err
	}
	extents, err := b.extents(ctx, slices.Collect(maps.Keys(commits)))
	if err != nil {
		return backlog, err
	}
	b.readRetention(ctx)
	var fullest float64 // of any partition's retention.bytes, the part that is unread
	for id, log := range extents {
		unfinished, next := decodeCommit(commits[id])
		left := max(log.end-max(next, log.first), 0) + int64(len(unfinished))
		switch {
		case slices.Contains(b.config.Topics, id.topic):
			backlog.Messages, backlog.Done = backlog.Messages+left, backlog.Done+log.end-left
		case id.topic == b.overflowTopic: // a diverted message is done only once
			backlog.Messages, backlog.Done = backlog.Messages+left, backlog.Done-left
		default:
			backlog.DeadLetters += left
		}
		keep := b.retention[id.topic]
		if keep.age > 0 {
			backlog.MaxAge = min(cmp.Or(backlog.MaxAge, keep.age), keep.age)
		}
		if keep.bytes > 0 {
			fullest = max(fullest, float64(left)*b.fetched.bytesPerOffset()/float64(keep.bytes))
		}
	}
	if fullest > 0 {
		backlog.MaxMessages = int64(min(math.Ceil(float64(backlog.Messages)/fullest), 1<<62))
	}
	return backlog, nil
}

// volume is what this process has fetched.
type volume struct{ bytes, offsets atomic.Int64 }

func (v *volume) add(b batch) {
	v.bytes.Add(int64(b.Length))
	v.offsets.Add(b.end - b.BaseOffset)
}

func (v *volume) bytesPerOffset() float64 {
	return float64(v.bytes.Load()) / float64(max(v.offsets.Load(), 1))
}

// retention is what each partition of a topic keeps. Zero or less is no limit.
type retention struct {
	age   time.Duration
	bytes int64
}

// readRetention asks once a minute. It is optional to allow DescribeConfigs.
func (b *Broker) readRetention(ctx context.Context) {
	if time.Since(b.retentionAt) < time.Minute {
		return
	}
	request := new(kafka.DescribeConfigsRequest)
	for _, topic := range b.config.Topics {
		request.Resources = append(request.Resources, kafka.DescribeConfigRequestResource{
			ResourceType: kafka.ResourceTypeTopic, ResourceName: topic, ConfigNames: []string{"retention.ms", "retention.bytes", "cleanup.policy"},
		})
	}
	b.retentionAt = time.Now()
	response, err := b.client.DescribeConfigs(ctx, request)
	if err != nil {
		return
	}
	b.retention = map[string]retention{}
	for _, resource := range response.Resources {
		settings := map[string]string{}
		for _, entry := range resource.ConfigEntries {
			settings[entry.ConfigName] = entry.ConfigValue
		}
		ms, _ := strconv.ParseInt(settings["retention.ms"], 10, 44) // capped, to fit a Duration
		bytes, _ := strconv.ParseInt(settings["retention.bytes"], 10, 64)
		if settings["cleanup.policy"] != "compact" {
			b.retention[resource.ResourceName] = retention{time.Duration(ms) * time.Millisecond, bytes}
		}
	}
}
