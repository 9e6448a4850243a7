package shaper

import (
	"container/heap"
	"hash/maphash"
	"time"
)

// held is a message that the drain has taken from the bucket's channel and has
// not settled. While it is with a sender, only that sender touches it.
type held struct {
	*Message
	key    uint64 // hash of topic and order key; 0 if unordered
	behind *held  // the next message with this key
	next   *held  // the next message in the same queue

	attempt Attempt // the latest
	result  Result  // of the latest attempt
	retryAt time.Time
	trial
}

// line decides which held message goes next. Of each key, only the oldest
// message is in a queue, in flight or waiting to retry. The others hang behind it.
type line struct {
	orderKey func(*Message) []byte
	seed     maphash.Seed

	size    int
	newest  map[uint64]*held // the last message of each key
	untried queue
	due     queue     // failed, and their backoff is over
	waiting retryHeap // failed, and their backoff is running
}

func newLine(orderKey func(*Message) []byte) *line {
	return &line{orderKey: orderKey, seed: maphash.MakeSeed(), newest: map[uint64]*held{}}
}

// add lines a message up.
func (l *line) add(m *Message) {
	h := &held{Message: m, key: l.keyOf(m)}
	l.size++
	if h.key != 0 {
		last := l.newest[h.key]
		l.newest[h.key] = h
		if last != nil {
			last.behind = h
			return
		}
	}
	l.untried.push(h)
}

// keyOf hashes the key, which saves a copy of it. A collision only makes two
// keys take turns.
func (l *line) keyOf(m *Message) uint64 {
	if l.orderKey == nil {
		return 0
	}
	key := l.orderKey(m)
	if len(key) == 0 {
		return 0
	}
	return maphash.Bytes(l.seed, key) ^ maphash.String(l.seed, m.Topic)<<1 | 1
}

// ready reports whether take has a message to give.
func (l *line) ready() bool { return l.untried.head != nil || l.due.head != nil }

// take returns the next message to send. Retries go first, as they hold up
// their keys. A probe prefers an untried message, whose result says more about
// the sink; among failed ones it rotates.
func (l *line) take(probe bool) *held {
	if l.due.head == nil || probe && l.untried.head != nil {
		return l.untried.pop()
	}
	return l.due.pop()
}

// remove forgets a settled message, and lets the next one of its key go.
func (l *line) remove(h *held) {
	l.size--
	if h.behind != nil {
		l.untried.push(h.behind)
	} else if h.key != 0 {
		delete(l.newest, h.key)
	}
}

// delay sets a failed message aside until t.
func (l *line) delay(h *held, t time.Time) {
	h.retryAt = t
	heap.Push(&l.waiting, h)
}

// expired returns a message whose delay is over, or nil.
func (l *line) expired(now time.Time) *held {
	if len(l.waiting) == 0 || l.waiting[0].retryAt.After(now) {
		return nil
	}
	return heap.Pop(&l.waiting).(*held)
}

// follower returns the nth message behind head, counting round, if all held
// messages have head's key. Otherwise it returns nil.
func (l *line) follower(head *held, n int) *held {
	if head.behind == nil || len(l.newest) != 1 {
		return nil
	}
	var followers []*held
	for h := head.behind; h != nil; h = h.behind {
		followers = append(followers, h)
	}
	if 1+len(followers) != l.size {
		return nil
	}
	return followers[n%len(followers)]
}

// removeFollower forgets a message that was settled ahead of its key's head.
func (l *line) removeFollower(head, h *held) {
	l.size--
	before := head
	for before.behind != h {
		before = before.behind
	}
	before.behind = h.behind
	if h.behind == nil {
		l.newest[h.key] = before
	}
}

// queue is a first-in, first-out list linked through held.next.
type queue struct{ head, tail *held }

func (q *queue) push(h *held) {
	if q.head == nil {
		q.head = h
	} else {
		q.tail.next = h
	}
	q.tail = h
}

func (q *queue) pop() *held {
	h := q.head
	if q.head, h.next = h.next, nil; q.head == nil {
		q.tail = nil
	}
	return h
}

// retryHeap is a heap.Interface with the earliest retryAt on top.
type retryHeap []*held

func (r retryHeap) Len() int           { return len(r) }
func (r retryHeap) Less(i, j int) bool { return r[i].retryAt.Before(r[j].retryAt) }
func (r retryHeap) Swap(i, j int)      { r[i], r[j] = r[j], r[i] }
func (r *retryHeap) Push(h any)        { *r = append(*r, h.(*held)) }

func (r *retryHeap) Pop() any {
	last := len(*r) - 1
	h := (*r)[last]
	(*r)[last] = nil
	*r = (*r)[:last]
	return h
}
