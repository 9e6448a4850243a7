package kafka

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"

	"shaper/internal/shaper"
)

const (
	// sessionTimeout is how long a crash goes unnoticed. Brokers refuse under 6 s.
	sessionTimeout = 8 * time.Second
	// leaseLength is how long after a heartbeat we count on still being a member.
	leaseLength       = 6 * time.Second
	heartbeatInterval = 500 * time.Millisecond
	// rebalanceTimeout leaves room for the sends in flight and the last commit.
	rebalanceTimeout = 45 * time.Second
	leaveTimeout     = 2 * time.Second
)

// member is one membership of the group.
type member struct {
	group  *kafka.ConsumerGroup
	hangUp context.CancelFunc // closes the group's connections
	last   *term              // holds its generation open until the next call of Next
}

// Next implements shaper.Source.
func (b *Broker) Next(ctx context.Context) (shaper.Term, error) {
	// Joining creates missing topics where the broker allows it, so look first.
	topics, err := b.sourceTopics(ctx)
	if err == nil && b.member == nil {
		b.member, err = b.join(ctx)
	}
	var t *term
	if err == nil {
		t, err = b.nextTerm(ctx, partitionIDs(topics))
	}
	if err != nil {
		b.leave()
		return nil, err
	}
	return t, nil
}

func (b *Broker) nextTerm(ctx context.Context, known map[string][]int) (*term, error) {
	m := b.member
	if m.last != nil {
		m.last.release()
		m.last = nil
	}
	generation, err := m.group.Next(ctx)
	for errors.Is(err, kafka.RebalanceInProgress) {
		generation, err = m.group.Next(ctx)
	}
	if err != nil {
		return nil, b.explain(fmt.Errorf("cannot join the group %q: %w", b.config.Group, err))
	}
	m.last = newTerm(b, generation, known)
	// The newcomer gives way. One that is about to read alone has no rival.
	if !b.stats.Joined.Load() && (len(m.last.owned) == 0 || b.balancer.replica.Shared) {
		if err := b.checkRivals(ctx); err != nil {
			return nil, err
		}
	}
	if err := m.last.open(ctx); err != nil {
		return nil, err
	}
	if len(m.last.partitions) == 0 {
		b.log.Info("standing by: another member of the group reads these topics", "group", b.config.Group)
	} else {
		b.balancer.lastLed.Store(uint32(generation.ID))
		b.log.Info("reading from Kafka", "group", b.config.Group, "topics", b.config.Topics, "partitions", m.last.ownedCount())
	}
	return m.last, nil
}

func (b *Broker) join(ctx context.Context) (*member, error) {
	// The group always tries its addresses in order, so start with those that are alive.
	cluster, err := b.metadata(ctx, b.config.Topics)
	if err != nil {
		return nil, err
	}
	var addresses []string
	for _, i := range rand.Perm(len(cluster.Brokers)) {
		addresses = append(addresses, net.JoinHostPort(cluster.Brokers[i].Host, strconv.Itoa(cluster.Brokers[i].Port)))
	}
	addresses = append(addresses, b.addresses()...)
	connected, hangUp := context.WithCancel(context.Background())
	group, err := kafka.NewConsumerGroup(kafka.ConsumerGroupConfig{
		ID:                b.config.Group,
		Brokers:           addresses,
		Topics:            b.config.Topics,
		GroupBalancers:    []kafka.GroupBalancer{b.balancer},
		SessionTimeout:    sessionTimeout,
		HeartbeatInterval: heartbeatInterval,
		RebalanceTimeout:  rebalanceTimeout,
		Dialer: &kafka.Dialer{
			ClientID:      clientID,
			Timeout:       requestTimeout,
			TLS:           b.config.TLS.Client(),
			SASLMechanism: b.sasl,
			DialFunc:      dialWithin(connected),
		},
	})
	if err != nil {
		hangUp()
		return nil, err
	}
	return &member{group: group, hangUp: hangUp}, nil
}

// leave ends the membership, if there is one, within leaveTimeout.
func (b *Broker) leave() {
	m := b.member
	if m == nil {
		return
	}
	b.member = nil
	defer m.hangUp()
	defer time.AfterFunc(leaveTimeout, m.hangUp).Stop()
	var closing sync.WaitGroup
	closing.Go(func() { _ = m.group.Close() }) // it never fails
	if m.last != nil {
		// Released any sooner, the group would rejoin before it leaves.
		<-m.last.ended
		m.last.release()
	}
	closing.Wait()
}

// dialWithin returns a dialer whose connections close when lifetime is done.
// The group has no other way to be interrupted, and sets no deadline for SASL.
func dialWithin(lifetime context.Context) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(lifetime, cancel)()
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		_ = conn.SetDeadline(time.Now().Add(requestTimeout)) // fails only if closed
		return boundConn{conn, context.AfterFunc(lifetime, func() { _ = conn.Close() })}, nil
	}
}

type boundConn struct {
	net.Conn
	unbind func() bool
}

func (c boundConn) Close() error {
	c.unbind()
	return c.Conn.Close()
}
