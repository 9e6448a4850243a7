package shaper

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// quietPeriod is the least time between two log lines with the same text.
const quietPeriod = 10 * time.Second

// QuietLog returns a logger that writes each message text at most once in ten
// seconds, so that trouble at any rate never becomes a line per message. A line
// carries the number of its repeats that were left out before it.
func QuietLog(log *slog.Logger) *slog.Logger {
	return slog.New(quietHandler{log.Handler(), &repeats{byText: map[string]repeat{}}})
}

type quietHandler struct {
	slog.Handler
	repeats *repeats
}

type repeats struct {
	mu     sync.Mutex
	byText map[string]repeat
}

type repeat struct {
	written time.Time
	omitted int
}

func (h quietHandler) Handle(ctx context.Context, record slog.Record) error {
	h.repeats.mu.Lock()
	last := h.repeats.byText[record.Message]
	quiet := record.Time.Sub(last.written) < quietPeriod
	if quiet {
		h.repeats.byText[record.Message] = repeat{last.written, last.omitted + 1}
	} else {
		h.repeats.byText[record.Message] = repeat{written: record.Time}
	}
	h.repeats.mu.Unlock()
	if quiet {
		return nil
	}
	if last.omitted > 0 {
		record.AddAttrs(slog.Int("repeats", last.omitted))
	}
	return h.Handler.Handle(ctx, record)
}

func (h quietHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return quietHandler{h.Handler.WithAttrs(attrs), h.repeats}
}

func (h quietHandler) WithGroup(name string) slog.Handler {
	return quietHandler{h.Handler.WithGroup(name), h.repeats}
}
