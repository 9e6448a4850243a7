package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"shaper/internal/deadletter"
	"shaper/internal/shaper"
)

// Dead letters go to a stream of their own, under subjects that no source stream
// can also capture: the server refuses overlapping streams. `shaper dlq replay`
// appends a marker. The reader sends the letters ahead of the last marker again,
// and deletes each once it is settled.
const (
	deadSubjectRoot = ownSubjectRoot + "dlq."
	replayPoll      = time.Second
)

func (b *Broker) pipeline() (stream, durable string) {
	return cmp.Or(b.stream, "CORE"), b.config.Durable
}

func (b *Broker) deadStream() string {
	stream, durable := b.pipeline()
	return cmp.Or(b.config.DeadLetter.Stream, stream+"_"+durable+"_DLQ")
}

func (b *Broker) deadSubjects() string { return deadSubjectRoot + b.deadStream() + ".>" }

// deadSubject takes "letter" or "replay".
func (b *Broker) deadSubject(kind string) string {
	stream, durable := b.pipeline()
	return deadSubjectRoot + strings.Join([]string{b.deadStream(), stream, durable, kind}, ".")
}

// Store implements shaper.DeadLetters.
func (b *Broker) Store(ctx context.Context, letter shaper.DeadLetter) error {
	err := b.ensureDeadStream(ctx)
	if err == nil {
		headers := deadletter.Letter{DeadLetter: letter, Consumer: b.config.Durable}.Encode()
		_, err = b.js.PublishMsg(ctx, fromMessage(b.deadSubject("letter"), headers, letter.Value))
	}
	if errors.Is(err, nats.ErrMaxPayload) {
		err = fmt.Errorf("%w; raise the server's max_payload by 4 kB, for the headers of a dead letter", err)
	}
	if err == nil {
		return nil
	}
	b.deadStreamExists.Store(false)
	if b.config.Core { // plain NATS may well have no JetStream
		return fmt.Errorf("%w, as stream %q did not take it: %w", shaper.ErrDropped, b.deadStream(), err)
	}
	return b.explain(fmt.Errorf("stream %q: %w", b.deadStream(), err))
}

func (b *Broker) ensureDeadStream(ctx context.Context) error {
	if b.deadStreamExists.Load() {
		return nil
	}
	stream, err := b.js.Stream(ctx, b.deadStream())
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = b.createDeadStream(ctx)
	}
	if err != nil {
		return err
	}
	if !slices.Contains(stream.CachedInfo().Config.Subjects, b.deadSubjects()) {
		return fmt.Errorf("it does not capture our dead letters; add the subject %s to it", b.deadSubjects())
	}
	b.deadStreamExists.Store(true)
	return nil
}

func (b *Broker) createDeadStream(ctx context.Context) (jetstream.Stream, error) {
	settings := jetstream.StreamConfig{
		Name: b.deadStream(), Description: "dead letters of shaper",
		Subjects: []string{b.deadSubjects()}, Discard: jetstream.DiscardNew,
	}
	if !b.config.Core {
		source, err := b.js.Stream(ctx, b.stream)
		if err != nil {
			return nil, err
		}
		settings.Replicas = source.CachedInfo().Config.Replicas
	}
	stream, err := b.js.CreateStream(ctx, settings)
	if err != nil {
		return nil, fmt.Errorf("cannot create it, so please do, with the subject %s: %w", b.deadSubjects(), err)
	}
	b.quiet.Info("created the dead-letter stream", "stream", b.deadStream())
	return stream, nil
}

// scan visits the letters from one sequence to before another.
func (b *Broker) scan(ctx context.Context, stream jetstream.Stream, from, end uint64, visit func(uint64, deadletter.Letter) error) error {
	for from < end {
		msg, err := stream.GetMsg(ctx, from, jetstream.WithGetMsgSubject(b.deadSubject("letter")))
		if errors.Is(err, jetstream.ErrMsgNotFound) || err == nil && msg.Sequence >= end {
			return nil
		} else if err != nil {
			return err
		}
		from = msg.Sequence + 1
		letter, err := decodeLetter(msg.Subject, msg.Header, msg.Data)
		if err == nil {
			err = visit(msg.Sequence, letter)
		}
		if err != nil && !errors.Is(err, deadletter.ErrForeign) {
			return err
		}
	}
	return nil
}

func decodeLetter(subject string, header nats.Header, data []byte) (deadletter.Letter, error) {
	stored := toMessage(subject, header, data)
	// These are the server's: the original ones were stored under other names.
	stored.Headers = slices.DeleteFunc(stored.Headers, func(h shaper.Header) bool { return strings.HasPrefix(h.Name, "Nats-") })
	return deadletter.Decode(&stored)
}

// withDeadStream calls f, unless there are no dead letters yet.
func (b *Broker) withDeadStream(ctx context.Context, f func(jetstream.Stream) error) error {
	if err := b.connect(ctx, false); err != nil {
		return err
	}
	if !b.config.Core {
		if _, err := b.openStream(ctx); err != nil {
			return b.explain(err)
		}
	}
	stream, err := b.js.Stream(ctx, b.deadStream())
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	} else if err != nil {
		return b.explain(fmt.Errorf("stream %q: %w", b.deadStream(), err))
	}
	return b.explain(f(stream))
}

// DeadLetters calls visit for each dead letter that has not been replayed.
func (b *Broker) DeadLetters(ctx context.Context, visit func(deadletter.Letter) error) error {
	return b.withDeadStream(ctx, func(stream jetstream.Stream) error {
		return b.scan(ctx, stream, 1, math.MaxUint64, func(_ uint64, letter deadletter.Letter) error { return visit(letter) })
	})
}

// Replay asks whichever process is reading to send all present dead letters again.
func (b *Broker) Replay(ctx context.Context) error {
	return b.withDeadStream(ctx, func(jetstream.Stream) error {
		_, err := b.js.Publish(ctx, b.deadSubject("replay"), nil)
		return err
	})
}

// replayWhenAsked watches for markers until ctx is done.
func (b *Broker) replayWhenAsked(ctx context.Context, bucket *shaper.Bucket) {
	next := uint64(1)
	for alive := true; alive; alive = shaper.Sleep(ctx, replayPoll) {
		stream, err := b.js.Stream(ctx, b.deadStream())
		if errors.Is(err, jetstream.ErrStreamNotFound) || err == nil && stream.CachedInfo().State.LastSeq+1 < next {
			next = 1 // the stream starts over
		}
		if err != nil {
			continue
		}
		marker, err := stream.GetLastMsgForSubject(ctx, b.deadSubject("replay"))
		if err != nil || marker.Sequence <= next {
			continue
		}
		err = b.scan(ctx, stream, next, marker.Sequence, func(sequence uint64, letter deadletter.Letter) error {
			b.quiet.Info("replaying dead letters")
			letter.Receipt, next = replayed{b, stream, sequence}, sequence+1
			return bucket.Replay(ctx, letter.Message)
		})
		if err == nil {
			next = marker.Sequence
		} else if ctx.Err() == nil {
			b.quiet.Error("cannot replay dead letters; retrying", "error", err)
		}
	}
}

// replayed is the receipt of a dead letter that is being sent again.
type replayed struct {
	*Broker
	letters  jetstream.Stream
	sequence uint64
}

func (r replayed) Ack() {
	if err := r.letters.DeleteMsg(context.Background(), r.sequence); err != nil {
		r.quiet.Warn("cannot delete a replayed dead letter; it will be replayed again after a restart", "error", err)
	}
}
