package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"shaper/internal/admin"
	"shaper/internal/history"
	"shaper/internal/monitor"
	"shaper/internal/shaper/pace"
	"shaper/internal/testenv"
)

// withAdmin turns a config's admin server on.
func withAdmin(t testing.TB, text string) (string, admin.Client) {
	t.Helper()
	address := testenv.FreeAddress(t)
	return strings.Replace(text, "listen: off", "listen: '"+address+"'", 1), admin.Client{URL: "http://" + address}
}

func operate(t *testing.T, text string) (*testenv.Pipeline, admin.Client) {
	t.Helper()
	text, client := withAdmin(t, text)
	p := testenv.Run(t, text)
	awaitStatus(t, client, "a role", func(s *monitor.Status) bool { return s.Role != "starting" })
	return p, client
}

func status(t testing.TB, client admin.Client) *monitor.Status {
	t.Helper()
	s, err := client.Status(t.Context())
	testenv.Check(t, err)
	return s
}

func awaitStatus(t testing.TB, client admin.Client, what string, is func(*monitor.Status) bool) (s *monitor.Status) {
	t.Helper()
	defer func() {
		if t.Failed() && s != nil {
			_ = s.Print(t.Output())
		}
	}()
	testenv.Eventually(t, what+" in the status", func() bool {
		s, _ = client.Status(t.Context())
		return s != nil && is(s)
	})
	return s
}

func awaitBottleneck(t testing.TB, client admin.Client, name string) *monitor.Status {
	t.Helper()
	return awaitStatus(t, client, name, func(s *monitor.Status) bool { return s.Bottleneck.Name == name })
}

func ordered(t *testing.T) func(*monitor.Status, error) {
	return func(_ *monitor.Status, err error) { t.Helper(); testenv.Check(t, err) }
}

func TestOrdersReachTheFleetAndOutliveIt(t *testing.T) {
	testenv.EachQueue(t, func(t *testing.T, q testenv.Queue) {
		r := testenv.NewReceiver(t)
		q.Send(r.Tasks(1500, 30)...)
		text := q.Config() + r.Config(100)
		first, active := operate(t, text)
		r.Await(10)
		second, standby := operate(t, text)
		awaitBottleneck(t, standby, "standby")

		ordered(t)(standby.Pause(t.Context()))
		ordered(t)(standby.SetRate(t.Context(), pace.Rate{Count: 20, Period: time.Second}))
		awaitStatus(t, active, "the orders", func(s *monitor.Status) bool {
			return s.Bottleneck.Name == "pause" && s.Rate.Override == "20/s" && s.Sink.InFlight == 0
		})
		first.Log.Await(t, "paused by an operator")
		sent, paused := r.Counts().Attempts, time.Now()

		first.Stop()
		second.Log.Await(t, "reading from")
		second.Stop()
		_, restarted := operate(t, text)
		awaitStatus(t, restarted, "a full bucket", func(s *monitor.Status) bool { return s.Paused && s.Bucket.Messages == s.Bucket.Capacity })
		if n := r.Counts().Attempts - sent; n > 0 {
			t.Errorf("%d were sent during the pause", n)
		}

		ordered(t)(restarted.Resume(t.Context()))
		r.Await(r.Counts().Settled + 50)
		if most, _ := history.Busiest(since(r.Times(), paused), time.Second); most > 20 {
			t.Errorf("%d in a second under the override", most)
		}
		ordered(t)(restarted.SetRate(t.Context(), pace.Rate{Count: 1000, Period: time.Second}))
		r.Finish(q, 1000, history.Promises{})
		ordered(t)(restarted.ResetRate(t.Context()))
		if rate := status(t, restarted).Rate; rate.Effective != 100 || rate.Override != "" {
			t.Errorf("after a reset: %+v", rate)
		}
	})
}

