//go:build integration && linux

package e2e

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"shaper/internal/history"
	"shaper/internal/testenv"
)

// steadyShare returns the percentage of the rate used in the next ten seconds.
func steadyShare(r *testenv.Receiver, rate int) float64 {
	from := time.Now()
	time.Sleep(10 * time.Second)
	return 100 * history.PerSecond(since(r.Times(), from)) / float64(rate)
}

// BenchmarkFleet has three replicas join, and then stops, kills and freezes the oldest in turn.
func BenchmarkFleet(b *testing.B) {
	for _, mode := range []string{"standby", "shared"} {
		for _, rate := range []int{200, 5000} {
			b.Run(fmt.Sprint(mode, "/", rate), func(b *testing.B) {
				eachSource(b, func(b *testing.B, q testenv.Queue, r *testenv.Receiver) {
					measureFleet(b, q, r, mode == "shared", rate)
				})
			})
		}
	}
}

func measureFleet(b *testing.B, q testenv.Queue, r *testenv.Receiver, shared bool, rate int) {
	text, keys := q.Config()+r.Config(rate), 1000
	if shared {
		text, keys = unordered(q)+r.ConfigWith(sharedLimit(testenv.Redis(b), rate)), keysFor(q, keys)
	}
	q.Send(r.Tasks(30*rate, keys)...)
	log := testenv.NewLog(b)
	replicas := []*testenv.Process{start(b, text), testenv.Exec(b, log, text), testenv.Exec(b, log, text)}
	time.Sleep(3 * time.Second)
	b.ReportMetric(steadyShare(r, rate), "%rate")
	for _, fault := range []struct {
		name   string
		signal syscall.Signal
	}{{"term", syscall.SIGTERM}, {"kill", syscall.SIGKILL}, {"freeze", syscall.SIGSTOP}} {
		from, repeats := time.Now().Add(-100*time.Millisecond), r.Counts().Repeats
		testenv.Check(b, replicas[0].Process.Signal(fault.signal))
		r.Await(r.Counts().Settled + 2*rate)
		b.ReportMetric(longestPause(since(r.Times(), from)).Seconds(), fault.name+"-pause-s")
		if fault.signal == syscall.SIGTERM {
			b.ReportMetric(float64(r.Counts().Repeats-repeats), "term-repeats")
		}
		_ = replicas[0].Process.Signal(syscall.SIGCONT) // only the frozen one is still there
		// The successor is whichever the broker chose.
		if replicas = replicas[1:]; len(replicas) == 2 && !shared && !reads(replicas[0]) {
			slices.Reverse(replicas)
		}
		if fault.signal == syscall.SIGKILL {
			replicas = append(replicas, testenv.Exec(b, log, text))
			time.Sleep(2 * time.Second)
		}
	}
	r.Finish(q, rate, history.Promises{Repeats: math.MaxInt})
	most, _ := history.Busiest(r.Times(), time.Second)
	b.ReportMetric(float64(most), "gate/1s")
}

// BenchmarkSharing has three pipelines share a limit under uneven conditions.
func BenchmarkSharing(b *testing.B) {
	const rate = 1000
	for name, run := range map[string]struct {
		seconds        [3]int // of the whole rate, that each has to send
		limit          string
		latency, delay time.Duration
	}{
		"90% on one":          {seconds: [3]int{18, 1, 1}},
		"each can manage 40%": {seconds: [3]int{7, 7, 7}, limit: ", max_in_flight: 8", latency: 19500 * time.Microsecond},
		"Redis 40 ms away":    {seconds: [3]int{7, 7, 7}, delay: 20 * time.Millisecond},
	} {
		b.Run(name, func(b *testing.B) {
			r, proxy := testenv.NewReceiver(b), testenv.NewProxy(b, testenv.Redis(b))
			r.Answer(func(http.ResponseWriter, testenv.Request) int { time.Sleep(run.latency); return http.StatusOK })
			proxy.Delay(run.delay)
			limit := sharedLimit(proxy.Address, rate) + run.limit
			for _, seconds := range run.seconds {
				s := testenv.NewStream(b, testenv.NATS(b), nil)
				s.Send(r.Tasks(seconds*rate, 0)...)
				start(b, unordered(s)+r.ConfigWith(limit))
			}
			r.Await(rate)
			b.ReportMetric(steadyShare(r, rate), "%rate")
			if most, _ := history.Busiest(r.Times(), time.Second); most > rate {
				b.Errorf("%d in a second", most)
			}
		})
	}
}

func reads(p *testenv.Process) bool { return strings.Contains(p.Log.String(), "reading from") }
