// Package publish turns lines of text into messages for a broker.
package publish

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"shaper/internal/selector"
	"shaper/internal/shaper"
)

const (
	maxLineBytes = 16 << 20
	// The limits of one batch.
	batchMessages = 1000
	batchBytes    = 4 << 20
)

var loneBracket = regexp.MustCompile(`^\s*[\[{]\s*$`)

// Broker takes messages.
type Broker interface {
	// Publish returns how many messages, from the first on, are confirmed.
	Publish(ctx context.Context, messages []shaper.Message) (int, error)
}

// Options says what goes with each line.
type Options struct {
	To       string             // the topic or subject; empty for the broker's choice
	Key      *selector.Selector // optional: the part of the line to use as the key
	Headers  []shaper.Header
	Progress func(published int) // optional
}

// Lines publishes each line that is not blank, and returns how many. An error
// names the line to resume from: all before it are published.
func Lines(ctx context.Context, in io.Reader, broker Broker, options Options) (published int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	batches := make(chan batch)
	// Not waited for: a read from a terminal or a pipe cannot be interrupted.
	go read(ctx, in, options, batches)
	for {
		var b batch
		select {
		case b = <-batches:
		case <-ctx.Done():
			return published, ctx.Err()
		}
		if len(b.messages) > 0 {
			n, err := broker.Publish(ctx, b.messages)
			published += n
			if err != nil {
				return published, fmt.Errorf("line %d: %w", b.lines[min(n, len(b.lines)-1)], err)
			}
			if options.Progress != nil {
				options.Progress(published)
			}
		}
		if errors.Is(b.err, io.EOF) {
			return published, nil
		} else if b.err != nil {
			return published, b.err
		}
	}
}

// batch is messages, their line numbers, and why reading stopped after them, if it did.
type batch struct {
	messages []shaper.Message
	lines    []int
	bytes    int
	err      error
}

// read hands a batch over when it is full, and before any read that might wait,
// so that a line from a slow pipe is published at once.
func read(ctx context.Context, in io.Reader, options Options, batches chan<- batch) {
	var b batch
	flush := func() {
		select {
		case batches <- b:
		case <-ctx.Done():
		}
		b = batch{}
	}
	lines := bufio.NewScanner(transform.NewReader(
		bufio.NewReaderSize(beforeRead{in, flush}, batchBytes/16), unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxLineBytes)
	number := 1
	for ; ctx.Err() == nil && lines.Scan(); number++ {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		if number == 1 && loneBracket.Match(lines.Bytes()) {
			b.err = errors.New("this looks like JSON spread over several lines; put each message on one, as with jq -c '.[]'")
			break
		}
		m := shaper.Message{Topic: options.To, Value: bytes.Clone(lines.Bytes()), Headers: options.Headers}
		if options.Key != nil {
			if m.Key = options.Key.Select(&m); m.Key == nil {
				b.err = fmt.Errorf("line %d: it has no %s to use as the key", number, options.Key)
				break
			}
		}
		b.messages, b.lines, b.bytes = append(b.messages, m), append(b.lines, number), b.bytes+len(m.Value)
		if len(b.messages) == batchMessages || b.bytes >= batchBytes {
			flush()
		}
	}
	switch err := lines.Err(); {
	case b.err != nil:
	case errors.Is(err, bufio.ErrTooLong):
		b.err = fmt.Errorf("line %d: it is longer than the limit of 16 MiB", number)
	case err != nil:
		b.err = fmt.Errorf("line %d: %w", number, err)
	default:
		b.err = io.EOF
	}
	flush()
}

// beforeRead is a reader that calls a function before each read.
type beforeRead struct {
	io.Reader
	call func()
}

func (r beforeRead) Read(p []byte) (int, error) {
	r.call()
	return r.Reader.Read(p)
}
