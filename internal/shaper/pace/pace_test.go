package pace_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"shaper/internal/history"
	"shaper/internal/shaper/pace"
)

func TestParseRate(t *testing.T) {
	for text, want := range map[string]pace.Rate{
		"100/s":       {Count: 100, Period: time.Second},
		" 100 / S ":   {Count: 100, Period: time.Second},
		"0.5/s":       {Count: 0.5, Period: time.Second},
		"600/min":     {Count: 600, Period: time.Minute},
		"10/500ms":    {Count: 10, Period: 500 * time.Millisecond},
		"1000/h":      {Count: 1000, Period: time.Hour},
		"3/2 minutes": {Count: 3, Period: 2 * time.Minute},
		"1/day":       {Count: 1, Period: 24 * time.Hour},
	} {
		if got, err := pace.ParseRate(text); got != want || err != nil {
			t.Errorf("ParseRate(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"0": "above zero", "0/s": "above zero", "-5/s": "above zero",
		"100": "no unit", "100/": "no unit", "100/5": "no unit",
		"100/week": "unknown unit", "1/0s": "period must", "1/400day": "period must",
		"1,000/s": "plain digits", "fast": "plain digits", "NaN/s": "plain digits", "": "plain digits",
		"2000000000/s": "at most", "0.0000000001/s": "at least",
	} {
		if _, err := pace.ParseRate(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseRate(%q) fails with %v; want %q", text, err, want)
		}
	}
}

func FuzzParseRate(f *testing.F) {
	for _, seed := range []string{"100/s", "0.5/s", "10/500ms", "7/1.5h", "1e9/s", "999999999/s"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rate, err := pace.ParseRate(text)
		if err != nil {
			return
		}
		if share := rate.Share(0); rate.Price(0) <= 0 || share <= 0 || share > 1 {
			t.Fatalf("%q has price %v and share %v", text, rate.Price(0), share)
		}
		again, err := pace.ParseRate(rate.String())
		if err != nil || again.Count != rate.Count || (again.Period-rate.Period).Abs() > time.Microsecond {
			t.Fatalf("%q prints as %q, which reads as %v, %v", text, rate, again, err)
		}
	})
}

// drain sends n messages, waking late by whatever lateness returns.
func drain(rate pace.Rate, n int, lateness func() time.Duration) []time.Time {
	var gate pace.Gate
	now := time.Unix(0, 0)
	gate.CloseUntil(now)
	times := make([]time.Time, 0, n)
	for len(times) < n {
		if now.Before(gate.Due()) {
			now = gate.Due().Add(lateness())
		}
		gate.Pay(now, rate.Price(0))
		times = append(times, now)
	}
	return times
}

func TestNoWindowExceedsTheRateHoweverLateTheTimer(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		count := 1 + random.IntN(1<<random.IntN(14))
		rate := pace.Rate{Count: float64(count), Period: time.Duration(1+random.IntN(3000)) * time.Millisecond}
		times := drain(rate, 4*count+10, func() time.Duration {
			scale := []time.Duration{1, 1, time.Millisecond, pace.Slack, 4 * pace.Slack, 2 * rate.Period}
			return time.Duration(random.Int64N(int64(scale[random.IntN(1+int(seed)%len(scale))])))
		})
		if most, _ := history.Busiest(times, rate.Period); most > count {
			t.Fatalf("seed %d: %d sends in one period of %v", seed, most, rate)
		}
		window := rate.Period / 10
		if most, _ := history.Busiest(times, window); most > int((window+pace.Slack)/rate.Price(0))+1 {
			t.Fatalf("seed %d: %d sends in %v at %v", seed, most, window, rate)
		}
	}
}

func TestOrdinaryLatenessCostsNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for _, count := range []float64{1, 100, 1000, 10_000, 100_000} {
		times := drain(pace.Rate{Count: count, Period: time.Second}, 200_000, func() time.Duration {
			return time.Duration(random.Int64N(int64(4 * time.Millisecond)))
		})
		if share := history.PerSecond(times) / count; share < 0.993 || share > 1 {
			t.Errorf("%v/s: used %.4f of the rate", count, share)
		}
	}
}

func TestMarginLengthensThePeriod(t *testing.T) {
	if got := (pace.Rate{Count: 100, Period: time.Second}).Price(95 * time.Millisecond); got != 11*time.Millisecond {
		t.Errorf("price = %v, want 11ms", got)
	}
}
