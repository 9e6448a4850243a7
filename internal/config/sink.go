package config

import (
	"net/http"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"shaper/internal/selector"
)

// Sink is the sink section.
type Sink struct {
	HTTP *HTTP `key:"http" required:"true" doc:"One request per message, with the value as its body, byte for byte."`
}

// HTTP is the sink.http section.
type HTTP struct {
	URL         selector.URL                 `key:"url" required:"true" example:"https://api.example.com/orders" doc:"The endpoint. Its path and query may hold [placeholders](#selectors-and-templates)."`
	Method      string                       `key:"method" default:"POST" oneof:"POST PUT PATCH DELETE GET" doc:"The request method."`
	Timeout     time.Duration                `key:"timeout" default:"10s" min:"1ms" max:"1h" doc:"The limit for one attempt, from connecting to the end of the answer."`
	Headers     map[string]selector.Template `key:"headers" doc:"Request headers, whose values may hold placeholders. By default 'Content-Type' is 'application/json' for a JSON object or array, and 'application/octet-stream' for anything else."`
	BearerToken Secret                       `key:"bearer_token" doc:"Sent as 'Authorization: Bearer'."`
	BasicAuth   *BasicAuth                   `key:"basic_auth" doc:"HTTP basic authentication."`
	TLS         *TLS                         `key:"tls" doc:"A section of [TLS keys](#tls), for an https URL."`
	Status      Status                       `key:"status" doc:"Status codes ('409') or classes ('4xx') to treat otherwise than [by default](failures.md#outcomes). A code wins over a class."`
}

// BasicAuth is the sink.http.basic_auth section.
type BasicAuth struct {
	Username string `key:"username" required:"true" doc:"The user."`
	Password Secret `key:"password" doc:"Its password."`
}

// Status is the sink.http.status section.
type Status struct {
	Delivered     []StatusRange `key:"delivered" doc:"Acknowledge the message."`
	Rejected      []StatusRange `key:"rejected" doc:"Dead-letter the message."`
	Unavailable   []StatusRange `key:"unavailable" doc:"Hold all messages, and probe."`
	Misconfigured []StatusRange `key:"misconfigured" doc:"As 'unavailable', and report a fault to fix."`
	Unclear       []StatusRange `key:"unclear" doc:"Retry the message while others go on."`
}

func (s Sink) timeout() time.Duration { return s.HTTP.Timeout }

func (h *HTTP) check(p *problems) {
	p.atMostOne("bearer_token", "basic_auth")
	if !httpguts.ValidHeaderFieldValue(h.BearerToken.Reveal()) {
		p.add("bearer_token", "has a line break or another control character; remove it")
	}
	if h.TLS != nil && h.URL.Origin().Scheme == "http" {
		p.add("tls", "has no effect on an http URL; use https, or remove it")
	}
	for name, value := range h.Headers {
		key := "headers." + name
		switch canonical := http.CanonicalHeaderKey(name); {
		case !httpguts.ValidHeaderFieldName(name):
			p.add(key, "not a header name; use letters, digits and hyphens")
		case !httpguts.ValidHeaderFieldValue(strings.Join(value.Text, "")):
			p.add(key, "has a line break or another control character; remove it")
		case canonical == "Content-Length" || canonical == "Transfer-Encoding" || canonical == "Connection" || canonical == "Upgrade":
			p.add(key, "is set by the HTTP client; remove it")
		case canonical == "Host" && len(value.Fields) > 0:
			p.add(key, "a message must not choose the host; remove the placeholder")
		case canonical == "Authorization" && (p.has("bearer_token") || p.has("basic_auth")):
			p.add(key, "is also set by bearer_token or basic_auth; keep one")
		}
	}
}

func (s *Status) check(p *problems) {
	seen := map[StatusRange]bool{}
	for _, list := range [][]StatusRange{s.Delivered, s.Rejected, s.Unavailable, s.Misconfigured, s.Unclear} {
		for _, r := range list {
			if seen[r] {
				p.add("", "%s is listed twice; keep one", r)
			}
			seen[r] = true
		}
	}
}
