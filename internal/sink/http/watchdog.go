package http

import (
	"context"
	"time"
)

// watchdogs end requests that take too long. One that has not fired is used again,
// as a new context with a timeout would be a sixth of all that a request allocates.
type watchdogs struct {
	timeout time.Duration
	spare   chan *watchdog
}

// watchdog is a context that has its parent's end, but may have another's values.
type watchdog struct {
	context.Context
	parentDone <-chan struct{}
	cancel     context.CancelCauseFunc
	timer      *time.Timer
}

// start returns a context that ends with ctx, or after the timeout.
func (ws watchdogs) start(ctx context.Context) *watchdog {
	select {
	case w := <-ws.spare:
		if w.parentDone == ctx.Done() {
			w.timer.Reset(ws.timeout)
			return w
		}
		w.cancel(nil)
	default:
	}
	w := &watchdog{parentDone: ctx.Done()}
	w.Context, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(ws.timeout, func() { w.cancel(context.DeadlineExceeded) })
	return w
}

func (ws watchdogs) stop(w *watchdog) {
	if w.timer.Stop() {
		select {
		case ws.spare <- w:
		default:
			w.cancel(nil)
		}
	}
}
