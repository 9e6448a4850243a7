package shaper

import (
	"cmp"
	"hash/maphash"
	"time"

	"shaper/internal/shaper/pace"
)

// maxRemembered is how many idle tenants each of two generations may hold.
const maxRemembered = 1_000_000

// tenant is one value of the tenant key, while it has messages in the line.
type tenant struct {
	id       uint64
	gate     pace.Gate
	price    time.Duration
	messages int
	flows    []flow // by lane
}

// closed is false for nil, which is no tenant.
func (t *tenant) closed(now time.Time) bool { return t != nil && now.Before(t.gate.Due()) }

// tenants finds a message's tenant. Of one with no messages it keeps only when it
// is next due, and only until then. Tenants are known by a hash, so that a long
// name costs nothing; a collision only makes two share a limit.
type tenants struct {
	key    func(*Message) []byte
	seed   maphash.Seed
	price  time.Duration
	active map[uint64]*tenant       // those with an override stay here for good
	fixed  map[uint64]time.Duration // their prices
	start  time.Time

	// Each generation lasts one price, so all in the older have been paid when it goes.
	newer, older map[uint64]time.Duration // due times, since start
	rotateAt     time.Time
	// unknownDue is when a tenant that we have no record of may send.
	unknownDue time.Time
}

// newTenants makes every tenant owe one price, as a predecessor may have just served it.
func newTenants(s *Settings, now time.Time) *tenants {
	t := &tenants{
		key: s.Tenants.Key, seed: maphash.MakeSeed(), start: now,
		active: map[uint64]*tenant{}, newer: map[uint64]time.Duration{},
	}
	t.reprice(s, now)
	t.unknownDue, t.rotateAt = now.Add(t.price), now.Add(t.price)
	for _, named := range t.active {
		named.gate.CloseUntil(now.Add(named.price))
	}
	return t
}

// reprice takes the tenants' rates from the settings.
func (t *tenants) reprice(s *Settings, now time.Time) {
	t.price, t.fixed = s.Tenants.Rate.Price(s.Margin), map[uint64]time.Duration{}
	for name, rate := range s.Tenants.Overrides {
		t.fixed[t.find(maphash.String(t.seed, name)).id] = rate.Price(s.Margin)
	}
	for id, known := range t.active {
		price := cmp.Or(t.fixed[id], t.price)
		known.gate.Reprice(now, float64(price)/float64(known.price))
		known.price = price
	}
}

func (t *tenants) find(id uint64) *tenant {
	found := t.active[id]
	if found == nil {
		found = &tenant{id: id, price: t.price}
		found.gate.CloseUntil(later(t.unknownDue, t.start.Add(max(t.newer[id], t.older[id]))))
		t.active[id] = found
	}
	return found
}

// enter counts a message for its tenant. Those without the key are one tenant together.
func (t *tenants) enter(m *Message, now time.Time) *tenant {
	found := t.find(maphash.Bytes(t.seed, t.key(m)))
	if found.messages++; found.messages == 1 {
		found.gate.CloseUntil(now) // idleness earns nothing
	}
	return found
}

func (t *tenants) leave(left *tenant, now time.Time) {
	if left.messages--; left.messages > 0 || t.fixed[left.id] > 0 {
		return
	}
	delete(t.active, left.id)
	if !now.Before(t.rotateAt) {
		t.older, t.newer, t.rotateAt = t.newer, map[uint64]time.Duration{}, now.Add(t.price)
	}
	switch due := left.gate.Due(); {
	case !due.After(now):
	case len(t.newer) < maxRemembered:
		t.newer[left.id] = due.Sub(t.start)
	default: // to forget it safely, treat every newcomer as if it were this one
		t.unknownDue = later(t.unknownDue, due)
	}
}
