package admin

import (
	"cmp"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"strings"

	"shaper/internal/config"
)

// guard decides who may ask.
type guard struct {
	loopback bool // only this machine can connect
	token    config.Secret
}

func newGuard(c config.Admin) guard {
	return guard{cmp.Or(c.Listen, DefaultAddress).Loopback(), c.Token}
}

// hasToken takes it as a bearer token or, from a browser, as a password.
func (g guard) hasToken(r *http.Request) bool {
	given, isBearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !isBearer {
		_, given, _ = r.BasicAuth()
	}
	return g.token.Reveal() != "" && subtle.ConstantTimeCompare([]byte(given), []byte(g.token.Reveal())) == 1
}

// private guards all but probes and metrics.
func (g guard) private(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch hasNone := g.token.Reveal() == ""; {
		case g.loopback && hasNone || g.hasToken(r):
			next.ServeHTTP(w, r)
		case hasNone:
			reply(w, http.StatusForbidden, failure{"admin.listen is not a loopback address, so this needs admin.token to be set"})
		default:
			w.Header().Set("WWW-Authenticate", `Basic realm="shaper: any name, and admin.token as the password"`)
			reply(w, http.StatusUnauthorized, failure{"this needs the token of admin.token"})
		}
	})
}

// sameOrigin keeps other web pages out. Browsers stop them from reading, unless
// they point a name of their own at loopback, and never stop them from posting.
func (g guard) sameOrigin(next http.Handler) http.Handler {
	protection := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-store")
		host := config.Address(net.JoinHostPort((&url.URL{Host: r.Host}).Hostname(), "0"))
		switch {
		case protection.Check(r) != nil:
			reply(w, http.StatusForbidden, failure{"a page from another origin may change nothing"})
		case g.loopback && !host.Loopback() && !g.hasToken(r):
			reply(w, http.StatusForbidden, failure{"use localhost or a loopback address as the host, or give admin.token"})
		default:
			next.ServeHTTP(w, r)
		}
	})
}
