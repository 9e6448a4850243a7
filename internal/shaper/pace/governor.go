package pace

import (
	"math"
	"time"
)

// GovernorStep is how often a rising rate is worth working out again.
const GovernorStep = 50 * time.Millisecond

const (
	// A cut goes to this share of what the sink has just been taking.
	cutTo = 0.92
	// The rate returns to that level over plateau horizons, where it is likely to
	// meet the same limit. Past it, it doubles ever faster, in case that has gone.
	plateau    = 2.0
	quickening = 10.0
	slices     = 10
)

// Governor finds the rate that a sink can take. The zero Governor sets no limit.
// Its unit of time is a horizon: a second, or twenty sends if they take longer.
type Governor struct {
	recent  [slices]tally
	current int
	since   time.Time // when the current slice began

	ceiling float64 // per second; 0 if none is known
	cutAt   time.Time
	horizon time.Duration // as of the cut
}

// tally is deliveries, and the time that all attempts and all holds took.
// Idle time and other replicas' turns are not in it.
type tally struct {
	delivered int
	spent     time.Duration
}

func horizon(price time.Duration) time.Duration { return max(time.Second, 20*min(price, time.Hour)) }

// Count records deliveries, and time that was spent on them or lost to the sink.
func (g *Governor) Count(now time.Time, price time.Duration, delivered int, spent time.Duration) {
	slice := horizon(price) / slices
	if now.Sub(g.since) > slices*slice {
		g.recent, g.since = [slices]tally{}, now
	}
	for now.Sub(g.since) >= slice {
		g.current, g.since = (g.current+1)%slices, g.since.Add(slice)
		g.recent[g.current] = tally{}
	}
	g.recent[g.current].delivered += delivered
	g.recent[g.current].spent += spent
}

// Cut lowers the rate, because a call sent at that time met an overload. It
// reports false if the last cut has not had its effect yet.
func (g *Governor) Cut(sentAt, now time.Time, price time.Duration) bool {
	if sentAt.Before(g.cutAt.Add(g.horizon / slices)) {
		return false
	}
	var total tally
	for _, t := range g.recent {
		total.delivered, total.spent = total.delivered+t.delivered, total.spent+t.spent
	}
	// One cut at most halves the rate, as a short tally may have no deliveries at all.
	// None raises it, but while a queue drains, none need lower it further.
	rate := 1 / price.Seconds()
	g.ceiling = min(max(float64(total.delivered)/max(total.spent, 1).Seconds(), rate/2), rate/cutTo)
	g.cutAt, g.horizon = now, horizon(price)
	return true
}

// Price returns the price of a send, between those of the limit and of the floor.
func (g *Governor) Price(now time.Time, least, most time.Duration) time.Duration {
	if g.ceiling == 0 {
		return least
	}
	past := float64(now.Sub(g.cutAt))/float64(g.horizon) - plateau
	factor := math.Exp2(past * past / quickening)
	if past < 0 {
		factor = 1 - (1-cutTo)*past*past/(plateau*plateau)
	}
	return max(time.Duration(min(float64(time.Second)/(g.ceiling*factor), float64(most))), least)
}
