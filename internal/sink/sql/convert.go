package sql

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"shaper/internal/selector"
)

// convert returns what to bind so that a column holds exactly the value.
// It refuses what a database would round or cut without a word. What a database
// refuses by itself, such as a number out of range, is left to it.
func (t *table) convert(c *column, v value) (any, error) {
	switch {
	case v.form == null:
		return nil, nil //nolint:nilnil // nil is SQL's NULL
	case c.array:
		return t.toArray(c, v)
	}
	switch c.kind {
	case integerKind, decimalKind, float32Kind, float64Kind:
		return t.toNumber(c, v)
	case zonedKind, localKind, anyTimeKind, dateKind:
		return t.toTime(c, v)
	case clockKind:
		return t.toClock(c, v)
	case intervalKind:
		return t.fitFraction(c.scale, v.text)
	case boolKind:
		truth, err := strconv.ParseBool(v.text)
		if err != nil {
			return nil, refuse(v, "is not true or false")
		}
		return truth, nil
	case binaryKind:
		return toBinary(c, v)
	case jsonKind:
		return t.toJSON(c, v)
	case textKind:
		return toText(c, v)
	default:
		return toAny(v)
	}
}

func refuse(v value, why string, args ...any) error {
	return fmt.Errorf("%.60q %s", v.text, fmt.Sprintf(why, args...))
}

// toAny keeps the type that the message gave. A number that is no 64-bit
// integer goes as text, which keeps its digits.
func toAny(v value) (any, error) {
	if n, err := strconv.ParseInt(v.text, 10, 64); err == nil && v.form == jsonNumber {
		return n, nil
	} else if v.form == jsonBool {
		return v.text == "true", nil
	} else if v.form == rawBytes && !utf8.ValidString(v.text) {
		return []byte(v.text), nil
	}
	return v.text, checkUnicode(v)
}

var replacementWritten = regexp.MustCompile(`(?i)\x{fffd}|\\ufffd`)

// checkUnicode also finds half a surrogate pair, which a JSON parser replaces.
func checkUnicode(v value) error {
	if replaced := strings.Count(v.text, "\uFFFD"); !utf8.ValidString(v.text) ||
		v.form == jsonString && replaced > 0 && replaced > len(replacementWritten.FindAllStringIndex(v.json, -1)) {
		return refuse(v, "is not valid Unicode text; use a binary column")
	}
	return nil
}

// toLabels refuses what MySQL would take for a label's number, or in other letter case.
func toLabels(c *column, v value) (any, error) {
	given := []string{v.text}
	if c.set {
		given = strings.FieldsFunc(v.text, func(r rune) bool { return r == ',' })
	}
	if slices.ContainsFunc(given, func(label string) bool { return !slices.Contains(c.labels, label) }) {
		return nil, refuse(v, "is not among %.200q", c.labels)
	}
	return strings.Join(slices.DeleteFunc(slices.Clone(c.labels), func(label string) bool { return !slices.Contains(given, label) }), ","), nil
}

func toText(c *column, v value) (any, error) {
	if c.labels != nil {
		return toLabels(c, v)
	}
	if len(v.text) > c.length && utf8.RuneCountInString(v.text) > c.length || c.maxBytes > 0 && len(v.text) > c.maxBytes {
		return nil, refuse(v, "is too long for the column")
	}
	return v.text, errors.Join(checkUnicode(v), checkAffinity(c, v))
}

// checkAffinity refuses text such as 007, which SQLite would store as 7.
func checkAffinity(c *column, v value) error {
	if !c.numericAffinity {
		return nil
	}
	if d, isNumber := parseDecimal(strings.TrimSpace(v.text)); isNumber && (d.String() != v.text || !d.fitsInt64OrDouble()) {
		return refuse(v, "would be changed into a number; declare the column as TEXT")
	}
	return nil
}

func toBinary(c *column, v value) (any, error) {
	data := append([]byte{}, v.text...)
	if v.form == jsonString {
		var err error
		if data, err = base64.StdEncoding.DecodeString(v.text); err != nil {
			return nil, refuse(v, "is not base64, which a JSON string for a binary column must be")
		}
	}
	if c.length != unlimited && len(data) != c.length || c.maxBytes > 0 && len(data) > c.maxBytes {
		return nil, refuse(v, "has %d bytes, which is not the column's size", len(data))
	}
	return data, nil
}

func (t *table) toJSON(c *column, v value) (any, error) {
	document := v.json
	if document == "" {
		if document = string(selector.Document([]byte(v.text))); document == "" {
			return nil, refuse(v, "is not JSON")
		}
	}
	whole := value{text: document}
	if c.floating && !t.config.Round {
		for _, number := range numbersIn(document) {
			if d, ok := parseDecimal(number); !ok || !d.fitsInt64OrDouble() {
				return nil, refuse(value{text: number}, "would be rounded in a JSON column; use a text column, or set sink.sql.round")
			}
		}
	}
	return document, errors.Join(checkUnicode(whole), checkAffinity(c, whole))
}

// numbersIn returns the numbers of a valid JSON document, in one pass.
func numbersIn(document string) (numbers []string) {
	for i, inString := 0, false; i < len(document); i++ {
		switch c := document[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
		case !inString && (c == '-' || c >= '0' && c <= '9'):
			length := len(document[i:]) - len(strings.TrimLeft(document[i:], "0123456789+-.eE"))
			numbers, i = append(numbers, document[i:i+length]), i+length-1
		}
	}
	return numbers
}

var arrayEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// toArray writes a JSON array as a PostgreSQL array of one dimension.
func (t *table) toArray(c *column, v value) (any, error) {
	if v.form != jsonNested || v.text[0] != '[' {
		return nil, refuse(v, "is not a JSON array")
	}
	element := *c
	element.array = false
	var items []string
	for _, item := range gjson.Parse(v.text).Array() {
		converted, err := t.convert(&element, fromJSON(item))
		if err != nil {
			return nil, err
		}
		if data, ok := converted.([]byte); ok {
			converted = `\x` + hex.EncodeToString(data)
		}
		items = append(items, pick(converted == nil, "NULL", `"`+arrayEscapes.Replace(fmt.Sprint(converted))+`"`))
	}
	return "{" + strings.Join(items, ",") + "}", nil
}
