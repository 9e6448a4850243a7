package nats

import (
	"context"
	"errors"
	"slices"
	"sync"

	"shaper/internal/shaper"
)

var errLeaseLost = errors.New("the lease has gone to another process, or was deleted")

// term implements shaper.Term for one tenure of the lease.
type term struct {
	*Broker
	*lease
	readers []*reader // by lane
}

// mayBeInUse reports whether there are signs of another reader. An embedded
// server's reader cannot outlive it.
func (t *term) mayBeInUse(ctx context.Context) bool {
	return t.embedded == nil && slices.ContainsFunc(t.readers, func(r *reader) bool {
		info, err := r.describe(ctx)
		return err != nil || info.NumAckPending > 0 || info.NumWaiting > 0
	})
}

// Fill implements shaper.Term.
func (t *term) Fill(ctx context.Context, lanes []*shaper.Bucket) error {
	for _, r := range t.readers {
		if err := r.open(ctx, t.inherited[r.sourceName+"."+r.durable]); err != nil {
			return err
		}
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	t.stats.Reading.Store(true)
	defer t.stats.Reading.Store(false)
	var running sync.WaitGroup
	if !t.guest {
		running.Go(func() { t.replayWhenAsked(ctx, lanes[max(len(t.config.Lanes)-1, 0)]) })
	}
	for i, r := range t.readers {
		running.Go(func() { r.remember(ctx) })
		running.Go(func() { end(r.read(ctx, lanes[i])) })
	}
	select {
	case <-t.lost:
		end(errLeaseLost)
	case <-ctx.Done():
	}
	running.Wait()
	if t.guest && errors.Is(context.Cause(ctx), errLeaseLost) {
		return nil // the holder has changed, which is routine
	}
	return context.Cause(ctx)
}

// Close implements shaper.Term.
func (t *term) Close() error {
	var (
		closing    sync.WaitGroup
		spans      = make([]span, len(t.readers))
		errs       = make([]error, len(t.readers))
		handedBack = map[string]span{}
	)
	for i, r := range t.readers {
		closing.Go(func() { spans[i], errs[i] = r.close() })
	}
	closing.Wait()
	for i, r := range t.readers {
		if spans[i].Count > 0 {
			handedBack[r.sourceName+"."+r.durable] = spans[i]
		}
	}
	t.release(handedBack)
	return errors.Join(errs...)
}
