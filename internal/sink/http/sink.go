// Package http delivers messages to an HTTP endpoint: one request per attempt,
// and never a second one behind the gate's back.
package http

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"shaper/internal/config"
	"shaper/internal/shaper"
)

// maxAnswer is how much of an answer is read so that its connection can be reused.
const maxAnswer = 256 << 10

// Sink implements shaper.Sink.
type Sink struct {
	config    *config.HTTP
	requests  *requestBuilder
	outcomes  outcomeTable
	transport *http.Transport // used without a Client, so no redirect is followed
}

// New returns a sink that keeps up to maxInFlight connections open.
func New(c *config.HTTP, maxInFlight int) *Sink {
	return &Sink{
		config:   c,
		requests: newRequestBuilder(c),
		outcomes: newOutcomeTable(c.Status),
		transport: &http.Transport{
			Proxy:                  proxyUnlessResend,
			DialContext:            (&net.Dialer{Timeout: c.Timeout}).DialContext,
			TLSClientConfig:        c.TLS.Client(),
			TLSHandshakeTimeout:    c.Timeout,
			ForceAttemptHTTP2:      true,
			MaxIdleConnsPerHost:    maxInFlight,
			IdleConnTimeout:        50 * time.Second, // below the 60 s of common load balancers
			DisableCompression:     true,
			MaxResponseHeaderBytes: maxAnswer,
			// All requests share one HTTP/2 connection, so a dead one must be found.
			HTTP2: &http.HTTP2Config{SendPingTimeout: 10 * time.Second, PingTimeout: 5 * time.Second},
		},
	}
}

// Send implements shaper.Sink.
func (s *Sink) Send(ctx context.Context, attempt shaper.Attempt) shaper.Result {
	ctx, cancel := context.WithTimeout(ctx, s.config.Timeout)
	defer cancel()
	if len(attempt.Value) == 0 {
		ctx = forbidResend(ctx, cancel)
	}
	request, err := s.requests.build(ctx, attempt)
	if err != nil {
		return shaper.Result{Outcome: shaper.Rejected, Err: err}
	}
	response, err := s.transport.RoundTrip(request)
	if err != nil {
		return classifyError(err, s.config.Timeout)
	}
	// The status decides. The body is never shown, since it may echo a secret.
	_, _ = io.CopyN(io.Discard, response.Body, maxAnswer)
	_ = response.Body.Close()
	return s.outcomes.classify(response, time.Now())
}

// Check connects to the endpoint, and sends no request.
func (s *Sink) Check(ctx context.Context) (string, error) {
	origin := s.config.URL.Origin()
	port := cmp.Or(origin.Port(), map[string]string{"http": "80", "https": "443"}[origin.Scheme])
	conn, err := s.transport.NewClientConn(ctx, origin.Scheme, net.JoinHostPort(origin.Hostname(), port))
	if err == nil {
		defer conn.Close()
		// Under TLS 1.3 a server refuses a client certificate after the handshake.
		if origin.Scheme == "https" && shaper.Sleep(ctx, 300*time.Millisecond) && conn.Err() != nil {
			return "", fmt.Errorf("%s closed the connection after the TLS handshake; if it wants a client certificate, check tls.cert_file", origin)
		}
		return fmt.Sprintf("%s accepts connections; no request was sent", origin), nil
	}
	return "", fmt.Errorf("cannot connect to %s: %w", origin, classifyError(err, s.config.Timeout).Err)
}

// Close releases the idle connections.
func (s *Sink) Close() { s.transport.CloseIdleConnections() }
