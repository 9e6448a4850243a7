package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"

	"shaper/internal/config"
	"shaper/internal/shaper"
)

// watchInterval is how often a term looks for new partitions and for replays.
const watchInterval = time.Second

// term implements shaper.Term for one generation of the group.
type term struct {
	*Broker
	shaper.Lease
	generation *kafka.Generation
	ended      chan struct{} // closed when the generation is over
	release    func()        // lets the group go on to the next generation

	known      map[string][]int // the partitions that there were before the assignment
	owned      map[string][]int
	replays    offsets // how far each dead-letter partition is to be replayed
	partitions []*partition
	buffers    []*buffer     // by lane
	drained    shaper.Signal // the fetcher may have room

	stopUpkeep context.CancelFunc
	upkeep     sync.WaitGroup // heartbeats and commits, which go on until Close
}

func newTerm(b *Broker, generation *kafka.Generation, known map[string][]int) *term {
	released := make(chan struct{})
	t := &term{
		Broker:     b,
		generation: generation,
		ended:      make(chan struct{}),
		release:    func() { close(released) },
		known:      known,
		owned:      map[string][]int{},
		drained:    make(shaper.Signal, 1),
	}
	for range max(len(b.lanes), 1) + min(len(b.overflowTopic), 1) {
		t.buffers = append(t.buffers, &buffer{filled: make(shaper.Signal, 1)})
	}
	for topic, assigned := range generation.Assignments {
		for _, a := range assigned {
			t.owned[topic] = append(t.owned[topic], a.ID)
		}
	}
	// The group does not rejoin until this returns, which leaves us time to
	// finish the sends in flight and commit them.
	generation.Start(func(ctx context.Context) {
		defer close(t.ended)
		select {
		case <-ctx.Done():
		case <-released:
		}
	})
	generation.Start(func(context.Context) { <-released })
	return t
}

// open finds out where each partition resumes.
func (t *term) open(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var dead map[string][]int
	var commits map[partitionID]commit
	err := retry(ctx, func() (err error) {
		if dead, t.replays, err = t.replayRequests(ctx, t.replayedTopics()); err != nil {
			return err
		}
		all := maps.Clone(t.owned)
		maps.Copy(all, dead)
		if t.overflowTopic != "" && len(t.owned) > 0 {
			if all[t.overflowTopic], err = t.ensureTopic(ctx, t.overflowTopic); err != nil {
				return t.explain(fmt.Errorf("topic %q: %w", t.overflowTopic, err))
			}
		}
		commits, err = t.committed(ctx, t.config.Group, all)
		return err
	})
	if err != nil {
		return err
	}
	for id, resume := range commits {
		p := newPartition(id, resume, t.buffers[t.laneOf(id.topic)])
		p.overflow = id.topic == t.overflowTopic
		if _, p.replay = dead[id.topic]; p.replay {
			if p.limit = t.replays[id]; p.limit == 0 && resume.offset < 0 {
				continue // never replayed
			}
		}
		t.partitions = append(t.partitions, p)
	}
	var upkeep context.Context
	upkeep, t.stopUpkeep = context.WithCancel(context.WithoutCancel(ctx))
	t.upkeep.Go(func() { t.keepLease(upkeep) })
	t.upkeep.Go(func() { t.keepCommitting(upkeep) })
	return nil
}

// laneOf gives dead letters the user's last lane, and the overflow the one after.
func (t *term) laneOf(topic string) int {
	if topic == t.overflowTopic {
		return len(t.buffers) - 1
	} else if i := slices.IndexFunc(t.lanes, func(l config.Lane) bool { return slices.Contains(l.From, topic) }); i >= 0 {
		return i
	}
	return max(len(t.lanes)-1, 0)
}

// replayedTopics returns the topics whose dead letters are ours to replay. That
// goes with partition 0, and for a common dead-letter topic with the first topic's.
func (t *term) replayedTopics() []string {
	return slices.DeleteFunc(slices.Clone(t.config.Topics), func(topic string) bool {
		return !slices.Contains(t.owned[topic], 0) || t.dead.Topic != "" && topic != slices.Min(t.config.Topics)
	})
}

func (t *term) ownedCount() (n int) {
	for _, partitions := range t.owned {
		n += len(partitions)
	}
	return n
}

// Fill implements shaper.Term.
func (t *term) Fill(ctx context.Context, lanes []*shaper.Bucket) error {
	t.stats.Reading.Store(len(t.owned) > 0)
	defer t.stats.Reading.Store(false)
	ctx, end := context.WithCancel(ctx)
	var (
		running  sync.WaitGroup
		fetchErr error
	)
	running.Go(func() {
		defer end()
		fetchErr = newFetcher(t).run(ctx)
	})
	for i, bucket := range lanes {
		running.Go(func() { (&feeder{term: t, buffer: t.buffers[i], bucket: bucket}).run(ctx) })
	}
	err := t.watch(ctx)
	end()
	running.Wait()
	return errors.Join(err, fetchErr)
}

// watch returns when the term should end: with the generation, or because what
// there is to read has changed. kafka-go's own watcher would create a topic that
// is missing, and misses partitions added while the group is joining.
func (t *term) watch(ctx context.Context) error {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-t.ended:
			return nil
		case <-ticker.C:
		}
		topics, err := t.sourceTopics(ctx)
		if errors.Is(err, errNoTopic) {
			return err
		}
		for _, topic := range topics {
			if len(t.owned) > 0 && len(topic.Partitions) > len(t.known[topic.Name]) {
				t.log.Info("a topic has new partitions", "topic", topic.Name, "partitions", len(topic.Partitions))
				return nil
			}
		}
		if t.replayRequested(ctx) {
			t.log.Info("replaying dead letters")
			return nil
		}
	}
}

func (t *term) replayRequested(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, watchInterval)
	defer cancel()
	_, replays, _ := t.replayRequests(ctx, t.replayedTopics()) // on an error, the next tick asks again
	for id, limit := range replays {
		if limit > t.replays[id] {
			return true
		}
	}
	return false
}

// keepLease sends heartbeats of our own, since the group hides the results of
// its own and stops them while the last sends of a term finish.
func (t *term) keepLease(ctx context.Context) {
	for alive := true; alive; {
		sent, wait := time.Now(), 2*heartbeatInterval
		if t.heartbeat(ctx, t.generation) == nil {
			t.Extend(sent.Add(leaseLength))
		} else {
			wait = heartbeatInterval / 2
		}
		alive = shaper.Sleep(ctx, wait)
	}
}

// Close implements shaper.Term.
func (t *term) Close() error {
	t.stopUpkeep()
	t.upkeep.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), lastCommitTimeout)
	defer cancel()
	return retry(ctx, func() error { return t.commitProgress(ctx, false) })
}
