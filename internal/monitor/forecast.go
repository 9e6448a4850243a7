package monitor

import (
	"slices"
	"time"
)

// Flows in the broker are the median over some parts of a window. So a burst that
// has ended is a backlog, and no reason to say that it will never drain.
const (
	flowParts = 5
	minWindow = 10 * time.Second
	maxWindow = time.Hour
	// sendsPerWindow lengthens the window at slow rates.
	sendsPerWindow = 50
)

func windowFor(rate float64) time.Duration {
	return max(time.Duration(min(sendsPerWindow/rate, maxWindow.Seconds())*float64(time.Second)), minWindow)
}

// presentFlows needs two readings or more.
func presentFlows(readings []brokerReading, window time.Duration) (in, out float64) {
	var ins, outs []float64
	part := min(window, readings[len(readings)-1].at.Sub(readings[0].at)) / flowParts
	for to := len(readings) - 1; to > 0 && len(ins) < flowParts; {
		from := to - 1
		for from > 0 && readings[to].at.Sub(readings[from].at) < part {
			from--
		}
		in, out = flows(readings[from], readings[to])
		ins, outs, to = append(ins, in), append(outs, out), from
	}
	slices.Sort(ins)
	slices.Sort(outs)
	return ins[(len(ins)-1)/2], outs[len(outs)/2]
}

// describeBacklog has the broker's figures, and no forecast.
func describeBacklog(readings []brokerReading, window time.Duration) *Backlog {
	last := readings[len(readings)-1]
	b := &Backlog{Messages: last.Messages}
	if last.DeadLetters >= 0 {
		b.DeadLetters = &last.DeadLetters
	}
	if len(readings) > 1 {
		b.Inflow, b.Outflow = presentFlows(readings, window)
	}
	return b
}

// caughtUp allows for what is under way, or not yet committed.
func (b *Backlog) caughtUp() bool { return float64(b.Messages) <= b.Outflow/4 }

// forecast says where the backlog is heading. Age is that of its oldest message, if known.
func (b *Backlog) forecast(limits brokerReading, age time.Duration) {
	left, gain := float64(b.Messages), b.Outflow-b.Inflow
	switch {
	case b.caughtUp():
		b.DrainSeconds = new(0.0)
		return
	case gain > b.Outflow/100:
		b.DrainSeconds = new(left / gain)
	default:
		b.Never, b.NeededRate = true, b.Inflow+left/time.Hour.Seconds()
	}
	soonest := func(seconds float64) {
		if seconds = max(seconds, 0); b.LossSeconds == nil || seconds < *b.LossSeconds {
			b.LossSeconds = &seconds
		}
	}
	if keep, oldest := limits.MaxAge.Seconds(), age.Seconds(); keep > 0 {
		// The front ages from its present age to that of the newest message when its
		// turn comes. After that it goes on ageing only if more arrives than leaves.
		switch wait := left / b.Outflow; {
		case b.Outflow == 0 || oldest >= keep:
			soonest(keep - oldest)
		case wait > keep:
			soonest(wait * (keep - oldest) / (wait - oldest))
		case gain < 0:
			soonest(wait + (keep-wait)*b.Inflow/-gain)
		}
	}
	if room := float64(limits.MaxMessages) - left; limits.MaxMessages > 0 && room <= 0 {
		soonest(0)
	} else if limits.MaxMessages > 0 && gain < 0 {
		soonest(room / -gain)
	}
}
