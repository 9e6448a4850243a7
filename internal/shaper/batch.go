package shaper

import (
	"time"

	"shaper/internal/shaper/pace"
)

// Linger is how long messages that are due gather for one call, where they are
// closer together than that. It comes out of pace.Slack, so it costs no rate.
const Linger = 2 * time.Millisecond

// Batching says which messages share a call. A batch has at most one of each key.
type Batching struct {
	// Size is the most messages in a call, and Bytes the most in one of several.
	Size  int
	Bytes int64
	// With Prepaid, a batch is filled and pays for all of its messages at once, so
	// a window may hold Size-1 more than the rate. Without it each message passes
	// the gate by itself, and only those that are due together share a call.
	Prepaid bool
	// Wait is how long a message may wait for a prepaid batch to fill.
	Wait time.Duration
}

func (s *Settings) callPrice() time.Duration {
	if s.Requests.Count == 0 {
		return 0
	}
	return s.Requests.Price(s.Margin)
}

// DearestCall is the most that one call can leave owing.
func (s *Settings) DearestCall() time.Duration {
	price := s.Rate.Price(s.Margin)
	if s.Batching.Prepaid {
		price *= time.Duration(min(s.Batching.Size, int(1<<62/price)))
	}
	return max(price, s.callPrice())
}

// Share returns the part of Rate that a backlog can use.
func (s *Settings) Share() float64 {
	share := s.Rate.Share(s.Margin)
	if s.Requests.Count == 0 {
		return share
	}
	perCall := float64(s.Batching.Size)
	if !s.Batching.Prepaid {
		perCall = min(perCall, float64(1+pace.Slack/s.Rate.Price(s.Margin)))
	}
	return min(share, perCall/s.callPrice().Seconds()/s.Rate.PerSecond())
}

// filledAt returns until when untried messages wait for a prepaid batch to fill.
func (d *drain) filledAt() time.Time {
	if b := d.Settings.Batching; b.Prepaid && d.line.untried.size < b.Size && !d.health.down() {
		return d.line.untried.head.admitted.Add(b.Wait)
	}
	return time.Time{}
}

// linger returns how long past its due time a call waits for more to fall due.
func (d *drain) linger() time.Duration {
	b, followers := d.Settings.Batching, d.line.untried.size-1
	if b.Size == 1 || b.Prepaid || followers < 1 || d.price >= Linger {
		return 0
	}
	return min(Linger, d.price*time.Duration(followers))
}

// admits reports whether one more message may join the batch that is boarding.
func (d *drain) admits(now time.Time) bool {
	prepaid := d.Settings.Batching.Prepaid
	if l := d.ledger; l != nil && (!l.Fits(d.price) || !prepaid && now.Before(l.Next())) {
		return false
	}
	return prepaid || !now.Before(d.gate.Due())
}

func (d *drain) pay(now time.Time, price time.Duration) {
	d.gate.Pay(now, price)
	if d.ledger != nil {
		d.ledger.Pay(price)
	}
}

// board passes the next batch through the gate, which must be open.
func (d *drain) board(now time.Time) *flight {
	f, b := d.workers.newFlight(), d.Settings.Batching
	f.at, f.probe = now, d.health.down()
	seats, bytes := b.Size, int64(0)
	if f.probe {
		d.health.scheduleProbe(now)
		seats = 1
	}
	for len(f.held) < seats && d.admits(now) {
		q := d.line.next(f.probe, !now.Before(d.crowd.untriedAt()))
		if q == nil {
			break
		}
		h := q.head
		if bytes += h.size(); len(f.held) > 0 && (h.company <= len(f.held) || bytes > b.Bytes) {
			break
		}
		if q.pop(); q == &d.line.untried {
			d.crowd.lastUntried = now
		}
		d.pay(now, d.price)
		h.attempts++
		attempt := Attempt{Message: h.Message, Number: h.attempts, At: now}
		if h.trial != nil {
			attempt.Previous = h.err
		}
		f.held, f.attempts, seats = append(f.held, h), append(f.attempts, attempt), min(seats, h.company)
	}
	// The call costs the larger of the two prices.
	paid := d.price * time.Duration(len(f.held))
	price := max(paid, d.callPrice)
	d.pay(now, price-paid)
	d.gate.Pay(now, d.health.surcharge(now, price))
	return f
}
