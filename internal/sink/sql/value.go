package sql

import (
	"github.com/tidwall/gjson"

	"shaper/internal/selector"
	"shaper/internal/shaper"
)

// form is what a message says about the type of a value.
type form int

const (
	absent form = iota
	null
	rawBytes // a key, a header or a whole value
	jsonString
	jsonNumber
	jsonBool
	jsonNested
	brokerTime // the message's timestamp
)

// value is a part of a message.
type value struct {
	form form
	text string // a string's content, or else the value as written
	json string // as written, if it came from JSON
}

func fromJSON(field gjson.Result) value {
	v := value{text: field.Raw, json: field.Raw}
	switch field.Type {
	case gjson.Null:
		if field.Exists() {
			v.form = null
		}
	case gjson.String:
		v.form, v.text = jsonString, field.Str
	case gjson.Number:
		v.form = jsonNumber
	case gjson.True, gjson.False:
		v.form = jsonBool
	case gjson.JSON:
		v.form = jsonNested
	}
	return v
}

// partOf serves the selectors other than JSON.
func partOf(m *shaper.Message, from selector.Selector) value {
	part := from.Select(m)
	v := value{form: rawBytes, text: string(part)}
	switch {
	case part == nil && from.Kind == selector.Header:
		v.form = absent
	case part == nil:
		v.form = null
	case from.Kind == selector.Partition || from.Kind == selector.Offset:
		v.form, v.json = jsonNumber, v.text
	case from.Kind == selector.Timestamp:
		v.form = brokerTime
	}
	return v
}
