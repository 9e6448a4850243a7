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
	"shaper/internal/registry"
	"shaper/internal/schedule"
	"shaper/internal/shaper"
	"shaper/internal/sink/http"
	"shaper/internal/sink/sql"
	"shaper/internal/source/kafka"
	"shaper/internal/source/nats"
)

// Broker is all that the commands ask of Kafka or NATS.
type Broker interface {
	shaper.Source
	shaper.DeadLetters
	shaper.Diverter
	schedule.Store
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

type sink interface {
	shaper.Sink
	checker
	Close()
}

// Worker is one configured pipeline.
type Worker struct {
	Broker Broker
	Stats  shaper.Stats

	config   *config.Config
	sink     sink
	registry *registry.Registry // nil unless configured
	shared   *schedule.Redis    // nil unless configured
	log      *slog.Logger
}

// New connects to nothing yet. Call Close when done.
func New(c *config.Config, log *slog.Logger) (w *Worker, err error) {
	w = &Worker{config: c, log: log}
	if w.Broker, err = w.newBroker(); err != nil {
		return nil, err
	}
	if c.Sink.HTTP != nil {
		w.sink = http.New(c.Sink.HTTP, c.Batch, c.Limit.MaxInFlight)
	} else if w.sink, err = sql.New(c.Sink.SQL, c.Limit, log); err != nil {
		return nil, err
	}
	if c.Limit.Shared != nil {
		w.shared = schedule.NewRedis(c.Limit.Shared, c.Settings(), log)
	}
	return w, nil
}

// schedule returns nil where owing one price at the start is safe and cheap.
func (w *Worker) schedule() shaper.Schedule {
	settings, nats := w.config.Settings(), w.config.Source.NATS
	switch {
	case w.shared != nil:
		return w.shared
	case settings.DearestCall() < schedule.WorthRemembering || nats != nil && nats.Core:
		return nil
	}
	return schedule.NewMemory(w.Broker, settings.DearestCall(), w.log)
}

func (w *Worker) quota() shaper.Quota {
	switch limit := w.config.Limit; {
	case limit.Quota.Count == 0:
		return nil
	case w.shared != nil:
		return schedule.NewQuota(w.shared.Counter(), limit, w.log)
	default:
		return schedule.NewQuota(schedule.StoredCounter{Store: w.Broker}, limit, w.log)
	}
}

func (w *Worker) newBroker() (Broker, error) {
	c := w.config
	if c.Source.NATS != nil {
		options := nats.Options{
			NATS: c.Source.NATS, DeadLetter: c.DeadLetter, Ordered: len(c.Order.Keys()) > 0, Replica: c.Replica(),
			Lanes: c.Lanes, Diverts: c.Limit.Diverts(),
		}
		return nats.New(options, &w.Stats, w.log), nil
	}
	var decode kafka.Decoder
	if settings := c.Source.Kafka.SchemaRegistry; settings != nil {
		w.registry = registry.New(settings, w.log)
		decode = w.registry.Decode
	}
	return kafka.New(c, decode, &w.Stats, w.log)
}

// Close leaves the broker and closes all connections.
func (w *Worker) Close() error {
	if w.registry != nil {
		w.registry.Close()
	}
	if w.shared != nil {
		w.shared.Close()
	}
	w.sink.Close()
	return w.Broker.Close()
}

// Run shapes until ctx is done, and closes the worker.
func (w *Worker) Run(ctx context.Context) error {
	server, err := admin.Start(ctx, w.config.Admin, w.Stats.Joined.Load, w.log)
	if err != nil {
		return errors.Join(err, w.Close())
	}
	defer server.Stop() // last, so that a slow stop does not look like a dead process

	w.log.Info("starting", "rate", w.config.Limit.Rate.String(), "max_in_flight", w.config.Limit.MaxInFlight, "capacity", w.config.Bucket.Capacity)
	ctx, cancel := context.WithCancel(ctx)
	var reporting sync.WaitGroup
	reporting.Go(func() { w.reportProgress(ctx) })
	pipeline := shaper.Shaper{
		Settings: w.config.Settings(), Source: w.Broker, Sink: w.sink, DeadLetters: w.Broker, Diverter: w.Broker,
		Schedule: w.schedule(), Quota: w.quota(), Stats: &w.Stats, Log: w.log,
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
	services := []checker{w.Broker, w.sink}
	if w.registry != nil {
		findings, services = append(findings, Finding{Service: "registry"}), append(services, w.registry)
	}
	if w.shared != nil {
		findings, services = append(findings, Finding{Service: "limit"}), append(services, w.shared)
	}
	var checking sync.WaitGroup
	for i, service := range services {
		checking.Go(func() { findings[i].Summary, findings[i].Err = service.Check(ctx) })
	}
	checking.Wait()
	return findings
}
