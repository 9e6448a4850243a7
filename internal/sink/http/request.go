package http

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"shaper/internal/config"
	"shaper/internal/selector"
	"shaper/internal/shaper"
)

// requestBuilder turns messages into requests.
type requestBuilder struct {
	base      http.Request // the parts that are the same for all
	url       selector.URL
	templated map[string]selector.Template
}

func newRequestBuilder(c *config.HTTP) *requestBuilder {
	b := &requestBuilder{
		base:      http.Request{Method: c.Method, Header: http.Header{"User-Agent": {"shaper"}}},
		url:       c.URL,
		templated: map[string]selector.Template{},
	}
	if c.URL.Constant() {
		b.base.URL, _ = c.URL.Render(nil) // only a placeholder can fail
	}
	switch user := c.URL.User(); {
	case c.BearerToken.Reveal() != "":
		b.base.Header.Set("Authorization", "Bearer "+c.BearerToken.Reveal())
	case c.BasicAuth != nil:
		b.base.SetBasicAuth(c.BasicAuth.Username, c.BasicAuth.Password.Reveal())
	case user != nil:
		password, _ := user.Password()
		b.base.SetBasicAuth(user.Username(), password)
	}
	for name, value := range c.Headers {
		switch name = http.CanonicalHeaderKey(name); {
		case len(value.Fields) > 0:
			b.templated[name] = value
		case name == "Host":
			b.base.Host = value.Text[0]
		default:
			b.base.Header.Set(name, value.Text[0])
		}
	}
	return b
}

func (b *requestBuilder) build(ctx context.Context, attempt shaper.Attempt) (*http.Request, error) {
	request := b.base.WithContext(ctx)
	if request.URL == nil {
		var err error
		if request.URL, err = b.renderURL(attempt.Message); err != nil {
			return nil, err
		}
	}
	request.Header = describe(attempt)
	maps.Copy(request.Header, b.base.Header)
	for name, template := range b.templated {
		// A header whose value the message lacks is left out.
		if value, err := template.Render(attempt.Message, escapeHeader); err == nil {
			request.Header[name] = []string{value}
		}
	}
	// GetBody stays nil, which keeps net/http from sending the request again.
	if len(attempt.Value) > 0 {
		request.Body = io.NopCloser(bytes.NewReader(attempt.Value))
		request.ContentLength = int64(len(attempt.Value))
	}
	return request, nil
}

func (b *requestBuilder) renderURL(m *shaper.Message) (*url.URL, error) {
	u, err := b.url.Render(m)
	if err != nil {
		return nil, fmt.Errorf("cannot fill in the URL: %w", err)
	}
	return u, nil
}

// describe returns the headers that say what a request carries.
func describe(attempt shaper.Attempt) http.Header {
	h := make(http.Header, 12)
	h["Content-Type"] = []string{contentType(attempt.Value)}
	h["Idempotency-Key"] = []string{escapeHeader(attempt.ID)}
	h["Shaper-Topic"] = []string{escapeHeader(attempt.Topic)}
	h["Shaper-Attempt"] = []string{strconv.Itoa(attempt.Number)}
	h["Shaper-Sent-At"] = []string{attempt.At.UTC().Format(selector.TimeLayout)}
	if attempt.Partition != shaper.None {
		h["Shaper-Partition"] = []string{strconv.Itoa(int(attempt.Partition))}
	}
	if attempt.Offset != shaper.None {
		h["Shaper-Offset"] = []string{strconv.FormatInt(attempt.Offset, 10)}
	}
	if attempt.Value == nil {
		h["Shaper-Tombstone"] = []string{"true"}
	}
	return h
}

func contentType(value []byte) string {
	if value = bytes.TrimLeft(value, "\uFEFF \t\r\n"); len(value) > 0 && (value[0] == '{' || value[0] == '[') {
		return "application/json"
	}
	return "application/octet-stream"
}

// escapeHeader makes any bytes a valid header value, reversibly. Spaces are
// escaped only where HTTP would trim them.
func escapeHeader(value string) string {
	if strings.HasPrefix(value, " ") || strings.HasSuffix(value, " ") {
		return selector.PercentEncode(value, "% ")
	}
	return selector.PercentEncode(value, "%")
}
