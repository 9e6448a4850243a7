package kafka

import (
	"fmt"
	"testing"

	"github.com/segmentio/kafka-go"

	"shaper/internal/config"
)

func TestAssignments(t *testing.T) {
	alone, shared, foreign := config.Replica{}, config.Replica{Shared: true}, config.Replica{Shared: true, Pipeline: 1}
	member := func(id string, lastLed uint32, replica config.Replica, topics ...string) kafka.GroupMember {
		b := balancer{replica: replica}
		b.lastLed.Store(lastLed)
		data, _ := b.UserData()
		return kafka.GroupMember{ID: id, UserData: data, Topics: topics}
	}
	partitions := []kafka.Partition{{Topic: "a", ID: 0}, {Topic: "a", ID: 1}, {Topic: "a", ID: 2}, {Topic: "b", ID: 0}}
	for name, test := range map[string]struct {
		x, y kafka.GroupMember
		want string
	}{
		"the last reader keeps all":      {member("x", 255, alone, "a"), member("y", 256, alone, "a"), "map[] map[a:[0 1 2]]"},
		"a rollout that adds a topic":    {member("x", 1, alone, "a"), member("y", 0, alone, "b", "a"), "map[a:[0 1 2]] map[]"},
		"no topic in common":             {member("x", 1, alone, "a"), member("y", 0, alone, "b"), "map[a:[0 1 2]] map[b:[0]]"},
		"a shared limit":                 {member("x", 1, shared, "a", "b"), member("y", 0, shared, "a", "b"), "map[a:[0 2]] map[a:[1] b:[0]]"},
		"a rollout to a shared limit":    {member("x", 1, alone, "a"), member("y", 0, shared, "a"), "map[a:[0 1 2]] map[]"},
		"a rollout away from one":        {member("x", 1, shared, "a"), member("y", 0, alone, "a"), "map[a:[0 1 2]] map[]"},
		"another pipeline takes nothing": {member("x", 1, shared, "a"), member("y", 0, foreign, "a"), "map[a:[0 1 2]] map[]"},
	} {
		assigned := new(balancer).AssignGroups([]kafka.GroupMember{test.x, test.y}, partitions)
		if got := fmt.Sprint(assigned["x"], assigned["y"]); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}
