//go:build integration

package sql_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"shaper/internal/shaper"
	"shaper/internal/testenv"
)

func eachServer(t *testing.T, test func(t *testing.T, d *testenv.Database)) {
	t.Parallel()
	for _, server := range []string{"postgres", "mysql", "mariadb"} {
		t.Run(server, func(t *testing.T) {
			t.Parallel()
			d := testenv.NewDatabase(t, server)
			newOrders(d)
			test(t, d)
		})
	}
}

func TestCheckFindsAMissingGrant(t *testing.T) {
	eachServer(t, func(t *testing.T, d *testenv.Database) {
		d.Do(fmt.Sprintf("CREATE USER %s %s 'x'", d.Name, d.Pick("postgres", "PASSWORD", "IDENTIFIED BY")))
		defer d.Do(d.Pick("postgres", "DROP OWNED BY "+d.Name, "SELECT 1"), "DROP USER "+d.Name)
		d.DSN = regexp.MustCompile("//.*@").ReplaceAllString(d.DSN, "//"+d.Name+":x@")
		const upsert = "table: orders, key: id, on_conflict: update, on_tombstone: delete"
		for _, step := range []struct{ grant, keys string }{{"INSERT", "table: orders"}, {"SELECT", "table: orders"}, {"UPDATE", upsert}, {"DELETE", upsert}} {
			s := newSink(t, d, step.keys)
			_, err := s.Check(t.Context())
			testenv.WantError(t, err, "denied")
			s.Close()
			d.Do(fmt.Sprintf("GRANT %s ON orders TO %s", step.grant, d.Name))
		}
		_, err := newSink(t, d, upsert).Check(t.Context())
		testenv.Check(t, err)
		if d.Dialect == "postgres" {
			d.Do("ALTER TABLE orders ADD COLUMN n SERIAL")
			_, err = newSink(t, d, upsert).Check(t.Context())
			testenv.WantError(t, err, "GRANT USAGE ON SEQUENCE")
		}
	})
}

func TestAStatementThatTimesOutDoesNotKeepItsConnection(t *testing.T) {
	eachServer(t, func(t *testing.T, d *testenv.Database) {
		// Neither of these notices that its client has gone.
		s := newSink(t, d, fmt.Sprintf("timeout: 1s, statement: %q", d.Pick("postgres", "SELECT pg_sleep({{value}})", "DO BENCHMARK({{value}} * 1e7, SHA2('x', 256))")))
		s.want(shaper.Unclear, "took longer", values("60")...)
		testenv.Eventually(t, "a new connection", func() bool { return s.send(values("0")...)[0].Outcome == shaper.Delivered })
		d.Await(d.Pick("postgres", "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'shaper' AND datname = current_database()",
			"SELECT count(*) FROM information_schema.processlist WHERE db = database() AND id <> connection_id()"), "1")
	})
}

func TestADeadlockIsNotTheMessagesFault(t *testing.T) {
	eachServer(t, func(t *testing.T, d *testenv.Database) {
		tx, err := d.Begin()
		testenv.Check(t, err)
		defer func() { _ = tx.Rollback() }()
		// PostgreSQL ends whoever notices first, and MySQL whoever has written least.
		for _, statement := range []string{d.Pick("postgres", "SET deadlock_timeout = '1min'", "SELECT 1"), "INSERT INTO orders (id) VALUES (2), (3), (4), (5), (6)"} {
			_, err = tx.Exec(statement)
			testenv.Check(t, err)
		}
		d.DSN += d.Pick("postgres", "?deadlock_timeout=3s", "")
		result := make(chan shaper.Result)
		s := newSink(t, d, "table: orders, timeout: 1m")
		go func() { result <- s.send(values(`{"id": 1}`, `{"id": 2}`)...)[0] }()
		d.Await(d.Pick("postgres", "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()",
			"mariadb", "SELECT count(*) FROM information_schema.processlist WHERE db = database() AND info LIKE 'INSERT%' AND time >= 1",
			// MySQL's processlist fails while any other test's statement is not valid utf8mb3.
			"SELECT count(*) FROM performance_schema.data_locks WHERE object_schema = database() AND lock_status = 'WAITING'"), "1")
		_, err = tx.Exec("INSERT INTO orders (id) VALUES (1)")
		testenv.Check(t, err)
		if got := <-result; !got.Blameless || !strings.Contains(strings.ToLower(fmt.Sprint(got.Err)), "deadlock") {
			t.Errorf("%+v", got)
		}
	})
}

func TestAnExceptionInATriggerIsLeftToTheEvidence(t *testing.T) {
	t.Parallel()
	d := testenv.NewDatabase(t, "postgres")
	d.Do("CREATE FUNCTION refuse(code TEXT) RETURNS void LANGUAGE plpgsql AS 'BEGIN RAISE USING ERRCODE = code; END'")
	for _, result := range []string{"P0001", "XX000"} { // extensions report bad data with the second
		if got := newSink(t, d, "statement: 'SELECT refuse({{value}})'").send(values(result)...)[0]; got.Outcome != shaper.Unclear || got.Blameless {
			t.Errorf("%s gives %+v", result, got)
		}
	}
}

func TestAReadOnlyReplicaIsUnavailable(t *testing.T) {
	eachServer(t, func(t *testing.T, d *testenv.Database) {
		d.DSN += d.Pick("postgres", "?default_transaction_read_only=on", "mariadb", "?tx_read_only=1", "?transaction_read_only=1")
		newSink(t, d, "table: orders").want(shaper.Unavailable, "", values(`{"id": 1}`)...)
	})
}

func TestARowAboveThePacketLimitIsRejected(t *testing.T) {
	t.Parallel()
	d := testenv.NewDatabase(t, "mariadb")
	d.Do("CREATE TABLE t (v LONGTEXT)")
	s := newSink(t, d, "table: t, columns: {v: value}, timeout: 1m")
	s.want(shaper.Rejected, "", values(strings.Repeat("x", 17<<20))...)
	s.deliver("small")
}
