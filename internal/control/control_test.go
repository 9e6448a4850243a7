package control

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"shaper/internal/shaper"
	"shaper/internal/shaper/pace"
)

// store takes a millisecond for each call.
type store struct {
	mu    sync.Mutex
	state []byte
	err   error
}

func (s *store) LoadState(context.Context, string) ([]byte, error) {
	time.Sleep(time.Millisecond)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state, s.err
}

func (s *store) SaveState(_ context.Context, _ string, state []byte) error {
	time.Sleep(time.Millisecond)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = state
	return nil
}

func desk(s *store) *Desk {
	return NewDesk(s, func() bool { return true }, shaper.NewHelm(), slog.New(slog.DiscardHandler))
}

func TestOrdersGivenAtTheSameMomentBothHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(store)
		var ordering sync.WaitGroup
		for _, edit := range []func(*shaper.Orders){
			func(o *shaper.Orders) { o.Paused = true },
			func(o *shaper.Orders) { o.Rate = pace.Rate{Count: 5, Period: time.Minute} },
		} {
			ordering.Go(func() {
				if err := desk(s).Change(t.Context(), edit); err != nil {
					t.Error(err)
				}
			})
		}
		ordering.Wait()
		if string(s.state) != `{"version":1,"paused":true,"rate":"5/min"}` {
			t.Errorf("stored %s", s.state)
		}
	})
}

func TestNothingIsSentUntilTheOrdersAreKnown(t *testing.T) {
	for name, c := range map[string]struct {
		store *store
		waits bool
	}{
		"none":          {&store{}, false},
		"no permission": {&store{err: shaper.SetupError{Err: errors.New("denied")}}, false},
		"an outage":     {&store{err: errors.New("timeout")}, true},
		"a newer form":  {&store{state: []byte(`{"version":2}`)}, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			desk(c.store).Brief(ctx)
			if (ctx.Err() != nil) != c.waits {
				t.Errorf("%s: waited is %v", name, !c.waits)
			}
		})
	}
}
