package shaper

import (
	"context"
	"errors"
	"time"
)

// Sink is the downstream to protect.
type Sink interface {
	// Send makes exactly one attempt, within a time limit of its own.
	// It never retries: every attempt has to pass the gate.
	Send(ctx context.Context, attempt Attempt) Result
}

// Attempt is one passage of a message through the gate.
type Attempt struct {
	*Message
	// Number counts this message's attempts in this term, from 1.
	Number int
	// At is when the attempt passed the gate.
	At time.Time
}

// Result is a sink's account of an attempt.
type Result struct {
	Outcome Outcome
	// Err says why the message was not delivered. It is logged and stored with
	// dead letters, so it must hold no secret.
	Err error
	// RetryAfter is how long the sink asked to be left alone, if it did.
	RetryAfter time.Duration
	// Unseen means that the sink never saw the message, as when the connection
	// is refused, so the message cannot be to blame.
	Unseen bool
}

// Outcome classifies a Result.
type Outcome int

const (
	// Unclear may be the message's fault or the sink's. It is the zero value,
	// so that a forgotten outcome acknowledges nothing.
	Unclear Outcome = iota
	// Delivered means that the sink has confirmed the message.
	Delivered
	// Rejected means that the message is bad and will never be accepted.
	Rejected
	// Unavailable means that the sink is down or asks for rest.
	Unavailable
	// Misconfigured is like Unavailable, but needs a person to fix it.
	Misconfigured
)

func (o Outcome) String() string {
	return [...]string{"unclear", "delivered", "rejected", "unavailable", "misconfigured"}[o]
}

// DeadLetters keeps the messages that cannot be delivered.
type DeadLetters interface {
	// Store returns nil only once the letter is safely kept.
	Store(ctx context.Context, letter DeadLetter) error
}

// ErrDropped is what Store returns for an at-most-once source that has nowhere
// to keep dead letters. The message is given up, and counted as dropped.
var ErrDropped = errors.New("dropped")

// DeadLetter is a message that was given up on.
type DeadLetter struct {
	*Message
	Reason   string
	Attempts int
	FailedAt time.Time
}
