package shaper_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"shaper/internal/history"
	"shaper/internal/shaper"
	"shaper/internal/shaper/pace"
)

// rig is a Shaper in fake time, between a broker and a sink that it plays itself.
type rig struct {
	*testing.T
	history.History
	settings shaper.Settings
	schedule shaper.Schedule
	// answer plays the sink. It may sleep.
	answer   func(a shaper.Attempt) shaper.Result
	store    func() error
	leads    func() bool
	start    time.Time
	stop     func()
	callTime time.Duration

	mu       sync.Mutex
	backlog  []*shaper.Message // never fetched, or handed back
	held     map[int64]*shaper.Message
	mostHeld int
	calls    []time.Time
	sizes    []int
	dead     []shaper.DeadLetter
	logs     strings.Builder
	arrived  chan struct{}
	revoke   chan struct{}
}

var (
	delivered   = shaper.Result{Outcome: shaper.Delivered}
	rejected    = shaper.Result{Outcome: shaper.Rejected, Err: errors.New("HTTP 400")}
	unclear     = shaper.Result{Outcome: shaper.Unclear, Err: errors.New("HTTP 500")}
	unavailable = shaper.Result{Outcome: shaper.Unavailable, Err: errors.New("HTTP 502")}
	throttled   = shaper.Result{Outcome: shaper.Unavailable, Err: errors.New("HTTP 503"), Throttled: true}
	forbidden   = shaper.Result{Outcome: shaper.Misconfigured, Err: errors.New("HTTP 403")}
	refused     = shaper.Result{Outcome: shaper.Unavailable, Err: errors.New("connection refused"), Blameless: true}
)

// simulate runs a test in fake time.
func simulate(t *testing.T, name string, rate int, test func(r *rig)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(newRig(t, rate)) }) })
}

// newRig has the product's default settings, at a rate per second.
func newRig(t *testing.T, rate int) *rig {
	return &rig{
		T: t, held: map[int64]*shaper.Message{}, arrived: make(chan struct{}, 1), revoke: make(chan struct{}),
		answer: func(shaper.Attempt) shaper.Result { return delivered },
		store:  func() error { return nil },
		leads:  func() bool { return true },
		settings: shaper.Settings{
			Rate: pace.Rate{Count: float64(rate), Period: time.Second}, MaxInFlight: 64, Batching: shaper.Batching{Size: 1},
			Capacity: max(min(3*rate, 10_000), 128), MaxBytes: 16 << 20, Grace: 11 * time.Second,
			OrderKey: func(m *shaper.Message) []byte { return m.Key },
			Retry: shaper.RetryPolicy{
				MaxAttempts: 8, MinBackoff: 200 * time.Millisecond, MaxBackoff: 30 * time.Second,
				MaxRetryAfter: 15 * time.Minute, MaxRejections: 100,
			},
		},
	}
}

func (r *rig) run() {
	ctx, cancel := context.WithCancel(context.Background())
	s := shaper.Shaper{Settings: r.settings, Source: r, Sink: r, DeadLetters: r, Schedule: r.schedule, Stats: new(shaper.Stats), Log: slog.New(slog.NewTextHandler(r, nil))}
	done := make(chan error)
	r.start = time.Now()
	go func() { done <- s.Run(ctx) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			r.Errorf("Run: %v", err)
		}
	})
	r.Cleanup(r.stop)
}

// produce adds n messages, spread over that many keys, or with none if keys is 0.
func (r *rig) produce(n, keys int) { r.produceSized(n, keys, 10) }

func (r *rig) produceSized(n, keys, size int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range n {
		key := ""
		if keys > 0 {
			key = fmt.Sprint("k", i%keys)
		}
		m := &shaper.Message{Topic: "t", Key: []byte(key), Value: make([]byte, size), Offset: int64(r.Produce(key))}
		m.Receipt = receipt{r, m.Offset}
		r.backlog = append(r.backlog, m)
	}
	select {
	case r.arrived <- struct{}{}:
	default:
	}
}

