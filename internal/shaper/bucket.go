package shaper

import (
	"context"
	"sync"
)

// Bucket is a bounded channel with a byte budget. A message keeps its room
// from Put until it is settled, so a retry never needs new room.
type Bucket struct {
	messages chan *Message
	maxBytes int64

	mu    sync.Mutex
	level int
	bytes int64
	freed chan struct{} // non-nil while someone waits; closed when room is freed
}

// NewBucket returns an empty bucket.
func NewBucket(capacity int, maxBytes int64) *Bucket {
	return &Bucket{messages: make(chan *Message, capacity), maxBytes: maxBytes}
}

// Capacity returns the most messages that the bucket holds.
func (b *Bucket) Capacity() int { return cap(b.messages) }

// Put adds a message, waiting while the bucket is full. The bucket is full
// once its byte budget is reached, so the last message in may exceed the
// budget: a message of any size gets through, and waits no longer than others.
func (b *Bucket) Put(ctx context.Context, m *Message) error {
	if err := b.lockWithRoom(ctx); err != nil {
		return err
	}
	b.addAndUnlock(m)
	return nil
}

// TryPut adds a message unless the bucket is full.
func (b *Bucket) TryPut(m *Message) bool {
	b.mu.Lock()
	if b.full() {
		b.mu.Unlock()
		return false
	}
	b.addAndUnlock(m)
	return true
}

// full lets a second message in beside one of any size, since only another
// message can show whether a failure is that one's fault.
func (b *Bucket) full() bool { return b.level == b.Capacity() || b.bytes >= b.maxBytes && b.level > 1 }

func (b *Bucket) addAndUnlock(m *Message) {
	b.level++
	b.bytes += m.size()
	b.mu.Unlock()
	b.messages <- m // never blocks: the channel holds at most level messages
}

// Room waits until the bucket is not full, and returns what would fit.
func (b *Bucket) Room(ctx context.Context) (messages int, bytes int64, err error) {
	if err := b.lockWithRoom(ctx); err != nil {
		return 0, 0, err
	}
	defer b.mu.Unlock()
	return b.Capacity() - b.level, max(b.maxBytes-b.bytes, 1), nil
}

// lockWithRoom returns with the lock held and room free, unless it fails.
func (b *Bucket) lockWithRoom(ctx context.Context) error {
	for {
		b.mu.Lock()
		if !b.full() {
			return nil
		}
		if b.freed == nil {
			b.freed = make(chan struct{})
		}
		freed := b.freed
		b.mu.Unlock()
		select {
		case <-freed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// release frees the room of a settled message.
func (b *Bucket) release(m *Message) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.level--
	b.bytes -= m.size()
	if b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}
