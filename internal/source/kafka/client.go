// Package kafka reads from Apache Kafka, and keeps dead letters there.
//
// kafka-go's ConsumerGroup does the membership and its Transport the requests.
// Its Reader is not used: it hides revocation, delivers aborted records, and
// panics on the empty batches that compaction leaves.
//
// A record goes: fetcher → partition's queue of raw batches → feeder → bucket.
// Acknowledgements go to the partition's progress, which the term commits.
package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"

	"shaper/internal/config"
	"shaper/internal/shaper"
)

const (
	clientID       = "shaper"
	requestTimeout = 10 * time.Second
	// The transport learns of a new leader only when its metadata expires.
	metadataTTL = 3 * time.Second
)

// Broker implements shaper.Source and shaper.DeadLetters.
type Broker struct {
	config        *config.Kafka
	dead          config.DeadLetter
	lanes         []config.Lane
	overflowTopic string // empty unless tenants are diverted
	decode        Decoder
	stats         *shaper.Stats
	log           *slog.Logger
	quiet         *slog.Logger

	sasl      sasl.Mechanism
	transport *kafka.Transport
	client    *kafka.Client
	publisher *kafka.Writer
	states    states
	fetched   volume

	// Only Backlog touches these.
	retention   map[string]retention // by topic
	retentionAt time.Time

	// Only Next and Close touch these.
	balancer *balancer
	member   *member
}

// Decoder changes a message before it enters the bucket. It fails only when ctx is done.
type Decoder func(ctx context.Context, m *shaper.Message) error

// New returns a Broker. It connects on first use. The decoder is optional.
func New(whole *config.Config, decode Decoder, stats *shaper.Stats, log *slog.Logger) (*Broker, error) {
	c := whole.Source.Kafka
	b := &Broker{config: c, dead: whole.DeadLetter, decode: decode, stats: stats, log: log, quiet: shaper.QuietLog(log), balancer: &balancer{replica: whole.Replica()}}
	b.lanes = whole.Lanes
	known := append(b.deadTopics(c.Topics), c.Topics...)
	if whole.Limit.Diverts() {
		b.overflowTopic = slices.Min(c.Topics) + "." + c.Group + ".overflow"
		known = append(known, b.overflowTopic)
	}
	var err error
	if b.sasl, err = mechanism(c.SASL); err != nil {
		return nil, err
	}
	b.transport = &kafka.Transport{
		ClientID:       clientID,
		TLS:            c.TLS.Client(),
		SASL:           b.sasl,
		MetadataTTL:    metadataTTL,
		MetadataTopics: known,
	}
	b.client = &kafka.Client{Addr: kafka.TCP(b.addresses()...), Transport: b.transport, Timeout: requestTimeout}
	b.publisher = b.newWriter()
	return b, nil
}

func mechanism(c *config.SASL) (sasl.Mechanism, error) {
	switch {
	case c == nil:
		return nil, nil //nolint:nilnil // kafka-go takes nil for no SASL
	case c.Mechanism == "plain":
		return plain.Mechanism{Username: c.Username, Password: c.Password.Reveal()}, nil
	}
	algorithm := map[string]scram.Algorithm{"scram-sha-256": scram.SHA256, "scram-sha-512": scram.SHA512}[c.Mechanism]
	m, err := scram.Mechanism(algorithm, c.Username, c.Password.Reveal())
	if err != nil {
		// The library's error quotes the password.
		return nil, errors.New("the SASL username or password has a character that SCRAM does not allow")
	}
	return m, nil
}

func (b *Broker) addresses() []string {
	addresses := make([]string, len(b.config.Brokers))
	for i, a := range b.config.Brokers {
		addresses[i] = string(a)
	}
	return addresses
}

// Close leaves the group and closes the connections.
func (b *Broker) Close() error {
	b.leave()
	defer b.transport.CloseIdleConnections()
	return b.publisher.Close()
}

// Check reaches the brokers, the topics and the group, and changes nothing.
func (b *Broker) Check(ctx context.Context) (string, error) {
	topics, err := b.sourceTopics(ctx)
	if err != nil {
		return "", err
	}
	var found []string
	for _, topic := range topics {
		found = append(found, fmt.Sprintf("%s (%d partitions)", topic.Name, len(topic.Partitions)))
	}
	// A new cluster needs a moment to elect a coordinator.
	err = retry(ctx, func() error {
		_, err := b.committed(ctx, b.config.Group, partitionIDs(topics))
		return err
	})
	return fmt.Sprintf("Kafka has %s for group %s", strings.Join(found, ", "), b.config.Group), err
}

