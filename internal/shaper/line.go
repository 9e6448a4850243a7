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

	admitted time.Time
	attempts int
	company  int // the largest batch that it may go in
	retryAt  time.Time
	*trial   // nil until something goes wrong
}

// line decides which held message goes next. Of each key, only the oldest
// message is in a queue, in flight or waiting to retry. The others hang behind it.
type line struct {
	settings *Settings
	seed     maphash.Seed

	size    int
	newest  map[uint64]*held // the last message of each key
	urgent  queue            // their next attempt concludes the last one
	due     queue            // failed, and their backoff is over
	untried queue
	waiting retryHeap // failed, and their backoff is running
}

func newLine(s *Settings) *line {
	return &line{settings: s, seed: maphash.MakeSeed(), newest: map[uint64]*held{}}
}

// add lines a message up.
func (l *line) add(m *Message, now time.Time) {
	h := &held{Message: m, key: l.keyOf(m), admitted: now, company: l.settings.Batching.Size}
	if m.Invalid != nil {
		h.company = 1
	}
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
	if l.settings.OrderKey == nil {
		return 0
	}
	key := l.settings.OrderKey(m)
	if len(key) == 0 {
		return 0
	}
	hash := maphash.Bytes(l.seed, key)
	if !l.settings.OrderAcrossTopics {
		hash ^= maphash.String(l.seed, m.Topic) << 1
	}
	return hash | 1
}

// next returns the queue whose head goes next, or nil. Retries go before untried
// messages, as they hold up their keys. A probe prefers an untried one, whose
// result says more about the sink; among failed ones it rotates.
func (l *line) next(probe, allowUntried bool) *queue {
	switch untried := allowUntried && l.untried.size > 0; {
	case l.urgent.size > 0:
		return &l.urgent
	case l.due.size > 0 && (!probe || !untried):
		return &l.due
	case untried:
		return &l.untried
	}
	return nil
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

// nextRetry returns when the first delay ends, or the zero time.
func (l *line) nextRetry() time.Time {
	if len(l.waiting) == 0 {
		return time.Time{}
	}
	return l.waiting[0].retryAt
}

// expired returns a message whose delay is over, or nil.
func (l *line) expired(now time.Time) *held {
	if len(l.waiting) == 0 || l.waiting[0].retryAt.After(now) {
		return nil
	}
	return heap.Pop(&l.waiting).(*held)
}

// follower returns the nth message behind h, counting round, or nil if there is none.
func (h *held) follower(n int) *held {
	var followers []*held
	for f := h.behind; f != nil && len(followers) <= n; f = f.behind {
		followers = append(followers, f)
	}
	if len(followers) == 0 {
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
type queue struct {
	head, tail *held
	size       int
}

func (q *queue) push(h *held) {
	if q.head == nil {
		q.head = h
	} else {
		q.tail.next = h
	}
	q.tail = h
	q.size++
}

func (q *queue) pop() *held {
	h := q.head
	q.size--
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
