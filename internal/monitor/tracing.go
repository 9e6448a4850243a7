package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"shaper/internal/shaper"
)

// Tracing passes a message's trace context on to its send. If the standard
// variables name a collector, it also exports spans for the wait and the send.
type Tracing struct {
	provider *sdk.TracerProvider // nil without a collector
	tracer   trace.Tracer
}

// NewTracing reads the OTEL_ variables.
func NewTracing(ctx context.Context, log *slog.Logger) (*Tracing, error) {
	kind := os.Getenv("OTEL_TRACES_EXPORTER")
	named := os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT")+os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != ""
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") || kind == "none" || kind == "" && !named {
		return new(Tracing), nil
	} else if kind != "" && kind != "otlp" {
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q, and only otlp and none are supported", kind)
	}
	var exporter sdk.SpanExporter
	var err error
	if cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), os.Getenv("OTEL_EXPORTER_OTLP_PROTOCOL")) == "grpc" {
		exporter, err = otlptracegrpc.New(ctx)
	} else {
		exporter, err = otlptracehttp.New(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("the OTLP exporter: %w", err)
	}
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "shaper")), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	quiet := shaper.QuietLog(log)
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		if failed, ok := errors.AsType[*url.Error](err); ok {
			err = failed.Err // the URL may hold a key
		}
		quiet.Warn("cannot export spans", "error", err)
	}))
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(service))
	return &Tracing{provider, provider.Tracer("shaper")}, nil
}

// Close exports what is left, if that is quick.
func (t *Tracing) Close() {
	if t.provider != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = t.provider.Shutdown(ctx) // spans are not worth a failed stop
	}
}

// traceOf adds the trace context that a message carries, if it is valid.
func traceOf(ctx context.Context, m *shaper.Message) context.Context {
	parent, found := m.Header("traceparent")
	if !found {
		return ctx
	}
	state, _ := m.Header("tracestate")
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": string(parent), "tracestate": string(state)})
}

// start returns the context for a send, and its span if those are exported. A
// batch belongs to none of its messages' traces, and links to them all.
func (t *Tracing) start(ctx context.Context, batch []shaper.Attempt) (context.Context, trace.Span) {
	parent := ctx
	if len(batch) == 1 {
		parent = traceOf(ctx, batch[0].Message)
	}
	if t.tracer == nil {
		return parent, nil
	}
	var links []trace.Link
	for _, a := range batch {
		waiting, wait := t.tracer.Start(traceOf(ctx, a.Message), "wait", trace.WithSpanKind(trace.SpanKindConsumer), trace.WithTimestamp(a.Since),
			trace.WithAttributes(
				attribute.String("messaging.message.id", strings.ToValidUTF8(a.ID, "")),
				attribute.String("messaging.destination.name", strings.ToValidUTF8(a.Topic, "")),
				attribute.Int("shaper.attempt", a.Number)))
		wait.End(trace.WithTimestamp(a.At))
		if len(batch) == 1 {
			parent = waiting
		} else {
			links = append(links, trace.LinkFromContext(waiting))
		}
	}
	return t.tracer.Start(parent, "send", trace.WithSpanKind(trace.SpanKindClient), trace.WithLinks(links...),
		trace.WithAttributes(attribute.Int("messaging.batch.message_count", len(batch))))
}

func endSend(span trace.Span, result shaper.Result) {
	span.SetAttributes(attribute.String("shaper.outcome", result.Outcome.String()))
	if result.Err != nil {
		span.SetStatus(codes.Error, strings.ToValidUTF8(result.Err.Error(), ""))
	}
	span.End()
}
