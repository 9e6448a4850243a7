package selector

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"shaper/internal/shaper"
)

// Template is text with {{selector}} placeholders.
type Template struct {
	// Text has one more element than Fields: the text around and between them.
	Text   []string
	Fields []Selector
}

var singleBraces = regexp.MustCompile(`\{([^{}]+)\}`)

// ParseTemplate reads a template. Its errors repeat only placeholders, since the
// text around them may be a secret.
func ParseTemplate(text string) (Template, error) {
	t, err := SplitTemplate(text)
	for _, match := range singleBraces.FindAllStringSubmatch(strings.Join(t.Text, "?"), -1) {
		if s, err := Parse(match[1]); err == nil {
			return Template{}, fmt.Errorf("a placeholder takes double braces; write {{%s}}", s)
		}
	}
	return t, err
}

// SplitTemplate is ParseTemplate for text in which {key} may mean something else.
func SplitTemplate(text string) (Template, error) {
	var t Template
	for {
		before, rest, found := strings.Cut(text, "{{")
		t.Text = append(t.Text, before)
		if !found {
			return t, nil
		}
		inside, after, closed := strings.Cut(rest, "}}")
		if !closed {
			return Template{}, errors.New("a placeholder opens with {{ but has no }}")
		}
		field, err := Parse(inside)
		if err != nil {
			return Template{}, fmt.Errorf("placeholder %d: %w", len(t.Fields)+1, err)
		}
		t.Fields = append(t.Fields, field)
		text = after
	}
}

// UnmarshalText is ParseTemplate for decoders.
func (t *Template) UnmarshalText(text []byte) (err error) {
	*t, err = ParseTemplate(string(text))
	return err
}

// Render fills the template, passing each value through escape.
// It fails if the message lacks a selected part.
func (t Template) Render(m *shaper.Message, escape func(string) string) (string, error) {
	if len(t.Fields) == 0 {
		return t.Text[0], nil
	}
	var out strings.Builder
	for i, field := range t.Fields {
		value := field.Select(m)
		if value == nil {
			return "", fmt.Errorf("the message has no %s", field)
		}
		out.WriteString(t.Text[i])
		out.WriteString(escape(string(value)))
	}
	out.WriteString(t.Text[len(t.Fields)])
	return out.String(), nil
}