var errNoTopic = errors.New("does not exist; correct the name or create the topic, as shaper never creates a source topic")

// sourceTopics returns the configured topics, or an error if one is unusable.
func (b *Broker) sourceTopics(ctx context.Context) ([]kafka.Topic, error) {
	topics, err := b.topics(ctx, b.config.Topics)
	var errs []error
	for _, topic := range topics {
		if errors.Is(topic.Error, kafka.UnknownTopicOrPartition) {
			errs = append(errs, shaper.SetupErrorf("topic %q %w", topic.Name, errNoTopic))
		} else if topic.Error != nil {
			errs = append(errs, b.explain(fmt.Errorf("topic %q: %w", topic.Name, topic.Error)))
		}
	}
	return topics, errors.Join(append(errs, err)...)
}

// topics reads the transport's cache, and never creates a topic.
func (b *Broker) topics(ctx context.Context, names []string) ([]kafka.Topic, error) {
	metadata, err := b.metadata(ctx, names)
	if err != nil {
		return nil, err
	}
	return metadata.Topics, nil
}

func (b *Broker) metadata(ctx context.Context, topics []string) (*kafka.MetadataResponse, error) {
	// The transport tries one address at a time, and that broker may be frozen.
	for deadline := time.Now().Add(2 * requestTimeout); ; {
		metadata, err := b.client.Metadata(ctx, &kafka.MetadataRequest{Topics: topics})
		if err == nil {
			return metadata, nil
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) || len(b.config.Brokers) == 1 || time.Now().After(deadline) || !shaper.Sleep(ctx, fetchPause) {
			return nil, b.explain(fmt.Errorf("connecting to Kafka at %s: %w", b.client.Addr, cmp.Or(errors.Unwrap(err), err)))
		}
	}
}

func partitionIDs(topics []kafka.Topic) map[string][]int {
	ids := map[string][]int{}
	for _, topic := range topics {
		for _, p := range topic.Partitions {
			ids[topic.Name] = append(ids[topic.Name], p.ID)
		}
	}
	return ids
}

// explain adds the fix to an error that has a usual one, and marks those that
// waiting will not cure.
func (b *Broker) explain(err error) error {
	code, _ := errors.AsType[kafka.Error](err)
	var fix string
	switch {
	case slices.Contains([]kafka.Error{kafka.SASLAuthenticationFailed, kafka.UnsupportedSASLMechanism, kafka.IllegalSASLState}, code):
		fix = "check source.kafka.sasl"
	case code == kafka.TopicAuthorizationFailed:
		fix = "grant Read and Describe on the source topics, and Create, Write, Read and Describe on the dead-letter and overflow topics"
	case code == kafka.GroupAuthorizationFailed:
		fix = fmt.Sprintf("grant Read on the group %q, and on the prefix %q", b.config.Group, b.sideGroup(""))
	case code == kafka.InconsistentGroupProtocol:
		fix = fmt.Sprintf("another program uses the group %q; give shaper its own in source.kafka.group", b.config.Group)
	case shaper.IsTLSError(err) || strings.Contains(fmt.Sprint(err), "expecting TLS"): // kafka-go has no type for it
		fix = "check source.kafka.tls, with cert_file if the broker wants a client certificate"
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%w (if this persists, check that tls and sasl match the broker's listener)", err)
	default:
		return err
	}
	return shaper.SetupErrorf("%w; %s", err, fix)
}

// retry calls f until it succeeds, fails for good, or ctx is done.
func retry(ctx context.Context, f func() error) error {
	for failures := 1; ; failures++ {
		err := f()
		code, isKafka := errors.AsType[kafka.Error](err)
		_, isNetwork := errors.AsType[*net.OpError](err)
		passing := isKafka && code.Temporary() || isNetwork || errors.Is(err, io.ErrUnexpectedEOF)
		if !passing || !shaper.Sleep(ctx, shaper.Backoff(failures, 50*time.Millisecond, time.Second)) {
			return err
		}
	}
}
