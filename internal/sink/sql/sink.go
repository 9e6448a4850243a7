// Package sql writes messages to PostgreSQL, MySQL, MariaDB or SQLite.
//
// A batch goes: messages → rows, each value converted for its column exactly or
// not at all (row.go, convert.go) → statements (plan.go) → one transaction on a
// connection that was opened beforehand (pool.go) → an outcome (each dialect).
package sql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"shaper/internal/config"
	"shaper/internal/shaper"
)

const (
	// describeEvery is how soon a change to the table's columns is noticed, at the latest.
	describeEvery = 10 * time.Second
	maxStrays     = 100
)

// Sink implements shaper.Sink and shaper.Pool.
type Sink struct {
	config *config.SQL
	// oneStatement is set if statements are limited, so that each must pass the gate.
	oneStatement bool
	dialect      dialect
	pool         *pool
	log          *slog.Logger

	mu          sync.Mutex
	table       *table // nil until described
	describedAt time.Time
	strays      map[string]bool // fields that we have found no column for
}

// New returns a sink. It connects on first use.
func New(c *config.SQL, limit config.Limit, log *slog.Logger) (*Sink, error) {
	d := dialects[c.DSN.Engine]
	db, err := d.open(c)
	if err != nil {
		return nil, fmt.Errorf("sink.sql.dsn: %w", err)
	}
	return &Sink{
		config:       c,
		oneStatement: limit.Requests.Count > 0,
		dialect:      d,
		strays:       map[string]bool{},
		pool:         newPool(db, d, limit.MaxInFlight, c.Timeout),
		log:          shaper.QuietLog(log),
	}, nil
}

// CanSend implements shaper.Pool.
func (s *Sink) CanSend(inFlight int) bool { return s.pool.canSend(inFlight) }

// Close closes the connections.
func (s *Sink) Close() { s.pool.close() }

// Send implements shaper.Sink.
func (s *Sink) Send(ctx context.Context, attempts []shaper.Attempt) shaper.Result {
	ctx, cancel := context.WithTimeout(ctx, s.config.Timeout)
	defer cancel()
	conn, err := s.pool.take(ctx)
	if err != nil {
		return s.unreachable(err)
	}
	result := s.write(ctx, conn.Conn, attempts)
	switch {
	case result.Outcome == shaper.Delivered || result.Outcome == shaper.Rejected || result.Outcome == shaper.Deferred:
		s.pool.give(conn)
	case ctx.Err() != nil:
		s.pool.abandon(conn)
		result.Outcome, result.Blameless = shaper.Unclear, true // most likely a lock that someone else holds
		result.Err = fmt.Errorf("the statement took longer than %v", s.config.Timeout)
	case result.Outcome == shaper.Unavailable:
		s.pool.reset(conn) // after a restart or a failover, the others are no good either
	default:
		s.forgetTable()
		s.pool.give(conn)
	}
	return result
}

// unreachable judges an error that came before any message was involved.
func (s *Sink) unreachable(err error) shaper.Result {
	result := shaper.Result{Outcome: shaper.Unavailable, Err: err, Blameless: true}
	if _, isSetup := errors.AsType[shaper.SetupError](err); isSetup || shaper.IsTLSError(err) || s.dialect.classify(err) == setupFault {
		result.Outcome = shaper.Misconfigured
	}
	return result
}

func (s *Sink) write(ctx context.Context, conn *sql.Conn, attempts []shaper.Attempt) shaper.Result {
	t, err := s.describe(ctx, conn)
	if err != nil {
		return s.unreachable(err)
	}
	if _, wasDuplicate := errors.AsType[duplicateError](attempts[0].Previous); wasDuplicate && len(attempts) == 1 {
		return s.compare(ctx, conn, t, attempts[0])
	}
	except := map[int]shaper.Result{}
	rows := make([]row, 0, len(attempts))
	for i, attempt := range attempts {
		r, err := t.rowOf(attempt.Message)
		if s.newStray(r.strays) { // its column may have been added a moment ago
			s.forgetTable()
			return s.write(ctx, conn, attempts)
		}
		for _, name := range r.strays {
			s.log.Warn("a field has no column, and is not stored; set sink.sql.columns if that is intended", "field", fmt.Sprintf("%.100s", name))
		}
		r.index = i
		switch {
		case err != nil:
			except[i] = shaper.Result{Outcome: shaper.Rejected, Err: err}
		case r.action != skip:
			rows = append(rows, r)
		default:
			except[i] = shaper.Result{Outcome: shaper.Skipped}
		}
	}
	groups := t.group(rows)
	for s.oneStatement && len(groups) > 1 {
		for _, r := range groups[len(groups)-1] {
			except[r.index] = shaper.Result{Outcome: shaper.Deferred}
		}
		groups = groups[:len(groups)-1]
	}
	result := s.judge(execute(ctx, conn, t, groups), len(attempts)-len(except))
	result.Except = except
	return result
}

