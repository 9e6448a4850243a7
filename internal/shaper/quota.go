package shaper

import (
	"context"
	"time"
)

// Quota is a count of sends for each window of the calendar, kept outside the
// process. Sends are reserved before they are made, so a crash can only waste some.
type Quota interface {
	// Reserve asks for up to n sends. It has a time limit of its own.
	Reserve(ctx context.Context, n int) (Allowance, error)
	// Return gives back what is left of the last Allowance.
	Return(ctx context.Context, n int) error
}

// Allowance is sends that may be made before a time. With none, the quota is
// used up, and Until is when to ask again.
type Allowance struct {
	Sends int
	Until time.Time
}

// reserveAhead is how much of the rate is reserved at once.
const reserveAhead = 250 * time.Millisecond

// purse is what the drain has reserved.
type purse struct {
	Allowance
	lot      int // the size of the last reservation
	asking   bool
	askAt    time.Time
	failures int
}

// empty is false for nil, which is no quota.
func (p *purse) empty(now time.Time) bool { return p != nil && (p.Sends == 0 || !now.Before(p.Until)) }

// reserve asks for more sends if that is called for. It returns when to look
// again, or the zero time.
func (d *drain) reserve(ctx context.Context, now time.Time) time.Time {
	p := d.purse
	if p.empty(now) {
		p.Sends = 0
	}
	n := min(d.unsent()-p.Sends, max(int(reserveAhead/d.meter.price), d.Settings.Batching.prepaidSize()))
	switch {
	case p.asking || p.Sends > p.lot/2 || n <= 0:
		return time.Time{}
	case now.Before(p.askAt):
		return p.askAt
	case !d.term.Leads(now):
		return now.Add(leaseRecheck)
	}
	p.asking = true
	d.workers.call(func() func(time.Time) {
		allowance, err := d.Quota.Reserve(context.WithoutCancel(ctx), n)
		return func(now time.Time) { d.judgeReservation(allowance, err, now) }
	})
	return time.Time{}
}

func (d *drain) judgeReservation(a Allowance, err error, now time.Time) {
	p := d.purse
	p.asking = false
	switch {
	case err != nil:
		p.failures++
		p.askAt = now.Add(Backoff(p.failures, MinAhead, time.Second))
		d.Log.Warn("cannot count sends against the quota; holding all messages and retrying", "error", err)
	case a.Sends == 0:
		p.failures, p.askAt = 0, a.Until
	default:
		if a.Until.Sub(p.Until).Abs() > time.Second { // a new window
			p.Sends = 0
		}
		p.failures, p.lot, p.Allowance = 0, a.Sends, Allowance{p.Sends + a.Sends, a.Until}
	}
}

// returnUnused runs once the term's work is over.
func (d *drain) returnUnused() {
	if d.purse == nil || d.purse.empty(d.now()) || !d.term.Leads(d.now()) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := d.Quota.Return(ctx, d.purse.Sends); err != nil {
		d.Log.Warn("could not give back unused quota", "sends", d.purse.Sends, "error", err)
	}
}
