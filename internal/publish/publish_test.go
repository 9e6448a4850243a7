package publish

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"shaper/internal/selector"
	"shaper/internal/shaper"
)

// broker refuses the value "bad".
type broker struct {
	got   []string
	after func()
}

func (b *broker) Publish(_ context.Context, messages []shaper.Message) (int, error) {
	for i, m := range messages {
		if string(m.Value) == "bad" {
			return i, errors.New("refused")
		}
		b.got = append(b.got, string(m.Key)+string(m.Value))
	}
	if b.after != nil {
		b.after()
	}
	return len(messages), nil
}

func TestLinesAsPeopleSaveThem(t *testing.T) {
	for name, text := range map[string]string{
		"clean":             "a\n b\n",
		"no last newline":   "a\n b",
		"CRLF and a BOM":    "\uFEFFa\r\n b\r\n",
		"blank lines":       "\n\na\n \t\n b\n\n",
		"UTF-16 with a BOM": "\xff\xfea\x00\r\x00\n\x00 \x00b\x00",
	} {
		var b broker
		if n, err := Lines(t.Context(), strings.NewReader(text), &b, Options{}); n != 2 || err != nil || !slices.Equal(b.got, []string{"a", " b"}) {
			t.Errorf("%s: %d, %v, %q", name, n, err, b.got)
		}
	}
}

func TestAnErrorNamesTheLineToResumeFrom(t *testing.T) {
	key, _ := selector.Parse("json.k")
	many := strings.Repeat(`{"k":1}`+"\n\n", 1500)
	for want, test := range map[string]struct {
		last string
		key  *selector.Selector
	}{
		"line 3001: refused":                               {"bad", nil},
		"line 3001: it has no json.k to use as the key":    {"{}", &key},
		"line 3001: it is longer than the limit of 16 MiB": {strings.Repeat("x", maxLineBytes+1), nil},
	} {
		var b broker
		n, err := Lines(t.Context(), strings.NewReader(many+test.last+"\n"+many), &b, Options{Key: test.key})
		if n != 1500 || len(b.got) != n || fmt.Sprint(err) != want {
			t.Errorf("%d published, %d stored, %v; want %s", n, len(b.got), err, want)
		}
	}
}

func TestALineFromASlowPipeGoesAtOnce(t *testing.T) {
	in, out := io.Pipe()
	b := broker{after: func() { _ = out.Close() }} // the input ends only once the line is published
	go fmt.Fprintln(out, "one")
	if n, err := Lines(t.Context(), in, &b, Options{}); n != 1 || err != nil {
		t.Error(n, err)
	}
}

func TestIndentedJSONIsRefused(t *testing.T) {
	if n, err := Lines(t.Context(), strings.NewReader("[\r\n  {},\r\n  {}\r\n]"), new(broker), Options{}); n != 0 || !strings.Contains(fmt.Sprint(err), "jq -c") {
		t.Error(n, err)
	}
}
