package config

import (
	"reflect"
	"slices"
	"strings"

	"shaper/internal/shaper/pace"
)

// liveKeys can change while shaper runs, with all that is below them.
var liveKeys = []string{
	"limit.bytes", "limit.burst", "limit.margin", "limit.schedule", "limit.time_zone", "limit.adaptive",
	"limit.per_key.rate", "limit.per_key.overrides", "bucket.max_age", "bucket.when_old", "retry",
}

// ChangesFrom returns the keys that differ from those of a running config: first
// those that can be applied to it, and then those that need a restart.
func (c *Config) ChangesFrom(running *Config) (live, restart []string) {
	for _, key := range differences("", reflect.ValueOf(*running), reflect.ValueOf(*c)) {
		switch {
		case c.written[key] == 0 && running.written[key] == 0: // a default that follows from another key
		case c.isLive(key, running):
			live = append(live, key)
		default:
			restart = append(restart, key)
		}
	}
	return live, restart
}

func (c *Config) isLive(key string, running *Config) bool {
	switch key {
	case "limit.max_in_flight":
		return c.Limit.MaxInFlight < running.Limit.MaxInFlight
	case "limit.rate": // where it decides the size of batches, they can only shrink
		return c.Settings().Batching.Size <= running.Settings().Batching.Size
	case "limit.requests":
		return c.Settings().Batching == running.Settings().Batching
	case "limit.quota":
		return c.Limit.Quota.Count > 0 && running.Limit.Quota.Count > 0
	}
	return slices.ContainsFunc(liveKeys, func(live string) bool { return key == live || strings.HasPrefix(key, live+".") })
}

func differences(path string, a, b reflect.Value) (keys []string) {
	if a.Kind() == reflect.Pointer && !a.IsNil() && !b.IsNil() {
		a, b = a.Elem(), b.Elem()
	}
	if !isSection(a.Type()) {
		if zone, ok := a.Interface().(TimeZone); ok && zone.Location.String() == b.Interface().(TimeZone).Location.String() ||
			reflect.DeepEqual(a.Interface(), b.Interface()) {
			return nil
		}
		return []string{path}
	}
	for _, f := range keyFields(a.Type()) {
		keys = append(keys, differences(strings.TrimPrefix(path+"."+f.Tag.Get("key"), "."), a.FieldByIndex(f.Index), b.FieldByIndex(f.Index))...)
	}
	return keys
}

// Slowed returns a copy with the rate, if that is lower.
func (c *Config) Slowed(to pace.Rate) *Config {
	slowed := *c
	if to.PerSecond() < c.Limit.Rate.PerSecond() {
		slowed.Limit.Rate = to
	}
	return &slowed
}
