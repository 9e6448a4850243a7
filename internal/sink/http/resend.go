package http

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
)

// net/http sends a request again, at once, when a connection breaks and it is
// able to. A body without GetBody makes it unable to. A request with no body
// needs the guard in this file.

var errResend = errors.New("the connection was lost before the answer")

type writtenKey struct{}

// forbidResend returns a context whose request is written at most once.
func forbidResend(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	written := new(atomic.Bool)
	return httptrace.WithClientTrace(context.WithValue(ctx, writtenKey{}, written), &httptrace.ClientTrace{
		WroteHeaders: func() { written.Store(true) },
		// HTTP/2 looks at the context between getting a connection and writing.
		GotConn: func(httptrace.GotConnInfo) {
			if written.Load() {
				cancel()
			}
		},
	}), cancel
}

// proxyUnlessResend stops HTTP/1, which does not look there but does ask for
// the proxy anew before each try.
func proxyUnlessResend(request *http.Request) (*url.URL, error) {
	if written, ok := request.Context().Value(writtenKey{}).(*atomic.Bool); ok && written.Load() {
		return nil, errResend
	}
	return http.ProxyFromEnvironment(request)
}
