// Package worker puts a pipeline together from its configuration.
package worker

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"shaper/internal/admin"
	"shaper/internal/config"
	"shaper/internal/deadletter"
	"shaper/internal/shaper"
	"shaper/internal/sink/http"
	"shaper/internal/source/kafka"
	"shaper/internal/source/nats"
)

// Broker is all that the commands ask of Kafka or NATS.
type Broker interface {
	shaper.Source
	shaper.DeadLetters
	checker
	// Publish returns how many messages, from the first on, are confirmed.
	Publish(ctx context.Context, messages []shaper.Message) (int, error)
	// DeadLetters visits those that have not been replayed.
	DeadLetters(ctx context.Context, visit func(deadletter.Letter) error) error
	// Replay asks the running pipeline to send them again.
	Replay(ctx context.Context) error
	Close() error
}

// checker reaches a service without changing anything, and says what it found.
type checker interface {
	Check(ctx context.Context) (string, error)
}

// Worker is one configured pipeline.
type Worker struct {
	Broker Broker
	Stats  shaper.Stats

	config *config.Config
	sink   *http.Sink
	log    *slog.Logger
}

// New connects to nothing yet. Call Close when done.
func New(c *config.Config, log *slog.Logger) (*Worker, error) {
	w := &Worker{config: c, log: log, sink: http.New(c.Sink.HTTP, c.Limit.MaxInFlight)}
	if c.Source.NATS != nil {
		options := nats.Options{NATS: c.Source.NATS, DeadLetter: c.DeadLetter, Ordered: c.Order.Key.Selector != nil}
		w.Broker = nats.New(options, &w.Stats, log)
		return w, nil
	}
	var err error
	w.Broker, err = kafka.New(c.Source.Kafka, c.DeadLetter, &w.Stats, log)
	return w, err
}

// Close leaves the broker and closes all connections.
func (w *Worker) Close() error {
	w.sink.Close()
	return w.Broker.Close()
}

// Run shapes until ctx is done, and closes the worker.
func (w *Worker) Run(ctx context.Context) error {
	server, err := admin.Start(ctx, w.config.Admin, w.log)
	if err != nil {
		return errors.Join(err, w.Close())
	}
	defer server.Stop() // last, so that a slow stop does not look like a dead process

	w.log.Info("starting", "rate", w.config.Limit.Rate.String(), "max_in_flight", w.config.Limit.MaxInFlight, "capacity", w.config.Bucket.Capacity)
	ctx, cancel := context.WithCancel(ctx)
	var reporting sync.WaitGroup
	reporting.Go(func() { w.reportProgress(ctx) })
	pipeline := shaper.Shaper{
		Settings: w.config.Settings(), Source: w.Broker, Sink: w.sink, DeadLetters: w.Broker, Stats: &w.Stats, Log: w.log,
	}
	err = errors.Join(pipeline.Run(ctx), w.Close())
	cancel()
	reporting.Wait()
	if err == nil {
		w.log.Info("stopped", "total", &w.Stats)
	}
	return err
}

// reportProgress writes one line for each half minute in which something was sent.
func (w *Worker) reportProgress(ctx context.Context) {
	const interval = 30 * time.Second
	for last := int64(0); shaper.Sleep(ctx, interval); {
		if attempts := w.Stats.Attempts.Load(); attempts != last {
			w.log.Info("progress", "per_second", float64(100*(attempts-last)/int64(interval.Seconds()))/100, "total", &w.Stats)
			last = attempts
		}
	}
}

// Finding is the result of reaching one service.
type Finding struct {
	Service string
	Summary string
	Err     error
}

// Check reaches each service without sending a message.
func (w *Worker) Check(ctx context.Context) []Finding {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	findings := []Finding{{Service: "source"}, {Service: "sink"}}
	var checking sync.WaitGroup
	for i, service := range []checker{w.Broker, w.sink} {
		checking.Go(func() { findings[i].Summary, findings[i].Err = service.Check(ctx) })
	}
	checking.Wait()
	return findings
}
