package pace

import (
	"math"
	"time"
)

// Timetable has rates for times of the week. The first entry that applies wins.
type Timetable struct {
	Entries []Entry
	Zone    *time.Location
}

// Entry is a rate from one time of day to another. If To is not after From, it
// runs over midnight, and Days are those on which it starts.
type Entry struct {
	Days     [7]bool // by time.Weekday
	From, To time.Duration
	Rate     Rate
}

// At returns the rate at a time, and for how long at least it stays so.
func (t Timetable) At(now time.Time, otherwise Rate) (Rate, time.Duration) {
	if len(t.Entries) == 0 {
		return otherwise, math.MaxInt64
	}
	now = now.In(t.Zone)
	clock := time.Duration(now.Hour())*time.Hour + time.Duration(now.Minute())*time.Minute
	stable := time.Minute - time.Duration(now.Second())*time.Second - time.Duration(now.Nanosecond())
	for _, e := range t.Entries {
		today, yesterday := e.Days[now.Weekday()], e.Days[(now.Weekday()+6)%7]
		if overnight := e.To <= e.From; today && clock >= e.From && (overnight || clock < e.To) || overnight && yesterday && clock < e.To {
			return e.Rate, stable
		}
	}
	return otherwise, stable
}

// Unit is the length of a quota's window.
type Unit string

// The units.
const (
	Minute Unit = "minute"
	Hour   Unit = "hour"
	Day    Unit = "day"
	Month  Unit = "month"
)

// Window returns the calendar window that a time is in, in that time's zone.
func (u Unit) Window(t time.Time) (start, end time.Time) {
	year, month, day := t.Date()
	intoMinute := time.Duration(t.Second())*time.Second + time.Duration(t.Nanosecond())
	switch u {
	case Minute:
		start = t.Add(-intoMinute)
		return start, start.Add(time.Minute)
	case Hour: // by subtraction, since the same hour comes twice when clocks go back
		start = t.Add(-intoMinute - time.Duration(t.Minute())*time.Minute)
		return start, start.Add(time.Hour)
	case Day:
		return midnight(year, month, day, t.Location()), midnight(year, month, day+1, t.Location())
	default:
		return midnight(year, month, 1, t.Location()), midnight(year, month+1, 1, t.Location())
	}
}

// midnight returns the first moment of a day, which in some zones can be one o'clock.
func midnight(year int, month time.Month, day int, zone *time.Location) time.Time {
	t := time.Date(year, month, day, 0, 0, 0, 0, zone)
	if t.Hour() > 12 {
		_, t = t.ZoneBounds()
	}
	return t
}
