package shaper

import (
	"container/heap"
	"time"
)

// turns holds the untried messages, and decides whose turn it is: among lanes by
// rank or weight, and among a lane's tenants in rotation. With neither it is one queue.
type turns struct {
	lanes     []lane
	buckets   int
	size      int
	throttled timeHeap[*flow] // their tenant's gate is closed
	clock     float64         // the virtual time of the last turn
}

type lane struct {
	weight      float64 // 0 if strict
	clock       float64 // when its next turn comes, in virtual time
	first, last *flow   // those that may go, in rotation
	common      flow    // of the messages with no tenant
}

// flow is one tenant's messages in one lane.
type flow struct {
	queue
	lane   *lane
	tenant *tenant
	next   *flow
}

func newTurns(s *Settings) *turns {
	t := &turns{lanes: make([]lane, max(len(s.Lanes), 1)), buckets: s.LaneCount()}
	for i := range t.lanes {
		if len(s.Lanes) > 0 {
			t.lanes[i].weight = float64(s.Lanes[i].Weight)
		}
		t.lanes[i].common.lane = &t.lanes[i]
	}
	return t
}

func (t *turns) push(h *held) {
	l := &t.lanes[min(h.bucket.lane, len(t.lanes)-1)] // the overflow takes its turns in the last
	f := &l.common
	if h.tenant != nil {
		if h.tenant.flows == nil {
			h.tenant.flows = make([]flow, t.buckets)
		}
		f = &h.tenant.flows[h.bucket.lane]
		f.lane, f.tenant = l, h.tenant
	}
	t.size++
	f.push(h)
	if f.size == 1 {
		t.join(f)
	}
}

// join puts a flow at the end of its lane's rotation.
func (t *turns) join(f *flow) {
	l := f.lane
	if l.first == nil {
		l.first, l.clock = f, max(l.clock, t.clock) // an idle lane saves up no turns
	} else {
		l.last.next = f
	}
	l.last = f
}

func (l *lane) takeFirst() *flow {
	f := l.first
	l.first, f.next = f.next, nil
	return f
}

// reopen brings back the flows whose tenant's gate has opened.
func (t *turns) reopen(now time.Time) {
	for len(t.throttled) > 0 && !t.throttled[0].at.After(now) {
		t.join(heap.Pop(&t.throttled).(timed[*flow]).item)
	}
}

// peek returns the flow whose head goes next, or nil.
func (t *turns) peek(now time.Time) *flow {
	t.reopen(now)
	var best *lane
	for i := range t.lanes {
		l := &t.lanes[i]
		for l.first != nil && l.first.tenant.closed(now) {
			heap.Push(&t.throttled, timed[*flow]{l.first.tenant.gate.Due(), l.takeFirst()})
		}
		if l.first != nil && (best == nil || best.weight > 0 && l.weight > 0 && l.clock < best.clock) {
			best = l
		}
	}
	if best == nil {
		return nil
	}
	return best.first
}

// pop takes the head of the flow that peek has just returned.
func (t *turns) pop(f *flow) {
	l := f.lane
	t.size--
	if l.weight > 0 {
		t.clock = l.clock
		l.clock += 1 / l.weight
	}
	f.pop()
	if l.takeFirst().size > 0 {
		t.join(f)
	}
}
