//go:build integration && linux

package e2e

import (
	"fmt"
	"math"
	"net/http"
	"os"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"
	"time"

	"shaper/internal/history"
	"shaper/internal/testenv"
)

// These benchmarks give the figures in docs/performance.md. Each runs the real
// binary once, so use -benchtime 1x.

func eachSource(b *testing.B, run func(b *testing.B, q testenv.Queue, r *testenv.Receiver)) {
	b.Helper()
	b.Run("kafka", func(b *testing.B) { run(b, testenv.NewTopic(b, testenv.Kafka(b), 3, nil), testenv.NewReceiver(b)) })
	b.Run("nats", func(b *testing.B) { run(b, testenv.NewStream(b, testenv.NATS(b), nil), testenv.NewReceiver(b)) })
}

// start runs shaper until it is reading.
func start(b *testing.B, text string) *testenv.Process {
	b.Helper()
	b.ReportMetric(0, "ns/op")
	p := testenv.Exec(b, testenv.NewLog(b), text)
	p.Log.Await(b, "reading from")
	return p
}

// BenchmarkBurst sends twenty seconds of work at once, after an idle spell.
func BenchmarkBurst(b *testing.B) {
	for _, rate := range []int{100, 1000, 10_000} {
		b.Run(fmt.Sprint(rate), func(b *testing.B) {
			eachSource(b, func(b *testing.B, q testenv.Queue, r *testenv.Receiver) {
				defer debug.SetGCPercent(debug.SetGCPercent(-1)) // the receiver's own pauses would bunch arrivals
				tasks := r.Tasks(20*rate, 1000)
				p := start(b, q.Config()+r.Config(rate))
				time.Sleep(3 * time.Second)
				q.Send(tasks...)
				r.Finish(q, rate, history.Promises{})
				arrivals := r.Arrivals()
				report := func(times []time.Time, window time.Duration, unit string) {
					most, _ := history.Busiest(times, window)
					b.ReportMetric(float64(most), unit)
				}
				b.ReportMetric(100*history.PerSecond(arrivals)/float64(rate), "%rate")
				report(r.Times(), time.Second, "gate/1s")
				report(arrivals, time.Second, "arrived/1s")
				report(arrivals, 100*time.Millisecond, "arrived/100ms")
				b.ReportMetric(float64(cpuTime(b, p).Microseconds())/float64(len(tasks)), "cpu-µs/msg")
			})
		})
	}
}

// BenchmarkBacklog reads from a million messages for a minute.
func BenchmarkBacklog(b *testing.B) {
	eachSource(b, func(b *testing.B, q testenv.Queue, r *testenv.Receiver) {
		for range 10 {
			q.Send(r.Tasks(100_000, 1000)...)
		}
		p := start(b, q.Config()+r.Config(1000))
		r.Await(60_000)
		b.ReportMetric(peakMiB(b, p), "peak-MiB")
	})
}

// BenchmarkIdle watches a pipeline with nothing to do.
func BenchmarkIdle(b *testing.B) {
	eachSource(b, func(b *testing.B, q testenv.Queue, r *testenv.Receiver) {
		const spell = 20 * time.Second
		p := start(b, q.Config()+r.Config(1000))
		q.Send(r.Tasks(100, 0)...)
		r.Finish(q, 1000, history.Promises{})
		before := cpuTime(b, p)
		time.Sleep(spell)
		b.ReportMetric(100*float64(cpuTime(b, p)-before)/float64(spell), "%core")
	})
}

// BenchmarkRestart stops shaper while one message is stuck, and starts it again at once.
func BenchmarkRestart(b *testing.B) {
	for name, signal := range map[string]syscall.Signal{"TERM": syscall.SIGTERM, "KILL": syscall.SIGKILL} {
		b.Run(name, func(b *testing.B) {
			eachSource(b, func(b *testing.B, q testenv.Queue, r *testenv.Receiver) {
				r.Fail(http.StatusInternalServerError, 0)
				q.Send(r.Tasks(10_000, 1000)...)
				p := start(b, q.Config()+r.Config(1000))
				r.Await(5000)
				testenv.Check(b, p.Process.Signal(signal))
				_ = p.Wait()
				r.Answer(nil)
				start(b, q.Config()+r.Config(1000))
				r.Finish(q, 1000, history.Promises{Repeats: math.MaxInt})
				b.ReportMetric(longestPause(r.Times()).Seconds(), "pause-s")
				b.ReportMetric(float64(r.Counts().Repeats), "repeats")
			})
		})
	}
}

func procFile(b *testing.B, p *testenv.Process, name string) string {
	b.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.Process.Pid, name))
	testenv.Check(b, err)
	return string(text)
}

func cpuTime(b *testing.B, p *testenv.Process) time.Duration {
	b.Helper()
	const tick = 10 * time.Millisecond
	var user, system time.Duration
	_, err := fmt.Sscan(strings.Join(strings.Fields(procFile(b, p, "stat"))[13:15], " "), &user, &system)
	testenv.Check(b, err)
	return (user + system) * tick
}

func peakMiB(b *testing.B, p *testenv.Process) float64 {
	b.Helper()
	_, rest, _ := strings.Cut(procFile(b, p, "status"), "VmHWM:")
	var kiB float64
	_, err := fmt.Sscan(rest, &kiB)
	testenv.Check(b, err)
	return kiB / 1024
}
