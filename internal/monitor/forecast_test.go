package monitor

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"shaper/internal/shaper"
)

// readings plays a broker for some seconds. Inflow gives the arrivals of each.
func readings(seconds int, start shaper.Backlog, inflow func(second int) float64, outflow float64) (all []brokerReading) {
	left, done := float64(start.Messages), 0.0
	for second := range seconds {
		left += inflow(second)
		out := min(outflow, left)
		left, done = left-out, done+out
		start.Messages, start.Done = int64(left+done)-int64(done), int64(done)
		all = append(all, brokerReading{time.Unix(int64(second), 0), start})
	}
	return all
}

func TestForecast(t *testing.T) {
	steady := func(flow float64) func(int) float64 { return func(int) float64 { return flow } }
	burst := func(second int) float64 { return map[int]float64{17: 6300}[second] }
	for name, c := range map[string]struct {
		seconds int
		start   shaper.Backlog
		inflow  func(int) float64
		outflow float64
		age     time.Duration
		want    string
	}{
		"caught up":         {20, shaper.Backlog{}, steady(50), 100, 0, "it has; no loss"},
		"gaining":           {20, shaper.Backlog{Messages: 4000}, steady(50), 100, 0, "in 1m0s; no loss"},
		"falling behind":    {20, shaper.Backlog{Messages: 35_000}, steady(150), 100, 0, "never at these flows; doing so within an hour takes at least 160/s; no loss"},
		"just keeping pace": {20, shaper.Backlog{Messages: 3600}, steady(100), 100, 0, "at least 101/s"},
		"after a burst":     {25, shaper.Backlog{}, burst, 100, 0, "in 55s; no loss"},
		"one a minute":      {3000, shaper.Backlog{Messages: 110}, steady(0), 1.0 / 60, 0, "in 1h"},
		"old, but in time":  {20, shaper.Backlog{Messages: 8000, MaxAge: 2 * time.Minute}, steady(0), 100, 50 * time.Second, "in 1m0s; no loss"},
		"stopped":           {20, shaper.Backlog{Messages: 10, MaxAge: time.Hour}, steady(0), 0, 20 * time.Minute, "in about 40m0s"},
		"too slow":          {20, shaper.Backlog{Messages: 62_000, MaxAge: 5 * time.Minute}, steady(0), 100, 0, "in about 5m0s"},
		"filling up":        {20, shaper.Backlog{MaxMessages: 8000}, steady(200), 100, 0, "in about 1m0s"},
	} {
		all := readings(c.seconds, c.start, c.inflow, c.outflow)
		b := describeBacklog(all, windowFor(c.outflow))
		b.forecast(all[len(all)-1], c.age)
		var lines []string
		b.print(func(_, format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) })
		if got := strings.Join(lines, "; "); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestPrintKeepsAMessageOffTheTerminal(t *testing.T) {
	var out strings.Builder
	s := Status{LastError: &Event{Text: "bad \x1b[2J\nrole  fake"}}
	if err := s.Print(&out); err != nil || !strings.Contains(out.String(), "bad  [2J role  fake") {
		t.Errorf("%v: %q", err, &out)
	}
}
