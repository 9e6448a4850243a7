package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"shaper/internal/monitor"
	"shaper/internal/shaper/pace"
)

// Client talks to one replica. Each call returns its status afterwards.
type Client struct {
	URL   string
	Token string
}

// Status only asks.
func (c Client) Status(ctx context.Context) (*monitor.Status, error) {
	return c.call(ctx, http.MethodGet, "status", nil)
}

// SetRate overrides the rate of all replicas.
func (c Client) SetRate(ctx context.Context, rate pace.Rate) (*monitor.Status, error) {
	body, err := json.Marshal(rateRequest{rate.String()})
	if err != nil {
		return nil, err
	}
	return c.call(ctx, http.MethodPut, "rate", body)
}

// ResetRate undoes SetRate.
func (c Client) ResetRate(ctx context.Context) (*monitor.Status, error) {
	return c.call(ctx, http.MethodDelete, "rate", nil)
}

// Pause stops all replicas from sending.
func (c Client) Pause(ctx context.Context) (*monitor.Status, error) {
	return c.call(ctx, http.MethodPost, "pause", nil)
}

// Resume undoes Pause.
func (c Client) Resume(ctx context.Context) (*monitor.Status, error) {
	return c.call(ctx, http.MethodPost, "resume", nil)
}

func (c Client) call(ctx context.Context, method, path string, body []byte) (*monitor.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	base := strings.TrimSuffix(c.URL, "/")
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	request, err := http.NewRequestWithContext(ctx, method, base+"/api/"+path, bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("--admin is not a URL; write it like http://127.0.0.1:9797")
	}
	request.Close = true
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	origin := url.URL{Scheme: request.URL.Scheme, Host: request.URL.Host}
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("no shaper answers at %s; is it running, and is --admin right? (%w)", &origin, err)
	}
	defer response.Body.Close()
	var answer struct {
		monitor.Status
		failure
	}
	err = json.NewDecoder(io.LimitReader(response.Body, 4<<20)).Decode(&answer)
	switch {
	case response.StatusCode == http.StatusUnauthorized:
		return nil, fmt.Errorf("%s needs its admin.token; put that in SHAPER_ADMIN_TOKEN", &origin)
	case response.StatusCode != http.StatusOK || err != nil || answer.Role == "":
		return nil, fmt.Errorf("%s: %s", &origin, cmp.Or(answer.Error, response.Status+", which is not an answer of shaper's"))
	}
	return &answer.Status, nil
}
