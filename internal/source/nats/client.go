// Package nats reads from NATS, and keeps dead letters in JetStream.
//
// A JetStream message goes: pull request → holding, which keeps it alive →
// bucket. A lease in a key-value bucket lets one process read at a time.
package nats

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"shaper/internal/config"
	"shaper/internal/shaper"
)

const (
	requestTimeout = 5 * time.Second
	// closeTimeout bounds each step of stopping, should the server be gone.
	closeTimeout = 1500 * time.Millisecond
)

// Options is what a Broker needs to know.
type Options struct {
	*config.NATS
	DeadLetter config.DeadLetter
	// Ordered makes a reader wait for what its predecessor held, to keep key order.
	Ordered bool
	Replica config.Replica
	Lanes   []config.Lane
	// Diverts adds the overflow stream as the last lane.
	Diverts bool
}

// Broker implements shaper.Source and shaper.DeadLetters.
type Broker struct {
	config Options
	stats  *shaper.Stats
	log    *slog.Logger
	quiet  *slog.Logger
	id     string // of this process, in the lease

	// These change only between terms. What is called at other times goes through jetStream.
	replacing sync.RWMutex
	embedded  *embedded // nil unless this process runs the server
	conn      *nats.Conn
	js        jetstream.JetStream
	stream    string  // config.Stream, or the one found by subject
	feeds     []*feed // by lane

	deadStreamExists atomic.Bool
}

// New returns a Broker. It connects on first use.
func New(options Options, stats *shaper.Stats, log *slog.Logger) *Broker {
	return &Broker{config: options, stats: stats, log: log, quiet: shaper.QuietLog(log), id: nuid.Next(), stream: options.Stream}
}

// Next implements shaper.Source.
func (b *Broker) Next(ctx context.Context) (shaper.Term, error) {
	if err := b.connect(ctx, true); err != nil {
		return nil, err
	}
	if b.config.Core {
		return &subscriber{Broker: b}, nil
	}
	stream, err := b.openStream(ctx)
	if err != nil {
		return nil, b.explain(err)
	}
	t := &term{Broker: b}
	for _, f := range b.feedsOf(stream) {
		r, err := b.newReader(ctx, f, stream)
		if err != nil {
			return nil, b.explain(err)
		}
		t.readers = append(t.readers, r)
	}
	if t.lease, err = b.acquireLease(ctx, stream.CachedInfo().Config, func() bool { return t.mayBeInUse(ctx) }); err != nil {
		return nil, b.explain(err)
	}
	for _, r := range t.readers {
		if !r.inherits {
			continue
		}
		if err := r.ensureConsumer(ctx, stream); err != nil {
			t.release(nil)
			return nil, b.explain(err)
		}
	}
	return t, nil
}

// Check reaches the server and the stream, and changes nothing.
func (b *Broker) Check(ctx context.Context) (string, error) {
	if e := b.config.Embedded; e != nil {
		return checkEmbedded(ctx, e)
	}
	if err := b.connect(ctx, false); err != nil {
		return "", err
	}
	server := fmt.Sprintf("NATS %s at %s", b.conn.ConnectedServerVersion(), b.conn.ConnectedAddr())
	if b.config.Core {
		return server + " accepts us; core delivery is at most once", nil
	}
	stream, err := b.openStream(ctx)
	if err != nil {
		return "", b.explain(err)
	}
	summary := fmt.Sprintf("%s has stream %s with %d messages", server, b.stream, stream.CachedInfo().State.Msgs)
	for _, f := range b.feedsOf(stream) {
		if f.overflow {
			continue
		}
		state := "exists"
		if err = f.findConsumer(ctx, stream); errors.Is(err, jetstream.ErrConsumerNotFound) {
			state, err = "will be created", f.checkCreatable(ctx, stream)
		}
		if summary += fmt.Sprintf("; consumer %s %s", f.durable, state); err != nil {
			break
		}
	}
	return summary, b.explain(err)
}

// Close closes the connection, and stops the embedded server.
func (b *Broker) Close() error {
	if b.conn != nil {
		b.conn.Close()
	}
	if b.embedded != nil {
		return b.embedded.stop()
	}
	return nil
}

