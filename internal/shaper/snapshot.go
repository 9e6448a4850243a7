package shaper

import (
	"time"

	"shaper/internal/shaper/pace"
)

// Bottleneck is what keeps the drain from sending.
type Bottleneck int

// The bottlenecks.
const (
	ByEmptySource Bottleneck = iota
	ByRate
	ByBytes
	ByRequests
	ByQuota
	ByTenant
	ByHotKey
	ByInFlight
	BySink
	BySchedule // it cannot be reached
	ByLease
	ByBatchWait
	ByPause
	Bottlenecks // their number
)

func (b Bottleneck) String() string {
	return [...]string{
		"source", "rate", "bytes", "requests", "quota", "tenant", "hot_key", "max_in_flight", "sink", "schedule", "broker", "batch_wait", "pause",
	}[b]
}

// Snapshot is a drain at one moment.
type Snapshot struct {
	// Rate is the limit in force, and Effective what adapting leaves of it, per second.
	Rate      pace.Rate
	Effective float64
	// BusiestSecond is the most attempts in any second since the process started.
	BusiestSecond int
	// HeldUp is for how long each bottleneck has applied since the process started.
	HeldUp [Bottlenecks]time.Duration

	InFlight, MaxInFlight int
	// SendersNeeded is how many the rate calls for, at the sink's Latency.
	SendersNeeded int
	Latency       time.Duration
	// Unanswered is for how long the calls in flight have waited, on average.
	Unanswered time.Duration
	SinkDown   bool
	Failing    int       // messages that are being retried
	Oldest     time.Time // of the messages next in line or in flight; zero if none
	Lanes      []Level
}

// Level is how full a lane's bucket is.
type Level struct {
	Messages, Capacity int
	Bytes, MaxBytes    int64
	Attempts           int64 // since the term began
}

// record is what a Shaper keeps for snapshots.
type record struct {
	heldUp [Bottlenecks]time.Duration
	by     Bottleneck
	since  time.Time
	due    time.Time // until then the gate is to blame, whatever else is
	gate   Bottleneck

	// The last second, in hundredths since start.
	start        time.Time
	ticks        [100]int
	tick         int64
	sum, busiest int
}

// waiting starts a stretch in which nothing is sent.
func (r *record) waiting(by Bottleneck, m *meter, now time.Time) {
	r.closeStretch(now)
	r.by, r.due, r.gate = by, time.Time{}, m.bottleneck()
	if by == ByHotKey || by == ByInFlight || by == ByTenant {
		r.due = m.due()
	}
}

func (r *record) closeStretch(now time.Time) {
	if !r.since.IsZero() {
		gated := min(max(r.due.Sub(r.since), 0), now.Sub(r.since))
		r.heldUp[r.gate] += gated
		r.heldUp[r.by] += now.Sub(r.since) - gated
	}
	r.since = now
}

func (r *record) sent(n int, now time.Time) {
	const size = int64(len(r.ticks))
	tick := max(int64(now.Sub(r.start)/(10*time.Millisecond)), r.tick)
	for t := max(r.tick+1, tick-size+1); t <= tick; t++ {
		r.sum, r.ticks[t%size] = r.sum-r.ticks[t%size], 0
	}
	r.tick, r.sum = tick, r.sum+n
	r.ticks[tick%size] += n
	r.busiest = max(r.busiest, r.sum)
}

// whyNothing says why the line has no message to offer.
func (d *drain) whyNothing() Bottleneck {
	switch {
	case len(d.line.untried.throttled) > 0:
		return ByTenant
	case d.crowd.messages > 0:
		return BySink
	case d.unsent() > 0:
		return ByHotKey
	}
	return ByEmptySource
}

func (d *drain) snapshot(now time.Time) Snapshot {
	d.record.closeStretch(now)
	m, b := d.meter, d.Settings.Batching
	s := Snapshot{
		Rate: m.rate, Effective: m.rate.PerSecond() * float64(m.rate.Price(d.Settings.Margin)) / float64(m.price),
		BusiestSecond: d.record.busiest, HeldUp: d.record.heldUp,
		InFlight: d.workers.sending, MaxInFlight: d.seats, Latency: d.latency, SinkDown: d.health.down(), Failing: d.crowd.messages,
	}
	for _, f := range d.workers.flights {
		if len(f.held) > 0 {
			s.Unanswered += now.Sub(f.at) / time.Duration(s.InFlight)
		}
	}
	between := max(m.price*time.Duration(b.prepaidSize()), m.callPrice)
	if !b.Prepaid && b.Size > 1 {
		between = max(between, Linger)
	}
	s.SendersNeeded = int(d.latency*5/4/between) + 1 // with a quarter to spare
	for _, bucket := range d.buckets {
		messages, bytes := bucket.contents()
		s.Lanes = append(s.Lanes, Level{messages, bucket.capacity, bytes, bucket.maxBytes, bucket.attempts})
	}
	d.eachFront(func(h *held) {
		if h != nil && !h.replayed {
			s.Oldest = earlier(s.Oldest, h.Time)
		}
	})
	return s
}

// eachFront visits the messages that others wait behind. It may pass nil.
func (d *drain) eachFront(visit func(*held)) {
	l := d.line
	visit(l.urgent.head)
	visit(l.due.head)
	for _, w := range l.waiting {
		visit(w.item)
	}
	for _, t := range l.untried.throttled {
		visit(t.item.head)
	}
	for i := range l.untried.lanes {
		for f := l.untried.lanes[i].first; f != nil; f = f.next {
			visit(f.head)
		}
	}
	for _, f := range d.workers.flights {
		for _, h := range f.held {
			visit(h)
		}
	}
}
