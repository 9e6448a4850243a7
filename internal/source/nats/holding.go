package nats

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"shaper/internal/shaper"
)

// What we tell the server about a delivery, on its reply subject.
var (
	ackDone       = []byte("+ACK")
	ackInProgress = []byte("+WPI")
	ackHandBack   = []byte("-NAK")
)

const ackGathering = 5 * time.Millisecond

// delivery is a JetStream message that we have not settled.
type delivery struct {
	shaper.Message
	holding  *holding
	sequence uint64
	reply    string
	last     bool      // the consumer's max_deliver allows no other
	touched  time.Time // when the server last restarted its ack_wait
}

// holding is the deliveries between their arrival and their acknowledgement.
// The server's ack_wait runs while they wait in the bucket, so it keeps them alive.
type holding struct {
	conn       *nats.Conn
	maxDeliver int
	letters    bool // the messages are in the format of dead letters

	someDone shaper.Signal

	mu         sync.Mutex
	done       []*delivery // and not yet acknowledged
	bySequence map[uint64]*delivery
	lastAck    string // a reply subject
	spent      int    // handed back on their last delivery
}

// add returns nil for a message that is held already.
func (h *holding) add(msg *nats.Msg, meta *nats.MsgMetadata) *delivery {
	sequence := meta.Sequence.Stream
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.bySequence[sequence] != nil {
		return nil // acknowledging either copy settles both
	}
	d := &delivery{Message: toMessage(msg.Subject, msg.Header, msg.Data), holding: h, sequence: sequence, reply: msg.Reply, touched: time.Now()}
	// The timestamp tells this stream from an earlier one of the same name.
	d.ID = meta.Stream + ":" + strconv.FormatUint(sequence, 10) + ":" + strconv.FormatInt(meta.Timestamp.UnixMilli(), 10)
	d.Offset, d.Time, d.Receipt = int64(sequence), meta.Timestamp, d
	if h.letters {
		if letter, err := decodeLetter(msg.Subject, msg.Header, msg.Data); err == nil { // anything else goes as it is
			d.Message = *letter.Message
			d.Receipt = d
		}
	}
	d.last = h.maxDeliver > 0 && meta.NumDelivered >= uint64(h.maxDeliver)
	h.bySequence[sequence] = d
	return d
}

// Ack implements shaper.Receipt. One that is lost only causes a repeat.
func (d *delivery) Ack() {
	h := d.holding
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.done = append(h.done, d); len(h.done) == 1 {
		h.someDone.Raise()
	}
}

// acknowledge tells the server of the deliveries that are done.
func (h *holding) acknowledge() {
	h.mu.Lock()
	done := h.done
	h.done = nil
	h.mu.Unlock()
	for _, d := range done {
		_ = h.conn.Publish(d.reply, ackDone)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, d := range done {
		delete(h.bySequence, d.sequence)
		h.lastAck = d.reply
	}
}

// keepAcknowledging lets acknowledgements gather, since a write for each costs us
// and the server more than the rest of a message's handling.
func (h *holding) keepAcknowledging(ctx context.Context) {
	for {
		select {
		case <-h.someDone:
			shaper.Sleep(ctx, ackGathering)
			h.acknowledge()
		case <-ctx.Done():
			return
		}
	}
}

func (h *holding) count() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.bySequence)
}

// keepAlive renews each delivery once a third of ackWait has gone.
func (h *holding) keepAlive(ctx context.Context, ackWait time.Duration) {
	for shaper.Sleep(ctx, ackWait/6) {
		if !h.conn.IsConnected() {
			continue // they would only fill the reconnect buffer
		}
		var stale []string
		now := time.Now()
		h.mu.Lock()
		for _, d := range h.bySequence {
			if now.Sub(d.touched) >= ackWait/3 {
				stale, d.touched = append(stale, d.reply), now
			}
		}
		h.mu.Unlock()
		for _, reply := range stale {
			_ = h.conn.Publish(reply, ackInProgress) // at worst it comes again, and add merges it
		}
	}
}

// handBack returns all deliveries to the server, oldest first, and waits until
// it has dealt with every acknowledgement.
func (h *holding) handBack() (span, error) {
	h.acknowledge()
	h.mu.Lock()
	defer h.mu.Unlock()
	var back span
	for _, sequence := range slices.Sorted(maps.Keys(h.bySequence)) {
		back.Count++
		if back.First == 0 {
			back.First = sequence
		}
		if h.bySequence[sequence].last {
			h.spent++
		}
		_ = h.conn.Publish(h.bySequence[sequence].reply, ackHandBack) // or else ack_wait does it
	}
	if h.lastAck == "" {
		_ = h.conn.FlushTimeout(closeTimeout) // as above
		return back, nil
	}
	// The server takes these in order, so the answer to one covers all before it.
	if _, err := h.conn.Request(h.lastAck, ackDone, closeTimeout); err != nil && !errors.Is(err, nats.ErrNoResponders) {
		return back, fmt.Errorf("NATS did not confirm: %w", err)
	}
	return back, nil
}
