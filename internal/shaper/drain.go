package shaper

import (
	"context"
	"time"
)

// How often a drain asks again, when its term or its sink says that it may not send.
const (
	leaseRecheck = 50 * time.Millisecond
	poolRecheck  = 5 * time.Millisecond
)

// drain empties one term's bucket at the rate. One goroutine owns all of its
// state and never waits on the network.
type drain struct {
	*Shaper
	term      Term
	bucket    *Bucket
	line      *line
	workers   *workers
	crowd     crowd
	ledger    *ledger       // nil without a Schedule
	price     time.Duration // of a message
	callPrice time.Duration
	epoch     time.Time
	idle      bool // every message in the bucket is in flight
}

func newDrain(s *Shaper, term Term, bucket *Bucket) *drain {
	return &drain{
		Shaper:    s,
		term:      term,
		bucket:    bucket,
		line:      newLine(&s.Settings),
		crowd:     newCrowd(&s.Settings),
		callPrice: s.Settings.callPrice(),
		price:     s.Settings.Rate.Price(s.Settings.Margin),
		epoch:     time.Now(),
	}
}

// now reads only the monotonic clock, so the times that attempts carry are the
// very ones that the gate reckoned with.
func (d *drain) now() time.Time { return d.epoch.Add(time.Since(d.epoch)) }

// run drains until ctx is done, then waits for the work in flight.
func (d *drain) run(ctx context.Context) {
	if d.Schedule != nil {
		d.ledger = &ledger{ahead: MinAhead}
	} else {
		// Whoever read before us may have sent a moment ago.
		d.gate.CloseUntil(d.now().Add(d.Settings.DearestCall()))
	}
	d.workers = newWorkers(ctx, d.Shaper)
	defer d.workers.stop()

	// The ticker only wakes the loop; the clock decides what may go.
	ticker := time.NewTicker(time.Hour)
	ticker.Stop()
	defer ticker.Stop()
	var alarm time.Time // zero while the ticker is stopped
	for ctx.Err() == nil {
		if next := d.dispatch(ctx); !next.IsZero() && (alarm.IsZero() || next.Before(alarm)) {
			alarm = next
			ticker.Reset(max(alarm.Sub(d.now()), time.Microsecond))
		}
		var intake <-chan *Message
		if d.wantsMore() {
			intake = d.bucket.messages
		}
		select {
		case m := <-intake:
			d.admit(m)
		case f := <-d.workers.sent:
			d.judge(f, d.now())
			d.workers.sendDone(f)
		case h := <-d.workers.stored:
			d.workers.storeDone()
			d.judgeStore(h, d.now())
		case b := <-d.workers.booked:
			d.judgeBooking(b, d.now())
		case <-ticker.C:
			ticker.Stop()
			alarm = time.Time{}
		case <-ctx.Done():
		}
	}
}

// dispatch sends all that may go now. It returns when to call it again, or the
// zero time if only a message or a result can change anything.
func (d *drain) dispatch(ctx context.Context) time.Time {
	for ctx.Err() == nil {
		for d.wantsMore() && len(d.bucket.messages) > 0 {
			d.admit(<-d.bucket.messages)
		}
		now := d.now()
		d.requeue(now)
		d.idle = d.line.size == d.workers.carrying
		if at, open := d.opensAt(now); !open {
			if d.ledger != nil {
				at = earlier(at, d.book(ctx, now))
			}
			return earlier(at, d.line.nextRetry())
		}
		d.workers.send(d.board(now))
	}
	return time.Time{}
}

// opensAt reports whether a send may go now and, if not, when that could change.
func (d *drain) opensAt(now time.Time) (at time.Time, open bool) {
	// A free sender comes first, then the price: nothing queues after the gate.
	// Results come before both, since any of them may call for a hold.
	if d.line.next(false, true) == nil || !d.workers.canSend() || len(d.workers.sent) > 0 {
		return time.Time{}, false
	}
	due := d.gate.Due()
	if d.ledger != nil {
		slot, booked := d.ledger.Due(now, d.leastCall())
		if !booked {
			return time.Time{}, false
		}
		due = later(due, slot)
	}
	if at = later(due.Add(d.linger()), d.readyAt()); now.Before(at) {
		return at, false
	}
	if !d.term.Leads(now) {
		return now.Add(leaseRecheck), false
	}
	if pool, ok := d.Sink.(Pool); ok && !pool.CanSend(d.workers.sending) {
		return now.Add(poolRecheck), false
	}
	return now, true
}

// readyAt returns when the sink and the next message are ready, whatever the rate.
func (d *drain) readyAt() time.Time {
	at := d.health.heldUntil()
	if d.line.next(false, false) == nil { // an untried one is next
		at = later(later(at, d.crowd.untriedAt()), d.filledAt())
	}
	return at
}

// wantsMore leaves messages in the channel while the line has enough to offer:
// a batch or, to tell how much to book, one message for each sender.
func (d *drain) wantsMore() bool {
	n := d.line.untried.size
	return n < d.Settings.Batching.Size || d.ledger != nil && n < d.Settings.MaxInFlight
}

// admit lines up a message from the channel.
func (d *drain) admit(m *Message) {
	now := d.now()
	if d.idle {
		d.idle = false
		d.gate.CloseUntil(now) // idleness earns nothing
	}
	d.line.add(m, now)
}

func (d *drain) admitAll() {
	for len(d.bucket.messages) > 0 {
		d.admit(<-d.bucket.messages)
	}
}

// requeue moves on the messages whose backoff is over.
func (d *drain) requeue(now time.Time) {
	for h := d.line.expired(now); h != nil; h = d.line.expired(now) {
		if h.letter != nil {
			d.workers.store(h)
		} else {
			d.line.due.push(h)
		}
	}
}

// settle frees the room of a message that has been acknowledged.
func (d *drain) settle(h *held) {
	d.line.remove(h)
	d.crowd.leave(h)
	d.bucket.release(h.Message)
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
