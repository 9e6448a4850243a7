package http

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestAWatchdogThatIsUsedAgainGivesTheWholeTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ws := watchdogs{time.Second, make(chan *watchdog, 1)}
		parent, stop := context.WithCancel(t.Context())
		defer stop()
		request := func(ctx context.Context, takes time.Duration) error {
			w := ws.start(ctx)
			defer ws.stop(w)
			time.Sleep(takes)
			return context.Cause(w)
		}
		for i, takes := range []time.Duration{900, 900, 1100, 900} {
			if err := request(parent, takes*time.Millisecond); errors.Is(err, context.DeadlineExceeded) != (takes > 1000) {
				t.Errorf("request %d: %v", i, err)
			}
			time.Sleep(time.Minute)
		}
		stop()
		if request(parent, 0) == nil || request(t.Context(), 0) != nil {
			t.Error("a request did not follow its own parent")
		}
	})
}
