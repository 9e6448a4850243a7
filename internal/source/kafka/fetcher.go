package kafka

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"shaper/internal/shaper"

	"github.com/segmentio/kafka-go"
)

const (
	// bufferBytes is each lane's budget for batches that wait for room in the bucket.
	bufferBytes = 4 << 20
	// A response holds about responseBytes, and maxShare of any one partition,
	// but its first batch always comes whole.
	responseBytes = 1 << 20
	maxShare      = 256 << 10
	minFetchBytes = 32 << 10

	longPoll = time.Second
	// shortPoll is how often quiet partitions are asked while others are held
	// back, since a long poll would keep those waiting once they have room.
	shortPoll  = 100 * time.Millisecond
	fetchPause = 250 * time.Millisecond
)

// fetcher keeps one fetch in flight to each broker that leads a partition with
// room in the buffer. One goroutine owns its state.
type fetcher struct {
	*term
	share   int64 // of the buffer, for one partition
	leaders map[partitionID]int
	ledAt   time.Time
	busy    map[int]bool // brokers with a fetch in flight
	askedAt map[int]time.Time
	results chan fetchResult
	running sync.WaitGroup
}

type fetchResult struct {
	leader     int
	partitions []*partition
	fetched    map[partitionID]fetchedPartition
	extents    map[partitionID]extent // instead of fetched, for lost partitions
	err        error
}

func newFetcher(t *term) *fetcher {
	return &fetcher{
		term:    t,
		share:   min(maxShare, bufferBytes/int64(max(len(t.partitions), 1))),
		busy:    map[int]bool{},
		askedAt: map[int]time.Time{},
		results: make(chan fetchResult),
	}
}

func (f *fetcher) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer f.running.Wait()
	defer cancel()
	ticker := time.NewTicker(shortPoll)
	defer ticker.Stop()
	for {
		heldBack := f.startFetches(ctx)
		var tick <-chan time.Time
		var drained shaper.Signal
		if heldBack {
			tick, drained = ticker.C, f.drained
		}
		select {
		case result := <-f.results:
			if err := f.receive(result); err != nil {
				return err
			}
		case <-drained:
		case <-tick:
		case <-ctx.Done():
			return nil
		}
	}
}

// startFetches reports whether a partition is waiting for anything but a fetch.
func (f *fetcher) startFetches(ctx context.Context) (heldBack bool) {
	now := time.Now()
	f.findLeaders(ctx, now)
	ready, waiting := map[int][]*partition{}, map[int]bool{}
	for _, p := range f.partitions {
		leader, known := f.leaders[p.partitionID]
		switch {
		case p.position >= p.limit || p.fetching:
		case known && f.busy[leader]: // looked at again when that fetch returns
		case known && !now.Before(p.retryAt) && f.hasRoom(p):
			ready[leader] = append(ready[leader], p)
		default:
			waiting[leader], heldBack = true, true
		}
	}
	for leader, partitions := range ready {
		switch {
		case !waiting[leader]:
			f.start(ctx, leader, partitions, longPoll)
		case now.Sub(f.askedAt[leader]) >= shortPoll || slices.ContainsFunc(partitions, func(p *partition) bool { return p.behind }):
			f.start(ctx, leader, partitions, 0)
		}
	}
	return heldBack
}

// hasRoom lets a partition with no backlog through even when the buffer is
// full, so that a hot partition does not starve the quiet ones.
func (f *fetcher) hasRoom(p *partition) bool {
	return p.bytes.Load() < f.share && (!p.behind || p.buffer.bytes.Load() < bufferBytes)
}

func (f *fetcher) findLeaders(ctx context.Context, now time.Time) {
	if now.Sub(f.ledAt) < fetchPause {
		return
	}
	if leaders, err := f.Broker.leaders(ctx); err == nil { // or else fetches report what is wrong
		f.leaders, f.ledAt = leaders, now
	}
}

