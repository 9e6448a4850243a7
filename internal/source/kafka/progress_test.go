package kafka

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// Owners follow each other, each finishing records in any order. Every record
// must be finished exactly once, and every commit must fit.
func TestProgressHandsOverExactlyWhatIsUnfinished(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		log := make([]int64, 10_000)
		for i := 1; i < len(log); i++ {
			log[i] = log[i-1] + 1 + random.Int64N(1<<random.IntN(1+int(seed))) // compaction leaves gaps
		}
		finished := map[int64]int{}
		for saved := (commit{}); saved.offset <= log[len(log)-1]; {
			p := newProgress(saved, func() {})
			next, _ := slices.BinarySearch(log, saved.offset)
			var held []*record
			for range 1 + random.IntN(400) {
				for n, paused := 0, p.full(); !paused && n < turn && next < len(log); n, next = n+1, next+1 {
					if r := (&record{at: log[next]}); p.take(r) {
						held = append(held, r)
					}
				}
				for n := random.IntN(turn); n > 0 && len(held) > 0; n-- {
					i := random.IntN(len(held))
					finished[held[i].at]++
					held[i].Ack()
					held = slices.Delete(held, i, i+1)
				}
			}
			if saved, _ = p.snapshot(true); len(saved.metadata) > 4096 {
				t.Fatalf("seed %d: %d bytes of metadata", seed, len(saved.metadata))
			}
		}
		for _, offset := range log {
			if finished[offset] != 1 {
				t.Fatalf("seed %d: offset %d was finished %d times", seed, offset, finished[offset])
			}
		}
	}
}

// This is the stored format: a change needs a new version in the prefix.
func TestCommitFormat(t *testing.T) {
	stored := commit{offset: 300, metadata: "shaper/1:rAICCA"}
	if got := encodeCommit([]int64{300, 302, 310, 311}, 312); got != stored {
		t.Errorf("encoded as %+v", got)
	}
	if unfinished, end := decodeCommit(stored); !slices.Equal(unfinished, []int64{300, 302}) || end != 310 {
		t.Errorf("decoded as %v, %d", unfinished, end)
	}
	for _, foreign := range []commit{{299, stored.metadata}, {300, "shaper/2:rAICCA"}, {300, "shaper/1:!"}, {300, "shaper/1:rAI"}, {300, "a note"}} {
		if unfinished, end := decodeCommit(foreign); unfinished != nil || end != foreign.offset {
			t.Errorf("%+v skips up to %d", foreign, end)
		}
	}
}

func TestAnAckFromBeforeARestartIsIgnored(t *testing.T) {
	p := newProgress(commit{offset: 100}, func() {})
	old, fresh := &record{at: 100}, &record{at: 0}
	p.take(old)
	p.restart(0)
	p.take(fresh)
	old.Ack()
	if got, _ := p.snapshot(true); got != (commit{}) {
		t.Errorf("would commit %+v", got)
	}
}
