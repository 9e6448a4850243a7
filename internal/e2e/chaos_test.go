//go:build integration && unix

package e2e

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"shaper/internal/history"
	"shaper/internal/testenv"
)

var (
	chaosSeed     = flag.Uint64("chaos.seed", 1, "the seed of the schedule of faults")
	chaosMessages = flag.Int("chaos.messages", 30_000, "messages for each source and mode")
	chaosFaults   = flag.Int("chaos.faults", 12, "faults for each source and mode")
	chaosReplicas = flag.Int("chaos.replicas", 2, "processes")
	chaosRate     = flag.Int("chaos.rate", 2000, "the limit, per second")
)

// chaos is replicas of the real binary between a real broker and a receiver, and the means to hurt all three.
type chaos struct {
	*testing.T
	receiver      *testenv.Receiver
	proxy         *testenv.Proxy
	restartBroker func()
	start         func() *testenv.Process
	replicas      []*testenv.Process
	victim        int                   // the replica that the next fault is for
	redis         *testenv.RedisProcess // nil unless the limit is shared
}

func (c *chaos) signal(s syscall.Signal) { testenv.Check(c, c.replicas[c.victim].Process.Signal(s)) }

// redisFaults are for a fleet with a shared limit.
var redisFaults = map[string]func(c *chaos, lasts time.Duration){
	"crash Redis": func(c *chaos, _ time.Duration) { c.redis.Restart() }, // back to its last snapshot
	"flush Redis": func(c *chaos, _ time.Duration) {
		client := redis.NewClient(&redis.Options{Addr: c.redis.Address})
		defer client.Close()
		testenv.Check(c, client.FlushAll(c.Context()).Err())
	},
	"freeze Redis": func(c *chaos, lasts time.Duration) {
		testenv.Check(c, c.redis.Process.Process.Signal(syscall.SIGSTOP))
		time.Sleep(lasts)
		testenv.Check(c, c.redis.Process.Process.Signal(syscall.SIGCONT))
	},
}

// faults each last for about the given time, and then heal.
var faults = map[string]func(c *chaos, lasts time.Duration){
	"kill": func(c *chaos, _ time.Duration) {
		c.replicas[c.victim].Kill()
		c.replicas[c.victim] = c.start()
	},
	"roll": func(c *chaos, lasts time.Duration) {
		for c.victim = range c.replicas {
			next := c.start()
			time.Sleep(min(lasts, time.Second))
			c.signal(syscall.SIGTERM)
			testenv.Check(c, c.replicas[c.victim].Wait())
			c.replicas[c.victim] = next
		}
	},
	"freeze": func(c *chaos, lasts time.Duration) {
		c.signal(syscall.SIGSTOP)
		time.Sleep(lasts)
		c.signal(syscall.SIGCONT)
	},
	"crash the broker": func(c *chaos, _ time.Duration) { c.restartBroker() },
	"cut connections":  func(c *chaos, _ time.Duration) { c.proxy.Cut() },
	"stall connections": func(c *chaos, lasts time.Duration) {
		c.proxy.Stall(true)
		time.Sleep(lasts)
		c.proxy.Stall(false)
	},
	"sink fails": func(c *chaos, lasts time.Duration) {
		status := []int{500, 503, 429, 403, 0}[lasts/time.Millisecond%5]
		c.sinkFor(lasts, func(testenv.Request) int { return status })
	},
	"sink is flaky": func(c *chaos, lasts time.Duration) {
		c.sinkFor(lasts, func(r testenv.Request) int {
			if r.Header.Get("Shaper-Attempt") > "2" {
				return http.StatusOK
			}
			return []int{200, 200, 500, 0}[r.N%4]
		})
	},
	"sink hangs": func(c *chaos, lasts time.Duration) {
		until := time.Now().Add(lasts)
		c.sinkFor(lasts, func(r testenv.Request) int {
			select {
			case <-time.After(time.Until(until)):
				return http.StatusOK
			case <-r.Context().Done():
				return 0
			}
		})
	},
}

