package http

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"strconv"
	"time"

	"shaper/internal/config"
	"shaper/internal/shaper"
)

// outcomeTable maps status codes to outcomes. A code that is not in it is unclear.
type outcomeTable map[int]shaper.Outcome

func newOutcomeTable(c config.Status) outcomeTable {
	t := outcomeTable{}
	t.assign(config.StatusRange{First: 200, Last: 299}, shaper.Delivered)
	t.assign(config.StatusRange{First: 300, Last: 399}, shaper.Misconfigured)
	for outcome, codes := range map[shaper.Outcome][]int{
		shaper.Rejected:      {400, 413, 414, 422, 431},
		shaper.Unavailable:   {429, 502, 503, 504},
		shaper.Misconfigured: {401, 403, 405, 407},
	} {
		for _, code := range codes {
			t[code] = outcome
		}
	}
	chosen := map[shaper.Outcome][]config.StatusRange{
		shaper.Delivered: c.Delivered, shaper.Rejected: c.Rejected, shaper.Unavailable: c.Unavailable,
		shaper.Misconfigured: c.Misconfigured, shaper.Unclear: c.Unclear,
	}
	for _, single := range []bool{false, true} { // classes first, so that codes win
		for outcome, ranges := range chosen {
			for _, r := range ranges {
				if (r.First == r.Last) == single {
					t.assign(r, outcome)
				}
			}
		}
	}
	return t
}

func (t outcomeTable) assign(r config.StatusRange, outcome shaper.Outcome) {
	for code := r.First; code <= r.Last; code++ {
		t[code] = outcome
	}
}

func (t outcomeTable) classify(response *http.Response, now time.Time) shaper.Result {
	code := response.StatusCode
	result := shaper.Result{Outcome: t[code]}
	if result.Outcome == shaper.Delivered {
		return result
	}
	result.Err = fmt.Errorf("HTTP %d %s", code, http.StatusText(code))
	if code/100 == 3 {
		result.Err = fmt.Errorf("%w; redirects are never followed, so set url to the final address", result.Err)
	}
	result.RetryAfter = retryAfter(response.Header, now)
	result.Throttled = result.Outcome == shaper.Unavailable &&
		(code == http.StatusTooManyRequests || code == http.StatusServiceUnavailable || result.RetryAfter > 0)
	return result
}

// retryAfter returns the wait that a Retry-After header asks for, or zero.
func retryAfter(header http.Header, now time.Time) time.Duration {
	value := header.Get("Retry-After")
	// Fractions are not in the standard, but some services send them.
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 && !math.IsInf(seconds, 0) {
		return time.Duration(min(seconds, math.MaxInt32) * float64(time.Second))
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The date is on the server's clock, which need not agree with ours.
	if serverNow, err := http.ParseTime(header.Get("Date")); err == nil {
		now = serverNow
	}
	return max(until.Sub(now), 0)
}

// classifyError judges an attempt that got no answer.
func classifyError(err error, timeout time.Duration) shaper.Result {
	var op string
	if e, ok := errors.AsType[*net.OpError](err); ok {
		op = e.Op
	}
	switch {
	case op == "dial" || op == "proxyconnect":
		return shaper.Result{Outcome: shaper.Unavailable, Err: err, Blameless: true}
	case shaper.IsTLSError(err):
		return shaper.Result{Outcome: shaper.Misconfigured, Err: fmt.Errorf("%w; check the URL's scheme and sink.http.tls", err), Blameless: true}
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("no answer within %v", timeout)
	case errors.Is(err, context.Canceled):
		err = errResend
	}
	return shaper.Result{Outcome: shaper.Unclear, Err: err}
}