// execute writes all of the groups or none.
func execute(ctx context.Context, conn *sql.Conn, t *table, groups [][]row) error {
	if len(groups) <= 1 {
		return executeEach(ctx, conn, t, groups)
	}
	tx, err := conn.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := executeEach(ctx, tx, t, groups); err != nil {
		_ = tx.Rollback() // if that fails, so does the connection's next use
		return err
	}
	return tx.Commit()
}

type executor interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

func executeEach(ctx context.Context, db executor, t *table, groups [][]row) error {
	for _, rows := range groups {
		s := t.statementFor(rows)
		result, err := db.ExecContext(ctx, s.String(), s.args...)
		if err != nil {
			return err
		}
		if n, _ := result.RowsAffected(); n == 0 && rows[0].action == amend { // these drivers always know
			return errNothingToAmend
		}
	}
	return nil
}

var errNothingToAmend = errors.New("there is no such row to update, and the message lacks a column that a new one needs")

// duplicateError is a plain insert's unique violation, which may only mean that
// the message was written before a crash.
type duplicateError struct{ error }

func (s *Sink) judge(err error, rows int) shaper.Result {
	if err == nil {
		return shaper.Result{Outcome: shaper.Delivered}
	}
	if errors.Is(err, errNothingToAmend) {
		return shaper.Result{Outcome: shaper.Rejected, Err: err}
	}
	switch s.dialect.classify(err) {
	case duplicate:
		if rows == 1 && s.config.Plain() {
			return shaper.Result{Outcome: shaper.Deferred, Err: duplicateError{err}}
		}
		fallthrough
	case badRow:
		return shaper.Result{Outcome: shaper.Rejected, Err: err}
	case contention:
		return shaper.Result{Outcome: shaper.Unclear, Err: err, Blameless: true}
	case setupFault:
		return shaper.Result{Outcome: shaper.Misconfigured, Err: err}
	case unknown:
		return shaper.Result{Outcome: shaper.Unclear, Err: err}
	default:
		return shaper.Result{Outcome: shaper.Unavailable, Err: err, Blameless: true}
	}
}

// compare settles a duplicate. It is an attempt of its own, so that this
// statement too has passed the gate.
func (s *Sink) compare(ctx context.Context, conn *sql.Conn, t *table, attempt shaper.Attempt) shaper.Result {
	r, err := t.rowOf(attempt.Message)
	if err != nil {
		return shaper.Result{Outcome: shaper.Rejected, Err: err}
	}
	query := t.selectEqual(r)
	err = conn.QueryRowContext(ctx, query.String(), query.args...).Scan(new(int))
	if errors.Is(err, sql.ErrNoRows) {
		return shaper.Result{Outcome: shaper.Rejected, Err: fmt.Errorf("a row with this key and other values is stored: %w", attempt.Previous)}
	}
	return s.judge(err, 1)
}

func (s *Sink) describe(ctx context.Context, conn *sql.Conn) (*table, error) {
	s.mu.Lock()
	t, stale := s.table, time.Since(s.describedAt) > describeEvery
	if stale {
		s.describedAt = time.Now() // the other senders go on with what we have
	}
	s.mu.Unlock()
	if t != nil && !stale {
		return t, nil
	}
	t, err := describeTable(ctx, conn, s.dialect, s.config)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.table, s.describedAt = t, time.Now()
	return t, err
}

// newStray reports whether any of the names is new, up to a limit.
func (s *Sink) newStray(names []string) (found bool) {
	if len(names) == 0 {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		if len(s.strays) < maxStrays && len(name) <= 100 && !s.strays[name] {
			s.strays[strings.Clone(name)], found = true, true
		}
	}
	return found
}

func (s *Sink) forgetTable() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.table = nil
}
