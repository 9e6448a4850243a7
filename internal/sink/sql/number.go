package sql

import (
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// decimal is digits × 10^exponent, with no zeros at either end of digits.
type decimal struct {
	negative bool
	digits   string // empty for zero
	exponent int
}

// An exponent of four digits keeps a number's plain form small.
var decimalSyntax = regexp.MustCompile(`^([+-]?)([0-9]*)\.?([0-9]*)(?:[eE]([+-]?[0-9]{1,4}))?$`)

func parseDecimal(text string) (decimal, bool) {
	parts := decimalSyntax.FindStringSubmatch(text)
	if parts == nil || parts[2]+parts[3] == "" {
		return decimal{}, false
	}
	exponent, _ := strconv.Atoi(parts[4]) // 0 if there is none
	all := strings.TrimLeft(parts[2]+parts[3], "0")
	digits := strings.TrimRight(all, "0")
	if digits == "" {
		return decimal{}, true
	}
	return decimal{parts[1] == "-", digits, exponent - len(parts[3]) + len(all) - len(digits)}, true
}

// String has no exponent.
func (d decimal) String() string {
	sign := pick(d.negative, "-", "")
	switch whole := len(d.digits) + d.exponent; {
	case d.digits == "":
		return "0"
	case d.exponent >= 0:
		return sign + d.digits + strings.Repeat("0", d.exponent)
	case whole > 0:
		return sign + d.digits[:whole] + "." + d.digits[whole:]
	default:
		return sign + "0." + strings.Repeat("0", -whole) + d.digits
	}
}

// round keeps that many decimal places, and takes a half away from zero.
func (d decimal) round(places int) decimal {
	d.exponent += places
	scaled, _ := new(big.Rat).SetString(d.String())
	rounded, _ := parseDecimal(scaled.FloatString(0) + "e" + strconv.Itoa(-places))
	return rounded
}

// float returns the nearest float, and whether that still shows the same digits.
// So 0.1 fits, and 9007199254740993 does not.
func (d decimal) float(bits int) (float64, bool) {
	f, err := strconv.ParseFloat(d.String(), bits)
	shortest, _ := parseDecimal(strconv.FormatFloat(f, 'e', -1, bits))
	asLong, _ := parseDecimal(strconv.FormatFloat(f, 'e', max(len(d.digits)-1, 0), bits))
	return f, err == nil && (shortest == d || asLong == d)
}

func (d decimal) fitsInt64OrDouble() bool {
	_, err := strconv.ParseInt(d.String(), 10, 64)
	_, fits := d.float(64)
	return err == nil || fits
}

const roundingFix = "; widen the column, or set sink.sql.round"

func (t *table) toNumber(c *column, v value) (any, error) {
	if v.form == jsonBool && c.kind == integerKind {
		v.text = pick(v.text == "true", "1", "0") // the booleans of MySQL and SQLite
	}
	if c.typeName == "year" && len(v.text) != 4 {
		return nil, refuse(v, "is not a year of four digits")
	}
	if n, err := strconv.ParseInt(v.text, 10, 64); err == nil && c.kind == integerKind {
		return n, nil
	}
	d, ok := parseDecimal(v.text)
	if !ok && c.kind != integerKind && t.syntax.hasNaN && slices.Contains([]string{"NaN", "Infinity", "-Infinity"}, v.text) {
		return v.text, nil
	} else if !ok {
		return nil, refuse(v, "is not a number")
	}
	if c.kind == integerKind {
		return toInteger(c, d, v)
	}
	if d.digits != "" && -d.exponent > c.scale {
		if !t.config.Round {
			return nil, refuse(v, "has more than the column's %d decimal places"+roundingFix, c.scale)
		}
		d = d.round(c.scale) // here, so that a repeat compares equal
		v.text = d.String()
	}
	if c.kind == decimalKind && !c.floating {
		return pick(strings.ContainsAny(v.text, "eE"), d.String(), v.text), nil // 1.50 keeps its zero
	}
	if n, err := strconv.ParseInt(d.String(), 10, 64); err == nil && c.kind == decimalKind {
		return n, nil
	}
	bits := 64
	if c.kind == float32Kind {
		bits = 32
	}
	f, exact := d.float(bits)
	if !exact && !t.config.Round || math.IsInf(f, 0) {
		return nil, refuse(v, "has more digits than a %d-bit float holds"+roundingFix, bits)
	}
	return f, nil
}

func toInteger(c *column, d decimal, v value) (any, error) {
	if d.exponent < 0 {
		return nil, refuse(v, "is not a whole number")
	}
	if n, err := strconv.ParseInt(d.String(), 10, 64); err == nil {
		return n, nil
	}
	if n, err := strconv.ParseUint(d.String(), 10, 64); err == nil && c.unsigned {
		return n, nil
	}
	return nil, refuse(v, "is out of the column's range")
}
