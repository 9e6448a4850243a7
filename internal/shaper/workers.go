package shaper

import (
	"context"
	"errors"
	"sync"
	"time"
)

// maxStores is the most dead-letter writes in flight.
const maxStores = 16

// workers does the drain's I/O. The result channels are as large as the work
// that can be in flight, so a worker never waits for the drain. Its methods and
// counters belong to the drain's goroutine.
type workers struct {
	*Shaper
	ctx     context.Context // outlives the term by Settings.Grace
	abandon context.CancelFunc
	running sync.WaitGroup

	toSend  chan *held
	sent    chan *held
	senders int // goroutines started
	sending int // attempts whose result the drain has not taken

	toStore queue
	stored  chan *held
	storing int
}

func newWorkers(ctx context.Context, s *Shaper) *workers {
	ctx, abandon := context.WithCancel(context.WithoutCancel(ctx))
	return &workers{
		Shaper:  s,
		ctx:     ctx,
		abandon: abandon,
		toSend:  make(chan *held, s.Settings.MaxInFlight),
		sent:    make(chan *held, s.Settings.MaxInFlight),
		stored:  make(chan *held, maxStores),
	}
}

func (w *workers) canSend() bool { return w.sending < w.Settings.MaxInFlight }

// send hands a message to a free sender, starting one if all are busy.
func (w *workers) send(h *held) {
	if w.sending++; w.sending > w.senders {
		w.senders++
		w.running.Go(w.runSender)
	}
	w.toSend <- h
}

func (w *workers) runSender() {
	for h := range w.toSend {
		w.Stats.Attempts.Add(1)
		h.result = w.Sink.Send(w.ctx, h.attempt)
		if h.result.Outcome == Delivered {
			h.Receipt.Ack()
			w.Stats.Delivered.Add(1)
		}
		w.sent <- h
	}
}

// store writes a message's dead letter, as soon as a writer is free.
func (w *workers) store(h *held) {
	if w.storing == maxStores {
		w.toStore.push(h)
		return
	}
	w.storing++
	w.running.Go(func() {
		if h.storeErr = w.DeadLetters.Store(w.ctx, *h.letter); h.storeErr == nil {
			h.Receipt.Ack()
			w.Stats.DeadLettered.Add(1)
		} else if errors.Is(h.storeErr, ErrDropped) {
			h.Receipt.Ack()
			w.Stats.Dropped.Add(1)
		}
		w.stored <- h
	})
}

// storeDone frees a writer, once its result is taken from stored.
func (w *workers) storeDone() {
	w.storing--
	if w.toStore.head != nil {
		w.store(w.toStore.pop())
	}
}

// stop waits for the work in flight, and abandons it after the grace period.
func (w *workers) stop() {
	defer w.abandon()
	defer time.AfterFunc(w.Settings.Grace, w.abandon).Stop()
	close(w.toSend)
	w.running.Wait()
}