func (f *fetcher) start(ctx context.Context, leader int, partitions []*partition, wait time.Duration) {
	// A different partition leads each time, as only the first is sure to get a large batch.
	first := rand.IntN(len(partitions))
	partitions = slices.Concat(partitions[first:], partitions[:first])
	var wants []want
	var lost []partitionID
	for _, p := range partitions {
		p.fetching = true
		wants = append(wants, want{p.partitionID, p.position})
		if p.lost {
			lost = append(lost, p.partitionID)
		}
	}
	f.busy[leader], f.askedAt[leader] = true, time.Now()
	f.running.Go(func() {
		result := fetchResult{leader: leader, partitions: partitions}
		if len(lost) > 0 {
			result.extents, result.err = f.extents(ctx, lost)
		} else {
			result.fetched, result.err = f.fetch(ctx, wants, int32(max(f.share, minFetchBytes)), wait)
		}
		select {
		case f.results <- result:
		case <-ctx.Done():
		}
	})
}

// receive returns an error only if the term must end.
func (f *fetcher) receive(result fetchResult) error {
	now := time.Now()
	f.busy[result.leader] = false
	empty := true
	for _, fetched := range result.fetched {
		empty = empty && len(fetched.Records) == 0
	}
	for _, p := range result.partitions {
		p.fetching = false
		err := result.err
		if extent, ok := result.extents[p.partitionID]; ok {
			f.relocate(p, extent)
		} else if fetched, ok := result.fetched[p.partitionID]; ok {
			// A backlog that yields nothing must not become a busy loop.
			err = f.accept(p, fetched)
			if empty && p.behind {
				p.retryAt = now.Add(fetchPause)
			}
		}
		if errors.Is(err, kafka.UnknownTopicOrPartition) {
			p.progress.restart(-1) // our offsets would skip messages of a topic made anew
			return fmt.Errorf("%s/%d has gone from its broker: %w", p.topic, p.index, err)
		}
		if err != nil && !errors.Is(err, context.Canceled) {
			p.retryAt = now.Add(fetchPause)
			f.quiet.Warn("cannot fetch from Kafka; retrying", "topic", p.topic, "partition", p.index, "error", f.explain(err))
		}
	}
	return nil
}

func (f *fetcher) accept(p *partition, fetched fetchedPartition) error {
	switch code := kafka.Error(fetched.ErrorCode); code {
	case 0:
	case kafka.OffsetOutOfRange:
		p.lost = true
		return nil
	default:
		return code
	}
	batches, err := splitBatches(fetched.Records, fetched.AbortedTransactions)
	// Over budget, only a trickle is kept. The rest is fetched again later.
	if p.buffer.bytes.Load() < bufferBytes || int64(len(fetched.Records)) <= f.share {
		for _, b := range batches {
			if b.end > p.position && b.BaseOffset < p.limit {
				p.push(b)
				f.fetched.add(b)
			} else if b.BaseOffset >= p.limit && p.position < p.limit {
				p.push(batch{end: p.limit})
			}
		}
	}
	p.behind = p.position < fetched.LastStableOffset
	return err
}

// relocate finds a partition a position inside its log.
func (f *fetcher) relocate(p *partition, log extent) {
	p.lost = false
	switch {
	case p.position < 0:
		p.push(batch{end: log.first})
	case p.position < log.first:
		f.stats.Expired.Add(log.first - p.position)
		f.log.Error("the broker deleted messages before they were read; raise the topic's retention, or the rate",
			"topic", p.topic, "partition", p.index, "lost", log.first-p.position, "from_offset", p.position)
		p.push(batch{end: log.first})
	case p.position > log.end:
		f.log.Error("our offset is past the end of the log, which was truncated or made anew; reading it from the start",
			"topic", p.topic, "partition", p.index, "offset", p.position, "log_end", log.end)
		p.push(batch{end: log.first, restart: true})
	default:
		p.retryAt = time.Now().Add(fetchPause) // a new leader was still catching up
	}
}
