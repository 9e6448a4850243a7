package http

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"shaper/internal/selector"
	"shaper/internal/shaper"
)

// In binary mode an attribute is a header: ce_name on Kafka, and ce-name on NATS.
var attributeHeader = regexp.MustCompile(`^(?i:ce)([_-])([a-zA-Z0-9]+)$`)

// mapCloudEvent sets the headers of the HTTP binding, keeping the event's mode.
func mapCloudEvent(to http.Header, m *shaper.Message) error {
	contentType, _ := m.Header("content-type")
	if strings.HasPrefix(strings.ToLower(string(contentType)), "application/cloudevents") {
		to.Set("Content-Type", selector.PercentEncode(string(contentType), ""))
		return nil
	}
	attributes := map[string]string{}
	for _, h := range m.Headers {
		if parts := attributeHeader.FindStringSubmatch(h.Name); parts != nil {
			value := string(h.Value)
			// The NATS binding percent-encodes, as the HTTP one does. Kafka's does not.
			if decoded, err := url.PathUnescape(value); parts[1] == "-" && err == nil {
				value = decoded
			}
			attributes[strings.ToLower(parts[2])] = value
		}
	}
	if attributes["specversion"] == "" {
		// Early NATS producers send structured events with no headers.
		if !gjson.GetBytes(selector.Document(m.Value), "specversion").Exists() {
			return errors.New("the message is not a CloudEvent: it has no specversion")
		}
		to.Set("Content-Type", "application/cloudevents+json")
		return nil
	}
	for _, name := range []string{"id", "source", "type"} {
		if attributes[name] == "" {
			return fmt.Errorf("the CloudEvent has no %s", name)
		}
	}
	if declared := attributes["datacontenttype"]; declared != "" {
		contentType = []byte(declared)
		delete(attributes, "datacontenttype")
	}
	if m.Stored != nil && len(m.Stored.Value) > 0 && m.Stored.Value[0] == 0 {
		contentType = []byte("application/json") // the registry's format has been decoded
	}
	to.Del("Content-Type")
	if len(contentType) > 0 {
		to.Set("Content-Type", selector.PercentEncode(string(contentType), ""))
	}
	for name, value := range attributes {
		to.Set("Ce-"+name, selector.PercentEncode(value, ` "%`))
	}
	return nil
}
