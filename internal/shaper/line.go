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
	bucket *Bucket
	tenant *tenant // nil without Settings.Tenants
	key    uint64  // hash of topic and order key; 0 if unordered
	behind *held   // the next message with this key
	next   *held   // the next message in the same queue

	admitted time.Time // to the line; zero if it was turned away
	replayed bool
	attempts int
	company  int // the largest batch that it may go in
	*trial       // nil until something goes wrong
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
	untried *turns
	waiting timeHeap[*held] // failed, and their backoff is running
}

func newLine(s *Settings) *line {
	return &line{settings: s, seed: maphash.MakeSeed(), newest: map[uint64]*held{}, untried: newTurns(s)}
}

// add lines a message up.
func (l *line) add(h *held, now time.Time) {
	h.key, h.admitted, h.company = l.keyOf(h), now, l.settings.Batching.Size
	if h.Invalid != nil {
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
func (l *line) keyOf(h *held) uint64 {
	if l.settings.OrderKey == nil {
		return 0
	}
	key := l.settings.OrderKey(h.Message)
	if len(key) == 0 {
		return 0
	}
	hash := maphash.Bytes(l.seed, key) + uint64(h.bucket.lane)<<1
	if !l.settings.OrderAcrossTopics {
		hash ^= maphash.String(l.seed, h.Topic) << 1
	}
	return hash | 1
}

// choice is a message that may go next, and where it waits.
type choice struct {
	*held
	from *queue
	flow *flow // nil unless it is untried
}

// next returns no message if none may go. Retries go before untried messages, as
// they hold up their keys. A probe prefers an untried one, whose result says
// more about the sink; among failed ones it rotates.
func (l *line) next(now time.Time, probe, allowUntried bool) choice {
	for _, q := range [...]*queue{&l.urgent, &l.due} {
		for q.size > 0 && q.head.tenant.closed(now) {
			l.delay(q.head, q.head.tenant.gate.Due())
			q.pop()
		}
	}
	var untried *flow
	if allowUntried {
		untried = l.untried.peek(now)
	}
	switch {
	case l.urgent.size > 0:
		return choice{held: l.urgent.head, from: &l.urgent}
	case l.due.size > 0 && (!probe || untried == nil):
		return choice{held: l.due.head, from: &l.due}
	case untried != nil:
		return choice{held: untried.head, flow: untried}
	}
	return choice{}
}

// take removes what next has just returned.
func (l *line) take(c choice) {
	if c.flow != nil {
		l.untried.pop(c.flow)
	} else {
		c.from.pop()
	}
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
	heap.Push(&l.waiting, timed[*held]{t, h})
}

// nextChange returns when a delay ends or a tenant's gate opens, or the zero time.
func (l *line) nextChange() time.Time {
	return earlier(l.waiting.earliest(), l.untried.throttled.earliest())
}

// expired returns a message whose delay is over, or nil.
func (l *line) expired(now time.Time) *held {
	if len(l.waiting) == 0 || l.waiting[0].at.After(now) {
		return nil
	}
	return heap.Pop(&l.waiting).(timed[*held]).item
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
