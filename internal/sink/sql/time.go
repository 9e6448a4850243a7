package sql

import (
	"cmp"
	"math/big"
	"regexp"
	"strings"
	"time"
)

var (
	timeSyntax  = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)(?:[Tt ](\d\d:\d\d)(:\d\d(?:[.,]\d+)?)? ?(?:([Zz]|UTC)|([+-]\d\d):?(\d\d)?)?)?$`)
	clockSyntax = regexp.MustCompile(`^-?\d{1,3}:\d\d(?::\d\d(?:\.\d+)?)?([Zz]|[+-]\d\d(?::?\d\d)?)?$`)
	fraction    = regexp.MustCompile(`[.,]\d+`)
)

func (t *table) toTime(c *column, v value) (any, error) {
	at, zoned, err := t.parseTime(v)
	if err != nil {
		return nil, err
	}
	zone := t.config.TimeZone.Location
	if c.kind == zonedKind && !zoned {
		if zone == nil {
			return nil, refuse(v, "has no time zone; add one such as Z, or set sink.sql.time_zone")
		}
		local := time.Date(at.Year(), at.Month(), at.Day(), at.Hour(), at.Minute(), at.Second(), at.Nanosecond(), zone)
		if local.Format(time.DateTime) != at.Format(time.DateTime) {
			return nil, refuse(v, "does not exist in %s", zone)
		}
		at, zoned = local, true
	}
	if c.kind == dateKind {
		if at.Format("15:04:05.999999999") != "00:00:00" && !t.config.Round && v.form != brokerTime {
			return nil, refuse(v, "has a time of day"+roundingFix)
		}
		return at.Format(time.DateOnly), nil
	}
	step := time.Nanosecond
	for range 9 - min(c.scale, 9) {
		step *= 10
	}
	// The broker's timestamp is our own remark, so it may be as coarse as the column.
	if at.Nanosecond()%int(step) != 0 && !t.config.Round && v.form != brokerTime {
		return nil, refuse(v, "has more than the column's %d digits after the second"+roundingFix, c.scale)
	}
	at = at.Truncate(step).UTC()
	if zoned && c.kind != localKind {
		return at.Format(t.syntax.zonedLayout), nil
	}
	if zoned && zone != nil {
		at = at.In(zone)
	}
	return at.Format(t.syntax.localLayout), nil
}

// parseTime reads ISO 8601 or an epoch time. One with no zone is returned as if in UTC.
func (t *table) parseTime(v value) (at time.Time, zoned bool, err error) {
	parts := timeSyntax.FindStringSubmatch(v.text)
	if parts == nil {
		d, isNumber := parseDecimal(v.text)
		if !isNumber {
			return at, false, refuse(v, "is not a time such as 2006-01-02T15:04:05Z, or an epoch time")
		}
		at, err = t.fromEpoch(d, v)
		return at, true, err
	}
	if _, err := t.fitFraction(9, v.text); err != nil {
		return at, false, err
	}
	at, err = time.Parse(time.RFC3339Nano, parts[1]+"T"+cmp.Or(parts[2], "00:00")+cmp.Or(parts[3], ":00")+cmp.Or(parts[5], "+00")+":"+cmp.Or(parts[6], "00"))
	if err != nil {
		return at, false, refuse(v, "is not a real date and time")
	}
	return at, parts[4]+parts[5] != "", nil
}

// toClock is strict, since databases drop a date or a zone here without a word.
func (t *table) toClock(c *column, v value) (any, error) {
	parts := clockSyntax.FindStringSubmatch(v.text)
	if wantsZone := strings.Contains(c.typeName, "with time zone"); parts == nil || (parts[1] != "") != wantsZone {
		return nil, refuse(v, "is not a time of day such as 15:04:05%s", pick(wantsZone, "Z", ""))
	}
	return t.fitFraction(c.scale, v.text)
}

// fitFraction returns a time or an interval with at most that many digits after a point.
func (t *table) fitFraction(digits int, text string) (fitted string, err error) {
	fitted = fraction.ReplaceAllStringFunc(text, func(written string) string {
		if len(strings.TrimRight(written, "0"))-1 <= digits {
			return written
		} else if !t.config.Round {
			err = refuse(value{text: text}, "has more than %d digits after the second"+roundingFix, digits)
		}
		return strings.TrimRight(written[:1+digits], ".,")
	})
	return fitted, err
}

// epochUnits are powers of ten of a second.
var epochUnits = map[string]int{"s": 0, "ms": 3, "us": 6, "ns": 9}

// fromEpoch takes the unit from the config or, failing that, from the size of
// the number, if that puts it between September 2001 and 2096. Read in any other
// unit, such a number would be in January or February 1970, or millennia ahead.
func (t *table) fromEpoch(d decimal, v value) (time.Time, error) {
	unit, known := epochUnits[t.config.Epoch]
	if !known && d.digits != "" {
		unit = len(d.digits) + d.exponent - 10
		if d.negative || d.digits[0] > '3' || unit < 0 || unit > 9 || unit%3 != 0 {
			return time.Time{}, refuse(v, "could be in more than one unit; set sink.sql.epoch to s, ms, us or ns")
		}
	}
	if d.exponent += 9 - unit; d.exponent < 0 && !t.config.Round {
		return time.Time{}, refuse(v, "is finer than a nanosecond"+roundingFix)
	}
	whole, _, _ := strings.Cut(d.String(), ".")
	nanoseconds, _ := new(big.Int).SetString(whole, 10)
	seconds, rest := new(big.Int).DivMod(nanoseconds, big.NewInt(1e9), new(big.Int))
	const firstSecond, lastSecond = -62135596800, 253402300799
	if !seconds.IsInt64() || seconds.Int64() < firstSecond || seconds.Int64() > lastSecond {
		return time.Time{}, refuse(v, "is outside the years 1 to 9999")
	}
	return time.Unix(seconds.Int64(), rest.Int64()).UTC(), nil
}