// finish waits until all messages are settled, and judges the history.
func (r *rig) finish(within time.Duration, allowed history.Promises) {
	r.Helper()
	for deadline := time.Now().Add(within); r.Counts().Settled < r.Counts().Produced && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	r.stop()
	allowed.Count, allowed.Period = int(r.settings.Rate.Count), r.settings.Rate.Period
	if b := r.settings.Batching; b.Prepaid && r.settings.Requests.Count == 0 {
		allowed.Count += b.Size - 1
	}
	if err := r.Check(allowed); err != nil {
		r.Fatal(err)
	}
	if len(r.backlog) > 0 {
		r.Fatalf("%d messages were not acknowledged", len(r.backlog))
	}
}

func (r *rig) elapsed() time.Duration { return time.Since(r.start) }

// attempts counts those from one time after the start to before another.
func (r *rig) attempts(from, to time.Duration) int {
	return len(slices.DeleteFunc(r.Times(), func(t time.Time) bool { return t.Sub(r.start) < from || t.Sub(r.start) >= to }))
}

func (r *rig) deadOffsets() (offsets []int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, letter := range r.dead {
		offsets = append(offsets, letter.Offset)
	}
	slices.Sort(offsets)
	return offsets
}

func (r *rig) wantLog(text string) {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !strings.Contains(r.logs.String(), text) {
		r.Errorf("the log lacks %q:\n%s", text, &r.logs)
	}
}

func (r *rig) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logs.Write(line)
}

func (r *rig) Next(context.Context) (shaper.Term, error) { return r, nil }
func (r *rig) Leads(time.Time) bool                      { return r.leads() }

func (r *rig) Fill(ctx context.Context, bucket *shaper.Bucket) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-r.revoke:
			cancel()
		case <-ctx.Done():
		}
	}()
	for {
		if _, _, err := bucket.Room(ctx); err != nil || ctx.Err() != nil {
			return nil
		}
		if m := r.fetch(); m != nil {
			bucket.TryPut(m)
			continue
		}
		select {
		case <-r.arrived:
		case <-ctx.Done():
		}
	}
}

func (r *rig) fetch() *shaper.Message {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.backlog) == 0 {
		return nil
	}
	m := r.backlog[0]
	r.backlog, r.held[m.Offset] = r.backlog[1:], m
	r.mostHeld = max(r.mostHeld, len(r.held))
	return m
}

func (r *rig) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.held {
		r.backlog = append(r.backlog, m)
	}
	clear(r.held)
	slices.SortFunc(r.backlog, func(a, b *shaper.Message) int { return int(a.Offset - b.Offset) })
	return nil
}

type receipt struct {
	rig    *rig
	offset int64
}

func (c receipt) Ack() {
	c.rig.Ack(int(c.offset))
	c.rig.mu.Lock()
	defer c.rig.mu.Unlock()
	delete(c.rig.held, c.offset)
}

// Send goes by its own clock, not by the time that the attempt claims.
// A batch fails as a whole if any of its messages does.
func (r *rig) Send(_ context.Context, batch []shaper.Attempt) shaper.Result {
	at, result := time.Now(), delivered
	time.Sleep(r.callTime)
	for _, a := range batch {
		if own := r.answer(a); own.Outcome != shaper.Delivered {
			result = own
		}
	}
	for _, a := range batch {
		r.Attempt(history.Attempt{Message: int(a.Offset), At: at, Delivered: result.Outcome == shaper.Delivered || result.Outcome == shaper.Skipped})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls, r.sizes = append(r.calls, at), append(r.sizes, len(batch))
	return result
}

func (r *rig) Store(_ context.Context, letter shaper.DeadLetter) error {
	if err := r.store(); err != nil {
		return err
	}
	r.DeadLetter(int(letter.Offset))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dead = append(r.dead, letter)
	return nil
}
