package shaper

import (
	"errors"
	"fmt"
	"time"
)

// RetryPolicy says how long to persist with a message that fails.
type RetryPolicy struct {
	// MaxAttempts failures that are the message's own make it a dead letter.
	MaxAttempts int
	MinBackoff  time.Duration
	MaxBackoff  time.Duration
	// MaxRetryAfter caps the rest that a sink may ask for.
	MaxRetryAfter time.Duration
	// MaxRejections in a row are taken for a set-up fault. 0 turns that off.
	MaxRejections int
}

// probeWait is the wait after n failures that may be the sink's.
func (p RetryPolicy) probeWait(n int) time.Duration {
	return Backoff(n, p.MinBackoff, min(p.MaxBackoff, max(p.MinBackoff, maxProbeWait)))
}

// trial is the evidence for and against a failing message. An outage must not
// fill the dead-letter queue, and a poison message must not stop the topic. So
// a failure is blamed on the message only if another message has been delivered
// since its last one.
type trial struct {
	probe    bool      // the latest attempt was made while the sink was down
	failedAt time.Time // of the latest failure
	spent    int       // attempts counted against MaxAttempts
	alone    int       // failures that nothing could be compared with
	scoutFor *held     // the head of this key, while this message goes ahead of it

	letter      *DeadLetter // set once the message is given up on
	storeErr    error       // of the latest write of letter
	storeErrors int
}

// judge acts on the result of an attempt.
func (d *drain) judge(h *held, now time.Time) {
	if h.result.Outcome == Delivered {
		d.health.succeeded(h.attempt.At, now)
	}
	switch {
	case h.scoutFor != nil:
		d.judgeScout(h, now)
	case h.result.Outcome == Delivered:
		d.settle(h)
	case h.result.Outcome != Rejected:
		d.judgeFailure(h, now)
	case d.health.rejected(h.result, h.probe, now):
		d.giveUp(h, "rejected", now)
	default:
		d.line.delay(h, now)
	}
}

func (d *drain) judgeFailure(h *held, now time.Time) {
	policy := d.Settings.Retry
	first := h.failedAt.IsZero()
	blamed := !first && !h.result.Unseen && !d.health.lastSuccess.Before(h.failedAt)
	h.failedAt = now
	d.health.failed(h.result, blamed, now)
	if first || blamed {
		h.spent++
	}
	if blamed && h.spent >= policy.MaxAttempts {
		d.giveUp(h, "failed while other messages were delivered", now)
		return
	}
	if !d.health.down() {
		d.Log.Warn("a send failed; it will be retried", "id", h.ID, "attempt", h.attempt.Number, "error", h.result.Err)
	}
	if blamed {
		d.line.delay(h, now.Add(Backoff(h.spent, policy.MinBackoff, policy.MaxBackoff)))
		return
	}
	if !h.result.Unseen {
		h.alone++
		if h.alone%policy.MaxAttempts == 0 && d.sendScout(h, now) {
			return
		}
	}
	d.line.delay(h, now.Add(policy.probeWait(h.attempt.Number)))
}

// sendScout gets evidence when the bucket holds only head's key, by letting a
// later message go first. It is the one exception to key order.
func (d *drain) sendScout(head *held, now time.Time) bool {
	d.admitAll()
	scout := d.line.follower(head, head.alone/d.Settings.Retry.MaxAttempts-1)
	if scout == nil {
		if d.line.size == 1 {
			d.Log.Warn("one message keeps failing; holding it until another shows whether the sink is up", "id", head.ID, "error", head.result.Err)
		}
		return false
	}
	scout.scoutFor = head
	d.line.due.push(scout)
	// The sooner the scout follows, the less likely that an outage ends between them.
	d.health.nextProbe = now
	return true
}

func (d *drain) judgeScout(scout *held, now time.Time) {
	head := scout.scoutFor
	scout.scoutFor = nil
	if scout.result.Outcome != Delivered {
		d.health.failed(scout.result, false, now)
		d.line.delay(head, now.Add(d.Settings.Retry.probeWait(head.attempt.Number)))
		return
	}
	d.line.removeFollower(head, scout)
	d.bucket.release(scout.Message)
	// An outage may have ended just now, so the head gets one last attempt.
	head.spent = d.Settings.Retry.MaxAttempts
	d.line.delay(head, now)
}

// giveUp sends a message to the dead-letter queue. It keeps its room, and holds
// up its key, until the write is confirmed.
func (d *drain) giveUp(h *held, verdict string, now time.Time) {
	h.letter = &DeadLetter{
		Message:  h.Message,
		Reason:   fmt.Sprintf("%s: %v", verdict, h.result.Err),
		Attempts: h.attempt.Number,
		FailedAt: now,
	}
	d.workers.store(h)
}

// judgeStore acts on the result of a dead-letter write.
func (d *drain) judgeStore(h *held, now time.Time) {
	switch {
	case h.storeErr == nil:
		d.Log.Warn("a message went to the dead-letter queue; see: shaper dlq list", "id", h.ID, "reason", h.letter.Reason)
		d.settle(h)
	case errors.Is(h.storeErr, ErrDropped):
		d.Log.Warn("a message that cannot be delivered was dropped", "id", h.ID, "reason", h.letter.Reason, "error", h.storeErr)
		d.settle(h)
	default:
		d.Log.Error("cannot write to the dead-letter queue; holding the message", "id", h.ID, "error", h.storeErr)
		h.storeErrors++
		d.line.delay(h, now.Add(d.Settings.Retry.probeWait(h.storeErrors)))
	}
}
