package schedule

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"shaper/internal/config"
)

// The client would write to standard error, in a format of its own, what Book returns anyway.
var silenceClient = sync.OnceFunc(logging.Disable)

func newClient(c *config.Shared, onConnect func()) redis.UniversalClient {
	silenceClient()
	first := c.Redis[0]
	options := &redis.UniversalOptions{
		DB:            first.Database,
		Username:      cmp.Or(c.Username, first.Username),
		Password:      cmp.Or(c.Password.Reveal(), first.Password.Reveal()),
		IsClusterMode: c.Cluster,
		TLSConfig:     c.TLS.Client(),
		OnConnect:     func(context.Context, *redis.Conn) error { onConnect(); return nil },

		// A retry would hide a failover, and its answer would be too late anyway.
		MaxRetries:               -1,
		DialerRetries:            1,
		DialTimeout:              callTimeout,
		ContextTimeoutEnabled:    true,
		ConnMaxIdleTime:          -1,
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	if first.TLS && c.TLS == nil {
		options.TLSConfig = new(config.TLS).Client()
	}
	for _, server := range c.Redis {
		options.Addrs = append(options.Addrs, server.Address)
	}
	if s := c.Sentinel; s != nil {
		options.MasterName, options.SentinelUsername, options.SentinelPassword = s.Master, s.Username, s.Password.Reveal()
	}
	return redis.NewUniversalClient(options)
}

func (r *Redis) explain(err error) error {
	fix := ""
	for prefix, advice := range map[string]string{ //nolint:gosec // error codes, not credentials
		"MOVED":     "; set limit.shared.cluster: true",
		"NOAUTH":    "; set limit.shared.password",
		"WRONGPASS": "; check limit.shared.username and password",
		"NOPERM":    "; allow EVAL, EVALSHA, TIME, HMGET and HSET on the keys shaper:*",
	} {
		if strings.HasPrefix(err.Error(), prefix) {
			fix = advice
		}
	}
	return fmt.Errorf("the shared limit at %s: %w%s", r.config.Redis[0].Address, err, fix)
}
