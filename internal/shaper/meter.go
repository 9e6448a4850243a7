package shaper

import (
	"math"
	"time"

	"shaper/internal/shaper/pace"
)

// meter is the gate with all of its prices. It outlives a term.
type meter struct {
	settings *Settings
	messages pace.Gate
	// payload has bytes and calls, whichever costs more. A burst does not loosen it.
	payload pace.Gate

	rate      pace.Rate // in force, before adapting
	reviewAt  time.Time // when that may change
	governor  *pace.Governor
	latency   time.Duration // as the governor last heard of it
	price     time.Duration // of a message
	callPrice time.Duration
	bytePrice float64
}

func newMeter(s *Settings) *meter {
	m := &meter{settings: s, callPrice: s.callPrice()}
	if s.Bytes.Count > 0 {
		m.bytePrice = float64(s.Bytes.Period+pace.Slack+s.Margin) / s.Bytes.Count
	}
	if s.Adaptive != nil {
		m.governor = new(pace.Governor)
	}
	return m
}

// review brings the price up to date. A change reprices the debt, and never resets it.
func (m *meter) review(now time.Time) {
	if now.Before(m.reviewAt) {
		return
	}
	s := m.settings
	var stable time.Duration
	m.rate, stable = s.Timetable.At(time.Now(), s.Rate) // on the wall clock, which now may have drifted from
	m.reviewAt = now.Add(min(stable, time.Minute))
	price := m.rate.Price(s.Margin)
	if m.governor != nil {
		if slower := m.governor.Price(now, price, s.Adaptive.Floor.Price(s.Margin)); slower > price {
			price, m.reviewAt = slower, now.Add(min(stable, pace.GovernorStep))
		}
	}
	if m.price != 0 && price != m.price {
		m.messages.Reprice(now, float64(price)/float64(m.price))
	}
	m.price, m.messages.Credit = price, price*time.Duration(min(max(s.Burst-1, 0), int(1<<62/price)))
}

func (m *meter) due() time.Time { return later(m.messages.Due(), m.payload.Due()) }

func (m *meter) closeUntil(t time.Time) {
	m.messages.CloseUntil(t)
	m.payload.CloseUntil(t)
}

// wake ends a spell of idleness, which earns nothing but a burst.
func (m *meter) wake(now time.Time) {
	m.messages.CloseUntil(now.Add(-m.messages.Credit))
	m.payload.CloseUntil(now)
}

// resume ends an outage, which earns not even a burst. The governor takes the
// time as lost to the sink.
func (m *meter) resume(now time.Time, outage time.Duration) {
	if m.messages.CloseUntil(now); m.governor != nil {
		m.governor.Count(now, m.price, 0, min(outage, time.Second))
	}
}

func (m *meter) bytesPrice(h *held) time.Duration {
	return time.Duration(min(math.Ceil(float64(len(h.Value))*m.bytePrice), 1<<62))
}

// priceOf is what a message takes of a schedule, which has one timeline for all limits.
func (m *meter) priceOf(h *held) time.Duration { return max(m.price, m.bytesPrice(h)) }

// observe tells the governor of a call's result.
func (m *meter) observe(f *flight, now time.Time, latency time.Duration) {
	if m.governor == nil {
		return
	}
	delivered := 0
	if f.result.Outcome == Delivered {
		delivered = len(f.held) - len(f.result.Except)
	}
	// A call takes its price, or a sender's time if that is scarcer. What the
	// latency grows by is time that the sink has fallen behind.
	spent := max(m.price*time.Duration(len(f.held)), latency/time.Duration(m.settings.MaxInFlight)) + latency - m.latency
	m.latency = latency
	m.governor.Count(now, m.price, delivered, spent)
	target := m.settings.Adaptive.Latency
	overloaded := f.result.Outcome == Unavailable && !f.result.Blameless || target > 0 && min(latency, now.Sub(f.at)) > target
	if overloaded && !f.probe && m.governor.Cut(f.at, now, m.price) {
		m.reviewAt = now
	}
}