func TestOrdersReachActiveReplicasOnPlainNATS(t *testing.T) {
	t.Parallel()
	source := fmt.Sprintf("source: {nats: {url: %q, core: true, subjects: [%s]}}\n", testenv.NATS(t), testenv.Name())
	r := testenv.NewReceiver(t)
	text := source + r.ConfigWith(sharedLimit(testenv.Redis(t), 100))
	_, one := operate(t, text)
	_, other := operate(t, text)
	ordered(t)(one.Pause(t.Context()))
	if awaitBottleneck(t, other, "pause").LocalOrders {
		t.Error("orders are said to be local")
	}
	if _, alone := operate(t, source+r.Config(100)); !status(t, alone).LocalOrders {
		t.Error("without Redis, orders are said to be shared")
	}
}

func TestStatusCountsTheBacklogAndTheDeadLetters(t *testing.T) {
	testenv.EachQueue(t, func(t *testing.T, q testenv.Queue) {
		r := testenv.NewReceiver(t)
		r.Fail(http.StatusBadRequest, -1)
		q.Send(testenv.Record{Value: []byte("bad")})
		p, client := operate(t, q.Config()+r.Config(10))
		p.Log.Await(t, "went to the dead-letter queue")
		q.Send(r.Tasks(3000, 0)...)
		s := awaitStatus(t, client, "a forecast", func(s *monitor.Status) bool {
			b := s.Backlog
			return s.Bottleneck.Name == "rate" && b != nil && b.Messages > 1000 && b.DrainSeconds != nil && b.DeadLetters != nil && *b.DeadLetters == 1 &&
				b.Inflow < 1 && s.OldestAge != nil
		})
		if b := s.Backlog; b.Messages > 3000 || *b.DrainSeconds < 200 || *b.DrainSeconds > 340 || b.LossSeconds != nil {
			t.Errorf("%+v, draining in %v s", b, *b.DrainSeconds)
		}
		if s.Rate.BusiestSecond > 10 || s.DeadLetters[0].Value != "bad" || !strings.Contains(s.LastError.Text, "HTTP 400") {
			t.Errorf("%+v", s)
		}
	})
}

func TestStatusWarnsOfRetention(t *testing.T) {
	t.Parallel()
	for name, queue := range map[string]func(t *testing.T) testenv.Queue{
		"retention.ms": func(t *testing.T) testenv.Queue {
			return testenv.NewTopic(t, testenv.Kafka(t), 1, map[string]*string{"retention.ms": new("600000")})
		},
		"retention.bytes": func(t *testing.T) testenv.Queue {
			return testenv.NewTopic(t, testenv.Kafka(t), 1, map[string]*string{"retention.bytes": new("1000000")})
		},
		"max_age": func(t *testing.T) testenv.Queue {
			return testenv.NewStream(t, testenv.NATS(t), func(c *jetstream.StreamConfig) { c.MaxAge = 10 * time.Minute })
		},
		"max_msgs": func(t *testing.T) testenv.Queue {
			return testenv.NewStream(t, testenv.NATS(t), func(c *jetstream.StreamConfig) { c.MaxMsgs = 4000 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q, r := queue(t), testenv.NewReceiver(t)
			q.Send(r.Tasks(1000, 0)...)
			_, client := operate(t, q.Config()+r.Config(1))
			awaitStatus(t, client, "a loss", func(s *monitor.Status) bool {
				q.Send(r.Tasks(1, 0)...)
				return s.Backlog != nil && s.Backlog.Never && s.Backlog.LossSeconds != nil && *s.Backlog.LossSeconds <= 600
			})
		})
	}
}

func TestStatusNamesWhatLimitsThroughput(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		limit, more  string
		keys, status int
		latency      time.Duration
		detail       string
	}{
		"rate":          {limit: "rate: 20/s", detail: "20/s"},
		"bytes":         {limit: "rate: 100/s, bytes: 2kB/s"},
		"requests":      {limit: "rate: 100/s, requests: 5/s"},
		"quota":         {limit: "rate: 100/s, quota: 20/month"},
		"tenant":        {limit: "rate: 100/s, per_key: {key: header.Group, rate: 5/s}"},
		"hot_key":       {limit: "rate: 100/s", keys: 1, latency: 100 * time.Millisecond},
		"max_in_flight": {limit: "rate: 100/s, max_in_flight: 2", latency: 200 * time.Millisecond, detail: "calls for max_in_flight: "},
		"sink":          {limit: "rate: 100/s", status: http.StatusServiceUnavailable, detail: "down"},
		"batch_wait":    {limit: "rate: 100/s", more: "batch: {size: 2000, wait: 1h}"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, r := testenv.NewStream(t, testenv.NATS(t), nil), testenv.NewReceiver(t)
			r.Answer(func(http.ResponseWriter, testenv.Request) int {
				time.Sleep(c.latency)
				return max(c.status, http.StatusOK)
			})
			// A batch cannot have a header of each message's.
			_, client := operate(t, s.Config()+strings.Replace(r.ConfigWith(c.limit), "{{header.Group}}", "a", 1)+c.more)
			awaitBottleneck(t, client, "source")
			s.Send(r.Tasks(1500, c.keys)...)
			var named time.Time // so that a passing moment does not count
			awaitStatus(t, client, name, func(s *monitor.Status) bool {
				if s.Bottleneck.Name != name || !strings.Contains(s.Bottleneck.Detail, c.detail) || named.IsZero() {
					named = s.Time
				}
				return s.Time.Sub(named) > 3*time.Second
			})
		})
	}
}

