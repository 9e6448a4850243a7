// Package selector picks a part of a message, and fills templates with such parts.
package selector

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"shaper/internal/shaper"
)

// Kind is the part of a message that a Selector reads.
type Kind string

// The kinds. Header and JSON take a name or a path after a dot.
const (
	Value     Kind = "value"
	Key       Kind = "key"
	ID        Kind = "id"
	Topic     Kind = "topic"
	Partition Kind = "partition"
	Offset    Kind = "offset"
	Timestamp Kind = "timestamp"
	Header    Kind = "header"
	JSON      Kind = "json"
)

// Selector is a parsed selector, such as key or json.customer.id.
type Selector struct {
	Kind Kind
	arg  string // the header name or JSON path, as written
	path string // arg in gjson's syntax
	name string // if set, a top-level field to look for in other letter case too
}

// Parse reads a selector.
func Parse(text string) (Selector, error) {
	word, arg, dotted := strings.Cut(strings.TrimSpace(text), ".")
	s := Selector{Kind: Kind(strings.ToLower(word)), arg: arg}
	switch s.Kind {
	case Value, Key, ID, Topic, Partition, Offset, Timestamp:
		if !dotted {
			return s, nil
		}
	case Header:
		if arg != "" {
			return s, nil
		}
	case JSON:
		steps := splitPath(arg)
		if slices.Contains(steps, "") {
			return Selector{}, errors.New("a JSON path is field names and array indexes joined by dots, such as json.items.0.sku")
		}
		for i, step := range steps {
			steps[i] = gjson.Escape(step) // so that no name is taken for a query
		}
		s.path = strings.Join(steps, ".")
		return s, nil
	}
	return Selector{}, errors.New("not a selector; use value, key, id, topic, partition, offset, timestamp, header.NAME or json.PATH")
}

// splitPath splits at dots. A dot inside a name is written \.
func splitPath(path string) []string {
	var steps []string
	for _, piece := range strings.Split(path, ".") {
		if last := len(steps) - 1; last >= 0 && strings.HasSuffix(steps[last], `\`) {
			steps[last] = strings.TrimSuffix(steps[last], `\`) + "." + piece
		} else {
			steps = append(steps, piece)
		}
	}
	return steps
}

// UnmarshalText is Parse for decoders.
func (s *Selector) UnmarshalText(text []byte) (err error) {
	*s, err = Parse(string(text))
	return err
}

func (s Selector) String() string {
	if s.arg == "" {
		return string(s.Kind)
	}
	return fmt.Sprintf("%s.%s", s.Kind, s.arg)
}

// Select returns the selected part as text, or nil if the message has no such
// part or it is null. The result must not be changed.
func (s Selector) Select(m *shaper.Message) []byte {
	switch s.Kind {
	case Value:
		return m.Value
	case Key:
		return m.Key
	case ID:
		return []byte(m.ID)
	case Topic:
		return []byte(m.Topic)
	case Partition:
		return position(int64(m.Partition))
	case Offset:
		return position(m.Offset)
	case Timestamp:
		return m.Time.UTC().AppendFormat(nil, time.RFC3339Nano)
	case Header:
		value, _ := m.Header(s.arg)
		return value
	default:
		switch field := s.In(gjson.ParseBytes(Document(m.Value))); field.Type {
		case gjson.Null:
			return nil
		case gjson.String:
			return []byte(field.Str)
		default:
			return []byte(field.Raw) // a number keeps every digit
		}
	}
}

func position(n int64) []byte {
	if n == shaper.None {
		return nil
	}
	return strconv.AppendInt(nil, n, 10)
}

// Field returns the selector of a top-level JSON field, in any letter case.
func Field(name string) Selector {
	return Selector{Kind: JSON, arg: strings.ReplaceAll(name, ".", `\.`), path: gjson.Escape(name), name: name}
}

// In returns what a JSON selector finds in a parsed Document.
func (s Selector) In(document gjson.Result) gjson.Result {
	found := document.Get(s.path)
	if !found.Exists() && s.name != "" {
		document.ForEach(func(name, field gjson.Result) bool {
			if strings.EqualFold(name.Str, s.name) {
				found = field
			}
			return !found.Exists()
		})
	}
	return found
}