func (c *chaos) sinkFor(lasts time.Duration, answer func(testenv.Request) int) {
	c.receiver.Answer(func(_ http.ResponseWriter, r testenv.Request) int { return answer(r) })
	time.Sleep(lasts)
	c.receiver.Answer(nil)
}

// TestChaos is not parallel with other tests, as it crashes the Kafka that they share.
func TestChaos(t *testing.T) {
	for _, mode := range []string{"standby", "shared"} {
		t.Run(mode, func(t *testing.T) {
			t.Run("kafka", func(t *testing.T) {
				t.Parallel()
				playChaos(t, testenv.NewTopic(t, testenv.Kafka(t), 6, nil), mode == "shared", func() { testenv.RestartKafka(t) })
			})
			t.Run("nats", func(t *testing.T) {
				t.Parallel()
				url, restart := natsProcess(t)
				playChaos(t, testenv.NewStream(t, url, nil), mode == "shared", restart)
			})
		})
	}
}

// natsProcess runs nats-server as a process of its own, which restart kills.
func natsProcess(t *testing.T) (url string, restart func()) {
	address, dir := testenv.FreeAddress(t), t.TempDir()
	host, port, _ := net.SplitHostPort(address)
	start := func() *testenv.Process {
		p := testenv.Start(t, io.Discard, testenv.Build(t, "github.com/nats-io/nats-server/v2"), "-js", "-sd", dir, "-a", host, "-p", port)
		p.Log.Await(t, "Server is ready")
		return p
	}
	server := start()
	return "nats://" + address, func() {
		server.Kill()
		server = start()
	}
}

func playChaos(t *testing.T, q testenv.Queue, shared bool, restartBroker func()) {
	r, log := testenv.NewReceiver(t), testenv.NewLog(t)
	c := &chaos{T: t, receiver: r, proxy: q.Proxied(), restartBroker: restartBroker}
	text, keys, faults := q.Config()+r.Config(*chaosRate), 500, maps.Clone(faults)
	if shared {
		c.redis = testenv.StartRedis(t, "save 1 1")
		text, keys = testenv.Unordered(q)+r.ConfigWith(testenv.SharedLimit(c.redis.Address, *chaosRate)), testenv.KeysFor(q, keys)
		maps.Copy(faults, redisFaults)
	}
	c.start = func() *testenv.Process {
		p := testenv.Exec(t, log, text)
		p.Log.Await(t, "starting") // it can now be stopped cleanly
		return p
	}
	for left := *chaosMessages; left > 0; left -= 50_000 {
		q.Send(r.Tasks(min(left, 50_000), keys)...)
	}
	for range *chaosReplicas {
		c.replicas = append(c.replicas, c.start())
	}

	random := rand.New(rand.NewPCG(*chaosSeed, 0))
	var deck []string // so that a short run has each fault once
	played := map[string]int{}
	for i := 1; i <= *chaosFaults; i++ {
		if len(deck) == 0 {
			deck = slices.Sorted(maps.Keys(faults))
			random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		// Most are short. One in six outlasts the session, the lease and the sink's timeout.
		lasts := time.Duration(100+random.IntN(1500)) * time.Millisecond
		if random.IntN(6) == 0 {
			lasts += 10 * time.Second
		}
		// One in four strikes while shaper is still recovering from the last.
		if random.IntN(4) == 0 {
			time.Sleep(time.Duration(200+random.IntN(1500)) * time.Millisecond)
		} else {
			r.Await(min(max(i**chaosMessages/(*chaosFaults+2), r.Counts().Settled+1), *chaosMessages))
		}
		if counts := r.Counts(); counts.Settled == counts.Produced {
			q.Send(r.Tasks(*chaosRate, keys)...) // no fault meets an empty queue
		}
		fmt.Fprintf(log, "fault %d: %s for %v\n", i, deck[0], lasts)
		c.victim = random.IntN(len(c.replicas))
		faults[deck[0]](c, lasts)
		played[deck[0]]++
		deck = deck[1:]
	}
	r.Finish(q, *chaosRate, history.Promises{Repeats: math.MaxInt})
	most, _ := history.Busiest(r.Times(), time.Second)
	t.Logf("%+v; at most %d in a second at the gate; faults: %v", r.Counts(), most, played)
}
