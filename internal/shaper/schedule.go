package shaper

import (
	"context"
	"time"

	"shaper/internal/shaper/pace"
)

// Schedule is a timeline kept outside the process. With one, the drain sends only
// in time that it has booked there, as well as through its own gate.
type Schedule interface {
	// Book is never called twice at once, and has a time limit of its own.
	Book(ctx context.Context, booking Booking) (Grant, error)
}

// Booking asks for time.
type Booking struct {
	// Length is the sum of the prices of the sends that are ready. It may be 0.
	Length time.Duration
	// Rest is how long the sink has asked everyone to leave it alone, if it has.
	Rest time.Duration
}

// Grant answers a Booking. If its Length is 0, From is when to ask again.
type Grant struct {
	pace.Span
	// Resting means that the sink has asked someone for rest, so earlier grants are void.
	Resting bool
	// Ahead is how much to book at once, for the next answer to come in time.
	Ahead time.Duration
}

const (
	// MinAhead is the least Grant.Ahead, so a backlog takes about 40 bookings a second.
	MinAhead = 25 * time.Millisecond
	// smallBookingGap lets work collect when it arrives slower than the rate.
	smallBookingGap = 5 * time.Millisecond
)

// ledger is the time that a drain has booked.
type ledger struct {
	pace.Spans
	ahead    time.Duration
	latency  time.Duration // of the sink, smoothed
	restTold time.Time     // the end of the rest that the schedule knows of

	asking   bool
	askAt    time.Time
	askedAt  time.Time
	failures int
}

// booked is the result of a call of Book.
type booked struct {
	Grant
	restUntil time.Time
	err       error
}

// book asks for more time if that is called for. It returns when to look again,
// or the zero time.
func (d *drain) book(ctx context.Context, now time.Time) time.Time {
	l, rest := d.ledger, d.health.restUntil
	if l.asking {
		return time.Time{}
	}
	if rest.After(l.restTold) && rest.After(now) && (l.failures == 0 || !now.Before(l.askAt)) {
		d.ask(ctx, Booking{Rest: rest.Sub(now)}, now)
		return time.Time{}
	}
	if d.line.next(false, true) == nil {
		return time.Time{}
	}
	has := l.Left(now, d.leastCall())
	if has > l.ahead/2 {
		return time.Time{} // using those wakes the drain
	}
	usable, call, keepsUp := d.demand()
	at := later(l.askAt, later(d.readyAt(), d.gate.Due().Add(-l.ahead)))
	if keepsUp {
		at = later(at, l.askedAt.Add(smallBookingGap))
	}
	if now.Before(at) {
		return at
	}
	if length := min(usable-has, max(l.ahead, call)) / call * call; length > 0 {
		d.ask(ctx, Booking{Length: length}, now)
	}
	return time.Time{}
}

// leastCall is the price of a call with one message.
func (d *drain) leastCall() time.Duration { return max(d.price, d.callPrice) }

// demand returns how much time the drain could use, and the price of one call.
// Time that is booked and not used is lost to all replicas. So a drain that cannot
// keep up with the whole rate asks only for the senders that are free, or about to be.
func (d *drain) demand() (usable, call time.Duration, keepsUp bool) {
	b, w := d.Settings.Batching, d.workers
	ready := d.line.urgent.size + d.line.due.size + d.line.untried.size
	if d.health.down() || !d.crowd.untriedAt().IsZero() && d.line.next(false, false) == nil {
		return d.leastCall(), d.leastCall(), false
	}
	perCall, perSender := 1, min(b.Size, 1+int(Linger/d.price))
	if b.Prepaid {
		perCall, perSender = min(ready, b.Size), b.Size
	}
	work := ready + len(d.bucket.messages)
	if d.crowd.messages == 0 { // or those in line may be waiting for long
		work = d.line.size - w.carrying + len(d.bucket.messages)
	}
	call = max(d.price*time.Duration(perCall), d.callPrice)
	seats := min(d.Settings.MaxInFlight*perSender, ready+w.carrying)
	latency := d.ledger.latency
	if keepsUp = latency.Seconds() <= call.Seconds()*float64(seats)/float64(perCall); !keepsUp {
		free := min(ready, (d.Settings.MaxInFlight-w.sending)*perSender)
		work = min(work, free+int(time.Duration(seats)*pace.Slack/2/latency))
	}
	calls := min(time.Duration(work/perCall), 2*d.ledger.ahead/call+1)
	return calls * call, call, keepsUp
}

func (d *drain) ask(ctx context.Context, booking Booking, now time.Time) {
	d.ledger.asking, d.ledger.askedAt = true, now
	d.workers.running.Go(func() {
		grant, err := d.Schedule.Book(ctx, booking)
		d.workers.booked <- booked{grant, now.Add(booking.Rest), err}
	})
}

func (d *drain) judgeBooking(b booked, now time.Time) {
	l := d.ledger
	l.asking = false
	if b.err != nil {
		l.failures++
		l.askAt = now.Add(Backoff(l.failures, MinAhead, time.Second))
		d.Log.Warn("cannot book time to send in; holding all messages and retrying", "error", b.err)
		return
	}
	l.failures, l.ahead, l.restTold = 0, max(b.Ahead, MinAhead), later(l.restTold, b.restUntil)
	if b.Resting {
		l.Spans = nil
	}
	if b.Length > 0 {
		l.Spans = append(l.Spans, b.Span)
	} else {
		l.askAt = b.From
	}
}
