package shaper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// This file has the messages that leave without being sent.

// Diverter moves messages to an overflow queue, which the source reads as a lane.
type Diverter interface {
	// Divert returns nil only once all of them are safely kept.
	Divert(ctx context.Context, messages []*Message) error
}

// diversion is the messages on their way to the overflow queue.
type diversion struct {
	waiting  []*held
	most     int // in one write; 0 until a write fails
	busy     bool
	failures int
	retryAt  time.Time
}

// floodLevel counts as filling up however large the bucket is, since a source
// stops reading a partition, or a consumer, that has a thousand or so unfinished.
const floodLevel = 500

// turnAway deals with a message that must not join the line, and reports whether this is one.
func (d *drain) turnAway(h *held, now time.Time) bool {
	switch {
	case h.bucket.lane == spillLane:
		d.discard(h, ToDeadLetter, errors.New("the bucket was full"), now)
	case d.tooOld(h, now):
		d.discardOld(h, now)
	case d.Settings.diverts() && d.floods(h):
		d.diversion.waiting = append(d.diversion.waiting, h)
	default:
		return false
	}
	return true
}

func (d *drain) tooOld(h *held, now time.Time) bool {
	return d.Settings.MaxAge > 0 && !h.replayed && now.Sub(h.Time) > d.Settings.MaxAge
}

// expire discards old messages as their turn comes, which costs none of the rate.
func (d *drain) expire(now time.Time) {
	for d.Settings.MaxAge > 0 {
		next := d.line.next(now, false, true)
		if next.held == nil || next.from == &d.line.urgent || !d.tooOld(next.held, now) {
			return
		}
		d.line.take(next)
		d.discardOld(next.held, now)
	}
}

func (d *drain) discardOld(h *held, now time.Time) {
	d.discard(h, d.Settings.WhenOld, fmt.Errorf("it was older than %v", d.Settings.MaxAge), now)
}

func (d *drain) discard(h *held, fate Overflow, why error, now time.Time) {
	h.openTrial().err, h.dropped = why, fate == Drop
	d.giveUp(h, "not sent", now)
}

// floods reports whether a message's tenant has more than its share of a bucket
// that is filling up: an eighth of it, or a second of the tenant's rate if less.
func (d *drain) floods(h *held) bool {
	if h.replayed || h.bucket.lane == d.Settings.LaneCount()-1 {
		return false
	}
	level, bytes := h.bucket.contents()
	if level <= min(h.bucket.capacity/2, floodLevel) && bytes <= h.bucket.maxBytes/2 {
		return false
	}
	return h.tenant.messages > max(min(h.bucket.capacity/8, floodLevel, int(time.Second/h.tenant.price)), 2)
}

// divert writes what is waiting, one batch at a time to keep its order. It
// returns when to try again, or the zero time.
func (d *drain) divert(now time.Time) time.Time {
	v := &d.diversion
	if v.busy || len(v.waiting) == 0 {
		return time.Time{}
	} else if now.Before(v.retryAt) {
		return v.retryAt
	}
	n := len(v.waiting)
	if v.most > 0 {
		n = min(n, v.most)
	}
	batch, messages := slices.Clone(v.waiting[:n]), make([]*Message, n)
	for i, h := range batch {
		messages[i] = h.asStored()
	}
	v.waiting, v.busy = slices.Delete(v.waiting, 0, n), true
	d.workers.call(func() func(time.Time) {
		err := d.Diverter.Divert(d.workers.ctx, messages)
		for i := 0; err == nil && i < len(batch); i++ {
			batch[i].Receipt.Ack()
		}
		return func(now time.Time) { d.judgeDiversion(batch, err, now) }
	})
	return time.Time{}
}

// judgeDiversion halves a write that fails, since the queue may refuse only its
// size or one message. A message that fails alone is sent in its turn instead.
func (d *drain) judgeDiversion(batch []*held, err error, now time.Time) {
	v := &d.diversion
	v.busy = false
	if err != nil && len(batch) > 1 {
		v.waiting, v.most = append(batch, v.waiting...), len(batch)/2
		return
	} else if err != nil {
		d.Log.Error("cannot write to the overflow queue; keeping the message in the bucket", "error", err)
		v.failures++
		v.retryAt = now.Add(d.Settings.Retry.probeWait(v.failures))
		d.lineUp(batch[0], now)
		return
	}
	v.failures = 0
	if len(batch) == v.most {
		v.most *= 2
	}
	d.Stats.Diverted.Add(int64(len(batch)))
	for _, h := range batch {
		d.release(h, now)
	}
}