// connect makes the first connection, which the client then keeps up for ever.
// If another process runs the embedded server, it is used unless mustHost is set.
func (b *Broker) connect(ctx context.Context, mustHost bool) error {
	if b.conn != nil && !b.conn.IsClosed() {
		return nil
	}
	urls := make([]string, len(b.config.URL))
	for i, url := range b.config.URL {
		urls[i] = url.Reveal()
	}
	if b.config.Embedded != nil {
		url, err := b.embeddedURL(ctx, mustHost)
		if errors.Is(err, errDataInUse) {
			return err
		} else if err != nil {
			return shaper.SetupError{Err: err}
		}
		urls = []string{url}
	}
	options, err := b.connectOptions()
	if err != nil {
		return shaper.SetupError{Err: err}
	}
	conn, err := nats.Connect(strings.Join(urls, ","), options...)
	if err != nil {
		return b.explain(fmt.Errorf("cannot connect to NATS at %s: %w", hostsOf(urls), err))
	}
	b.replacing.Lock()
	defer b.replacing.Unlock()
	b.conn = conn
	b.js, err = jetstream.New(conn, jetstream.WithDefaultTimeout(requestTimeout), jetstream.WithPublishAsyncTimeout(publishTimeout))
	return err
}

func (b *Broker) jetStream() jetstream.JetStream {
	b.replacing.RLock()
	defer b.replacing.RUnlock()
	return b.js
}

// hostsOf leaves out the credentials.
func hostsOf(urls []string) string {
	hosts := make([]string, len(urls))
	for i, url := range urls {
		hosts[i] = url[strings.LastIndex(url, "@")+1:]
	}
	return strings.Join(hosts, ", ")
}

func (b *Broker) connectOptions() ([]nats.Option, error) {
	options := []nats.Option{
		nats.Name("shaper"),
		nats.NoEcho(), // or a wide subscription would count as a responder to our requests
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(500 * time.Millisecond),
		nats.PingInterval(3 * time.Second), // by default a dead link takes minutes to notice
		nats.FlusherTimeout(requestTimeout),
		nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { b.quiet.Warn("lost the connection to NATS; reconnecting", "error", err) }),
		nats.ReconnectHandler(func(c *nats.Conn) { b.quiet.Info("reconnected to NATS", "server", c.ConnectedAddr()) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			b.quiet.Warn("NATS reports an error", "error", err)
		}),
	}
	c := b.config
	if c.TLS != nil {
		options = append(options, nats.Secure(c.TLS.Client()))
	}
	switch {
	case c.CredsFile != "":
		options = append(options, nats.UserCredentials(string(c.CredsFile)))
	case c.NKeyFile != "":
		option, err := nats.NkeyOptionFromSeed(string(c.NKeyFile))
		if err != nil {
			return nil, fmt.Errorf("source.nats.nkey_file: %w", err)
		}
		options = append(options, option)
	case c.Token.Reveal() != "":
		options = append(options, nats.Token(c.Token.Reveal()))
	case c.Username != "":
		options = append(options, nats.UserInfo(c.Username, c.Password.Reveal()))
	}
	return options, nil
}

// explain adds the fix to an error that has a usual one, and marks those that
// waiting will not cure.
func (b *Broker) explain(err error) error {
	var fix string
	switch js := b.jetStream(); {
	case errors.Is(err, nats.ErrAuthorization) || errors.Is(err, nats.ErrAuthExpired):
		fix = "check the credentials in source.nats"
	case shaper.IsTLSError(err) || errors.Is(err, nats.ErrSecureConnWanted):
		fix = "check source.nats.tls"
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) ||
		errors.Is(err, nats.ErrNoResponders):
		fix = "enable JetStream on the server (nats-server -js), or set core: true to accept at-most-once delivery"
	case errors.Is(err, context.DeadlineExceeded) && js != nil && errors.Is(js.Conn().LastError(), nats.ErrPermissionViolation):
		// The server does not answer a request that it forbids.
		fix = fmt.Sprintf("%v; grant the permissions in docs/brokers.md", js.Conn().LastError())
	default:
		return err
	}
	return shaper.SetupError{Err: fmt.Errorf("%w; %s", err, fix)}
}

func setupErrorf(format string, args ...any) error {
	return shaper.SetupError{Err: fmt.Errorf(format, args...)}
}

// toMessage leaves the id, the offset and the time to the caller.
func toMessage(subject string, header nats.Header, data []byte) shaper.Message {
	m := shaper.Message{Topic: subject, Partition: shaper.None, Offset: shaper.None, Value: data}
	if data == nil {
		m.Value = []byte{} // NATS has no tombstones
	}
	for name, values := range header {
		for _, value := range values {
			m.Headers = append(m.Headers, shaper.Header{Name: name, Value: []byte(value)})
		}
	}
	return m
}

func fromMessage(subject string, headers []shaper.Header, data []byte) *nats.Msg {
	msg := nats.NewMsg(subject)
	msg.Data = data
	for _, h := range headers {
		msg.Header.Add(h.Name, string(h.Value))
	}
	return msg
}
