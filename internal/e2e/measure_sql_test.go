//go:build integration && linux

package e2e

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"shaper/internal/history"
	"shaper/internal/testenv"
)

// fill runs n rows from Kafka into PostgreSQL, and returns when each was written, by its clock.
func fill(b *testing.B, d *testenv.Database, n, rate int, before func()) []time.Time {
	b.Helper()
	k := testenv.NewTopic(b, testenv.Kafka(b), 3, nil)
	k.Send(rows(n)...)
	before()
	p := start(b, k.Config()+limit(rate)+d.Config("table: t"))
	defer p.Kill()
	for k.Unacknowledged() != 0 {
		time.Sleep(500 * time.Millisecond)
	}
	found, err := d.Query("SELECT at FROM t ORDER BY at")
	testenv.Check(b, err)
	defer found.Close()
	var times []time.Time
	for found.Next() {
		times = append(times, time.Time{})
		testenv.Check(b, found.Scan(&times[len(times)-1]))
	}
	if testenv.Check(b, found.Err()); len(times) != n {
		b.Fatalf("%d rows of %d", len(times), n)
	}
	return times
}

func newPostgres(b *testing.B) *testenv.Database {
	b.Helper()
	d := testenv.NewDatabase(b, "postgres")
	newTable(d)
	return d
}

const noLimit = 100_000_000

// BenchmarkRows writes twenty seconds of rows.
func BenchmarkRows(b *testing.B) {
	for _, rate := range []int{200, 5000} {
		b.Run(fmt.Sprint(rate), func(b *testing.B) {
			times := fill(b, newPostgres(b), 20*rate, rate, func() {})
			most, _ := history.Busiest(times, time.Second)
			b.ReportMetric(100*history.PerSecond(times)/float64(rate), "%rate")
			b.ReportMetric(float64(most), "rows/1s")
		})
	}
}

// BenchmarkRowsUnlimited compares shaper with a loop that only inserts.
func BenchmarkRowsUnlimited(b *testing.B) {
	const n, batch, connections = 1_000_000, 1000, 8
	b.Run("shaper", func(b *testing.B) {
		b.ReportMetric(history.PerSecond(fill(b, newPostgres(b), n, noLimit, func() {})), "rows/s")
	})
	b.Run("pgx", func(b *testing.B) {
		d, tuples := newPostgres(b), make([]string, batch)
		for i := range tuples {
			tuples[i] = fmt.Sprintf("($%d,$%d,$%d)", 3*i+1, 3*i+2, 3*i+3)
		}
		insert, note := "INSERT INTO t (id, quantity, note) VALUES "+strings.Join(tuples, ","), strings.Repeat("x", 165)
		var next atomic.Int64
		var writing sync.WaitGroup
		began := time.Now()
		for range connections {
			conn, err := pgx.Connect(b.Context(), d.DSN)
			testenv.Check(b, err)
			writing.Go(func() {
				defer conn.Close(b.Context())
				for end := next.Add(batch); end <= n; end = next.Add(batch) {
					var args []any
					for id := end - batch; id < end; id++ {
						args = append(args, id, 1, note)
					}
					if _, err := conn.Exec(b.Context(), insert, args...); err != nil {
						b.Error(err)
					}
				}
			})
		}
		writing.Wait()
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(n/time.Since(began).Seconds(), "rows/s")
	})
}

// BenchmarkNeighbour times another client's queries during a burst, and draws
// docs/neighbour.svg.
func BenchmarkNeighbour(b *testing.B) {
	var curves []curve
	for _, run := range []struct {
		name string
		rate int
	}{{"no limit", noLimit}, {"20,000/s", 20_000}} {
		b.Run(strings.ReplaceAll(run.name, "/", " per "), func(b *testing.B) {
			d := newPostgres(b)
			d.Do("CREATE TABLE accounts AS SELECT n AS id, n % 100 AS balance FROM generate_series(1, 20000) n")
			conn, err := d.Conn(b.Context())
			testenv.Check(b, err)
			defer conn.Close()
			ctx, stop := context.WithCancel(b.Context())
			var queries []query
			var querying sync.WaitGroup
			times := fill(b, d, 400_000, run.rate, func() { querying.Go(func() { queries = keepQuerying(ctx, conn) }) })
			stop()
			querying.Wait()
			c := curve{name: run.name}
			for at := -2 * time.Second; at < 22*time.Second; at += 500 * time.Millisecond {
				if p95 := percentile(queries, times[0].Add(at), times[0].Add(at+500*time.Millisecond), 0.95); p95 > 0 {
					c.points = append(c.points, [2]float64{at.Seconds() + 0.25, p95})
				}
			}
			curves = append(curves, c)
			b.ReportMetric(percentile(queries, times[0].Add(-2*time.Second), times[0].Add(-200*time.Millisecond), 0.95), "idle-p95-ms")
			b.ReportMetric(percentile(queries, times[0], times[len(times)-1], 0.95), "burst-p95-ms")
			b.ReportMetric(times[len(times)-1].Sub(times[0]).Seconds(), "burst-s")
		})
	}
	if len(curves) == 2 {
		svg := plot("Another client's queries while 400,000 rows are written", "seconds since the first row", "95th percentile, ms", curves)
		testenv.Check(b, os.WriteFile("../../docs/neighbour.svg", svg, 0o644))
	}
}

type query struct {
	at   time.Time
	took time.Duration
}

func keepQuerying(ctx context.Context, conn *sql.Conn) (queries []query) {
	for {
		at := time.Now()
		if conn.QueryRowContext(ctx, "SELECT sum(balance) FROM accounts").Scan(new(int)) != nil {
			return queries
		}
		queries = append(queries, query{at, time.Since(at)})
		time.Sleep(10 * time.Millisecond)
	}
}

// percentile is in milliseconds, and 0 if no query began in that time.
func percentile(queries []query, from, to time.Time, p float64) float64 {
	var took []float64
	for _, q := range queries {
		if !q.at.Before(from) && q.at.Before(to) {
			took = append(took, q.took.Seconds()*1000)
		}
	}
	if len(took) == 0 {
		return 0
	}
	slices.Sort(took)
	return took[int(math.Ceil(p*float64(len(took))))-1]
}
