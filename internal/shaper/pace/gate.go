// Package pace is the arithmetic of the rate. It has no clock, goroutine or I/O.
//
// For N sends per period P, each send costs T = (P + Slack) / N. A send may go
// once now >= due, and then due = max(due, now - Slack) + T. Timers fire late,
// so up to Slack of lateness is made good; anything beyond it is forfeited.
// Any N+1 sends therefore span at least N*T - Slack >= P, however late the
// caller runs, and no half-open window of length P holds more than N.
package pace

import "time"

// Slack is the lateness that a Gate makes good. It covers the millisecond
// granularity of timers and ordinary scheduling delay.
const Slack = 5 * time.Millisecond

// Gate decides when the next send may go. The zero Gate is open.
type Gate struct {
	due time.Time
}

// Due returns the earliest time for the next send.
func (g *Gate) Due() time.Time { return g.due }

// Pay records a send made at now, which must not be before Due.
func (g *Gate) Pay(now time.Time, price time.Duration) {
	g.CloseUntil(now.Add(-Slack))
	g.due = g.due.Add(price)
}

// CloseUntil admits nothing before t, and forfeits any lateness before it.
// It never opens the gate earlier.
func (g *Gate) CloseUntil(t time.Time) {
	if t.After(g.due) {
		g.due = t
	}
}
