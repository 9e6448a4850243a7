package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/describegroups"

	"shaper/internal/config"
	"shaper/internal/shaper"
)

// balancer elects the replicas that read. By default it gives all partitions to
// one and keeps them there, so that more replicas never mean more than the rate.
type balancer struct {
	replica config.Replica
	// lastLed is the last generation in which this process read. Since it
	// changes with each term, rejoining always makes the broker rebalance.
	lastLed atomic.Uint32
}

// card is what a member tells the group. Later releases may append to it.
type card struct {
	LastLed uint32
	config.Replica
}

func readCard(data []byte) (c card) {
	_, _ = binary.Decode(data, binary.BigEndian, &c) // a short one stays zero: unshared, and never a reader
	return c
}

func (*balancer) ProtocolName() string { return "shaper" }

func (b *balancer) UserData() ([]byte, error) {
	return binary.Append(nil, binary.BigEndian, card{b.lastLed.Load(), b.replica})
}

func (*balancer) AssignGroups(members []kafka.GroupMember, partitions []kafka.Partition) kafka.GroupMemberAssignments {
	slices.SortStableFunc(members, func(a, b kafka.GroupMember) int {
		return cmp.Compare(readCard(b.UserData).LastLed, readCard(a.UserData).LastLed)
	})
	assignments := kafka.GroupMemberAssignments{}
	var readers []kafka.GroupMember
	for _, m := range members {
		assignments[m.ID] = map[string][]int{}
		// Any topic in common makes them replicas, as during a rollout that adds one.
		excludes := func(reader kafka.GroupMember) bool {
			ours, theirs := readCard(m.UserData).Replica, readCard(reader.UserData).Replica
			return overlap(m.Topics, reader.Topics) && (!ours.Shared || ours != theirs)
		}
		if !slices.ContainsFunc(readers, excludes) {
			readers = append(readers, m)
		}
	}
	turn := 0
	for _, p := range partitions {
		for range readers {
			reader := readers[turn%len(readers)]
			turn++
			if slices.Contains(reader.Topics, p.Topic) {
				assignments[reader.ID][p.Topic] = append(assignments[reader.ID][p.Topic], p.ID)
				break
			}
		}
	}
	return assignments
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(topic string) bool { return slices.Contains(b, topic) })
}

// checkRivals fails if a different pipeline reads our topics in our group.
func (b *Broker) checkRivals(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := b.transport.RoundTrip(ctx, b.client.Addr, &describegroups.Request{Groups: []string{b.config.Group}})
	if err != nil {
		return fmt.Errorf("describing the group %q: %w", b.config.Group, err)
	}
	for _, group := range response.(*describegroups.Response).Groups {
		for _, m := range group.Members {
			var subscription struct {
				Version  int16    `kafka:"min=v0,max=v0"`
				Topics   []string `kafka:"min=v0,max=v0"`
				UserData []byte   `kafka:"min=v0,max=v0,nullable"`
			}
			if protocol.Unmarshal(m.MemberMetadata, 0, &subscription) == nil && overlap(subscription.Topics, b.config.Topics) &&
				readCard(subscription.UserData).Pipeline != b.balancer.replica.Pipeline {
				return shaper.SetupErrorf("group %q: %w; give this one its own source.kafka.group or, if they are the same, give both one name",
					b.config.Group, shaper.ErrOtherPipeline)
			}
		}
	}
	return nil
}