func TestStatusNamesRedis(t *testing.T) {
	t.Parallel()
	s, r := testenv.NewStream(t, testenv.NATS(t), nil), testenv.NewReceiver(t)
	s.Send(r.Tasks(10, 0)...)
	_, client := operate(t, unordered(s)+r.ConfigWith(sharedLimit(testenv.FreeAddress(t), 100)))
	awaitBottleneck(t, client, "redis")
}

// The files are laid out, and swapped, as the kubelet does it.
func TestLimitsFollowAConfigMap(t *testing.T) {
	t.Parallel()
	s, r, dir := testenv.NewStream(t, testenv.NATS(t), nil), testenv.NewReceiver(t), t.TempDir()
	text, client := withAdmin(t, s.Config()+r.Config(100))
	update := func(text string) {
		testenv.Check(t, os.Symlink(filepath.Dir(testenv.WriteFile(t, "shaper.yaml", text)), filepath.Join(dir, "..next")))
		testenv.Check(t, os.Rename(filepath.Join(dir, "..next"), filepath.Join(dir, "..data")))
	}
	update(text)
	file := filepath.Join(dir, "shaper.yaml")
	testenv.Check(t, os.Symlink("..data/shaper.yaml", file))
	s.Send(r.Tasks(20_000, 0)...)
	p := testenv.Start(t, testenv.NewLog(t), testenv.Build(t, "shaper/cmd/shaper"), "run", "--config", file)
	r.Await(10)
	await := func(rate float64, problem string) {
		t.Helper()
		awaitStatus(t, client, fmt.Sprint(rate, "/s and ", problem), func(s *monitor.Status) bool {
			return s.Rate.Effective == rate && strings.Contains(s.ConfigProblem, problem) && (problem == "") == (s.ConfigProblem == "")
		})
	}

	update(strings.Replace(text, "100/s", "20/s", 1))
	await(20, "")
	from := time.Now()
	update(strings.Replace(text, "100/s", "500", 1))
	await(20, "has no unit")
	r.Await(r.Counts().Settled + 25)
	if most, _ := history.Busiest(since(r.Times(), from), time.Second); most > 20 {
		t.Errorf("%d in a second", most)
	}
	update(strings.Replace(text, "100/s", "30/s", 1) + "bucket: {capacity: 7}")
	await(30, "a restart is needed for bucket.capacity")
	update(text)
	await(100, "")
	p.Log.Await(t, "the config file is broken")
}
