// Package admin is the HTTP server for probes.
package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"shaper/internal/config"
)

// DefaultAddress is used when the configuration names none.
const DefaultAddress = "127.0.0.1:9797"

// Server is a running admin server. The zero Server is one that is turned off.
type Server struct {
	http    http.Server
	serving sync.WaitGroup
}

// Start listens. That the default address is taken is no error, so that several
// pipelines can share a host without further settings.
func Start(ctx context.Context, c config.Admin, ready func() bool, log *slog.Logger) (*Server, error) {
	if c.Listen == config.Off {
		return new(Server), nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", string(cmp.Or(c.Listen, DefaultAddress)))
	if err != nil && c.Listen == "" {
		log.Warn("running without an admin server; set admin.listen to a free address to have one", "error", err)
		return new(Server), nil
	} else if err != nil {
		return nil, fmt.Errorf("admin.listen: %w", err)
	}
	routes := http.NewServeMux()
	// An outage of the broker or the sink is no reason to restart this process.
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if ready() {
			_, _ = io.WriteString(w, "ok\n")
		} else {
			http.Error(w, "the source has not been reached yet", http.StatusServiceUnavailable)
		}
	})
	s := &Server{http: http.Server{
		Handler:        routes,
		ReadTimeout:    5 * time.Second,
		WriteTimeout:   10 * time.Second,
		IdleTimeout:    time.Minute,
		MaxHeaderBytes: 16 << 10,
	}}
	s.serving.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the admin server has stopped", "error", err)
		}
	})
	log.Info("the admin server is listening", "url", "http://"+listener.Addr().String())
	return s, nil
}

// Stop closes the server and waits for it.
func (s *Server) Stop() {
	_ = s.http.Close() // nothing is left to save
	s.serving.Wait()
}
