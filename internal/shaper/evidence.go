package shaper

import "time"

// A message is blamed only while others are delivered. This file keeps such
// others available, so that poison messages cannot stop the topic.

// witnessInterval spaces untried messages while failing ones crowd the bucket.
const witnessInterval = time.Second

// crowd counts the failing messages. They stay for their whole backoff while
// good ones leave at once, so they would come to fill the bucket. Before that,
// untried messages slow down, which saves some of them as witnesses.
type crowd struct {
	messages, maxMessages int
	bytes, maxBytes       int64
	lastUntried           time.Time
}

func newCrowd(s *Settings) crowd {
	// A source may hold back well below the capacity, as Kafka does for each partition.
	const most = 1000
	return crowd{maxMessages: min(s.Capacity/2+1, most), maxBytes: s.MaxBytes/2 + 1}
}

// join counts a message at its first failure.
func (c *crowd) join(h *held) { c.messages, c.bytes = c.messages+1, c.bytes+h.size() }

func (c *crowd) leave(h *held) {
	if h.trial != nil && !h.failedAt.IsZero() {
		c.messages, c.bytes = c.messages-1, c.bytes-h.size()
	}
}

// untriedAt returns when the next untried message may go.
func (c *crowd) untriedAt() time.Time {
	if c.messages < c.maxMessages && c.bytes < c.maxBytes {
		return time.Time{}
	}
	return c.lastUntried.Add(witnessInterval)
}

// sendScout gets evidence when all that is left hangs behind failing messages,
// by letting a later message of head's key go first. It is the one exception to
// key order. An outage that ends between head's attempt and the scout reorders
// the two, so the scout follows at once, and is rare where attempts are slow.
func (d *drain) sendScout(head *held, lastAttempt time.Duration, now time.Time) bool {
	head.alone++
	round, rest := head.alone/d.Settings.Retry.MaxAttempts, head.alone%d.Settings.Retry.MaxAttempts
	if slow := lastAttempt > time.Second; rest != 0 || slow && round&(round-1) != 0 {
		return false
	}
	for len(d.intake) > 0 {
		d.admit(<-d.intake, now)
	}
	if d.line.size == 1 {
		d.Log.Warn("one message keeps failing; holding it until another shows whether the sink is up", "id", head.ID, "error", head.err)
	}
	scout := head.follower(round - 1)
	if scout == nil || d.line.untried.size > 0 || d.workers.sending > 1 {
		return false
	}
	scout.openTrial().scoutFor, scout.company = head, 1
	d.line.urgent.push(scout)
	d.health.nextProbe = now
	return true
}

func (d *drain) judgeScout(scout *held, v verdict, now time.Time) {
	head := scout.scoutFor
	scout.scoutFor = nil
	if v.Outcome.settles() {
		d.line.removeFollower(head, scout)
		d.release(scout, now)
	} else {
		d.health.failed(v.Result, false, now)
	}
	if v.Outcome != Delivered {
		d.line.delay(head, now.Add(d.Settings.Retry.probeWait(head.attempts)))
		return
	}
	// An outage may have ended just now, so the head gets one last attempt.
	head.scouted, head.company = true, 1
	d.line.urgent.push(head)
}
