package shaper

import (
	"context"
	"errors"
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
	// Credit is how far in the past the time may start, for a burst.
	Credit time.Duration
	// Rate is the one in force, and Dearest the most that a call can cost at it.
	Rate    pace.Rate
	Dearest time.Duration
	// Ordered means that the rate is an operator's.
	Ordered bool
	// Owed is what the last send has left owing. It is given, with no Length, when the rate has changed.
	Owed time.Duration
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
	rate  pace.Rate // that they were booked at
	ahead time.Duration

	// What the schedule has been told.
	rateTold pace.Rate
	restTold time.Time // when the sink's rest ends

	askAt    time.Time
	askedAt  time.Time
	failures int
}

// booked is the result of a call of Book.
type booked struct {
	Grant
	asked   Booking
	askedAt time.Time
	err     error
}

// reviewLedger follows a change of the limits. Time is booked only while a call
// costs enough to need that, and what was booked at another rate is forfeited.
func (d *drain) reviewLedger() {
	m, l := d.meter, d.ledger
	if needed := d.Schedule != nil && m.dearestCall() >= d.ScheduleFrom; !needed {
		d.ledger = nil
		return
	}
	if l == nil {
		l = &ledger{ahead: MinAhead}
		if !d.hasSent { // so there is nothing to tell
			l.rateTold = m.rate
		}
	}
	d.ledger, l.askAt = l, time.Time{} // the answer may differ now
	if l.rate != m.rate {
		l.Spans, l.rate = nil, m.rate
	}
}

// book asks for more time if that is called for. It returns when to look again,
// or the zero time.
func (d *drain) book(ctx context.Context, now time.Time) time.Time {
	l, rest := d.ledger, d.health.restUntil
	if d.booking {
		return time.Time{}
	}
	if rest.After(l.restTold) && rest.After(now) && (l.failures == 0 || !now.Before(l.askAt)) {
		d.ask(ctx, Booking{Rest: rest.Sub(now)}, now)
		return time.Time{}
	}
	if l.rateTold != l.rate { // or a restart would forget the debt, and the old rate would bind others
		if now.Before(l.askAt) || !d.term.Leads(now) {
			return later(l.askAt, now.Add(leaseRecheck))
		}
		var owed time.Duration
		if d.hasSent {
			owed = max(d.meter.due().Sub(now), 1)
		}
		d.ask(ctx, Booking{Owed: owed}, now)
		return time.Time{}
	}
	next, ready := d.upcoming(now)
	if next == nil || d.meter.orders.Paused || d.purse.empty(now) {
		return time.Time{}
	}
	if !d.term.Leads(now) { // time that we cannot use is lost to the others
		return now.Add(leaseRecheck)
	}
	has := l.Left(now, d.leastCall(next))
	if has > l.ahead/2 {
		return time.Time{} // using those wakes the drain
	}
	usable, call, keepsUp := d.demand(next)
	credit := min(d.meter.messages.Credit, max(now.Sub(d.meter.messages.Due()), 0)) // what our own gate has earned
	at := later(l.askAt, later(ready.until, d.meter.due().Add(-l.ahead)))
	if keepsUp {
		at = later(at, l.askedAt.Add(smallBookingGap))
	}
	if now.Before(at) {
		return earlier(at, d.meter.reviewAt)
	}
	length := min(usable-has, max(l.ahead, call, credit)) / call * call
	if d.meter.bytePrice > 0 && length > 0 {
		length = d.exactly(next, has, length)
	}
	if length > 0 {
		d.ask(ctx, Booking{Length: length, Credit: credit}, now)
	}
	return time.Time{}
}

// leastCall is the price of a call with only that message.
func (d *drain) leastCall(h *held) time.Duration { return max(d.meter.priceOf(h), d.meter.callPrice) }

// exactly turns an estimated length into the prices of the very messages that will
// use it, after those that are booked. What is left over in a span would be lost.
func (d *drain) exactly(h *held, booked, estimate time.Duration) (length time.Duration) {
	for ; h != nil && length < estimate; h = h.next {
		if price := d.leastCall(h); length == 0 && price <= booked {
			booked -= price
		} else {
			length += price
		}
	}
	return length
}

// demand returns how much time the drain could use, and the price of one call.
// Time that is booked and not used is lost to all replicas. So a drain that cannot
// keep up with the whole rate asks only for the senders that are free, or about to be.
func (d *drain) demand(next *held) (usable, call time.Duration, keepsUp bool) {
	b, w, price := d.Settings.Batching, d.workers, d.meter.priceOf(next)
	ready := d.line.urgent.size + d.line.due.size + d.line.untried.size
	if d.health.down() || !d.crowd.untriedAt().IsZero() && ready == d.line.untried.size {
		return d.leastCall(next), d.leastCall(next), false
	}
	perCall, perSender := 1, min(b.Size, 1+int(Linger/price))
	if b.Prepaid {
		perCall, perSender = min(ready, b.Size), b.Size
	}
	work := ready + len(d.intake)
	if d.crowd.messages == 0 { // or those in line may be waiting for long
		work = d.unsent()
	}
	call = max(price*time.Duration(perCall), d.meter.callPrice)
	seats := min(d.Settings.MaxInFlight*perSender, ready+w.carrying)
	latency := d.latency
	if keepsUp = latency.Seconds() <= call.Seconds()*float64(seats)/float64(perCall); !keepsUp {
		free := min(ready, (d.Settings.MaxInFlight-w.sending)*perSender)
		work = min(work, free+int(time.Duration(seats)*pace.Slack/2/latency))
	}
	calls := min(time.Duration(work/perCall), (2*d.ledger.ahead+d.meter.messages.Credit)/call+1)
	return calls * call, call, keepsUp
}

func (d *drain) ask(ctx context.Context, booking Booking, now time.Time) {
	d.booking, d.ledger.askedAt = true, now
	booking.Rate, booking.Ordered, booking.Dearest = d.meter.rate, d.meter.orders.Rate.Count > 0, d.meter.dearestCall()
	d.workers.call(func() func(time.Time) {
		grant, err := d.Schedule.Book(ctx, booking)
		return func(answered time.Time) {
			d.judgeBooking(booked{grant, booking, now, err}, answered)
		}
	})
}

func (d *drain) judgeBooking(b booked, now time.Time) {
	l := d.ledger
	d.booking = false
	if l == nil || b.asked.Rate != l.rate || errors.Is(b.err, context.Canceled) {
		return
	} else if b.err != nil {
		l.failures++
		l.askAt = now.Add(Backoff(l.failures, MinAhead, time.Second))
		d.Log.Warn("cannot book time to send in; holding all messages and retrying", "error", b.err)
		return
	}
	l.failures, l.ahead, l.restTold = 0, max(b.Ahead, MinAhead), later(l.restTold, b.askedAt.Add(b.asked.Rest))
	if b.asked.Rest == 0 { // one that tells of a rest carries no debt
		l.rateTold = b.asked.Rate
	}
	if b.Resting {
		l.Spans = nil
	}
	if b.Length > 0 {
		l.Spans = append(l.Spans, b.Span)
	} else {
		l.askAt = b.From
		d.meter.messages.CloseUntil(earlier(b.From, now)) // waiting for a turn earns no burst
	}
}
