package sql_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"shaper/internal/config"
	"shaper/internal/shaper"
	"shaper/internal/sink/sql"
	"shaper/internal/testenv"
)

// These tests run on SQLite, and with the build tag "integration" on every database.

func TestMain(m *testing.M) { testenv.Main(m) }

type sink struct {
	*sql.Sink
	t   *testing.T
	log *testenv.Buffer
}

func newSink(t *testing.T, d *testenv.Database, keys string, limits ...string) sink {
	t.Helper()
	c, err := config.Parse("f", fmt.Appendf(nil, "source: {nats: {embedded: true}}\nlimit: {rate: 1/s, %s}\n%s", strings.Join(limits, ","), d.Config(keys)))
	testenv.Check(t, err)
	log := new(testenv.Buffer)
	s, err := sql.New(c.Sink.SQL, c.Limit, slog.New(slog.NewTextHandler(log, nil)))
	testenv.Check(t, err)
	t.Cleanup(s.Close)
	return sink{s, t, log}
}

func values(texts ...string) []*shaper.Message {
	messages := make([]*shaper.Message, len(texts))
	for i, text := range texts {
		messages[i] = &shaper.Message{Value: []byte(text)}
	}
	return messages
}

// send makes one call, and returns each message's result.
func (s sink) send(messages ...*shaper.Message) []shaper.Result {
	batch := make([]shaper.Attempt, len(messages))
	for i, m := range messages {
		batch[i].Message = m
	}
	shared := s.Send(context.Background(), batch)
	if shared.Outcome == shaper.Deferred { // as the drain would
		batch[0].Previous = shared.Err
		shared = s.Send(context.Background(), batch)
	}
	results := make([]shaper.Result, len(messages))
	for i := range results {
		var own bool
		if results[i], own = shared.Except[i]; !own {
			results[i] = shared
		}
	}
	return results
}

func (s sink) want(outcome shaper.Outcome, reason string, messages ...*shaper.Message) {
	s.t.Helper()
	for i, result := range s.send(messages...) {
		if result.Outcome != outcome || !strings.Contains(fmt.Sprint(result.Err), reason) {
			s.t.Fatalf("%.80q is %v: %v; want %v: %s", messages[i].Value, result.Outcome, result.Err, outcome, reason)
		}
	}
}

func (s sink) deliver(texts ...string) {
	s.t.Helper()
	s.want(shaper.Delivered, "", values(texts...)...)
}

const rejected = "(rejected)"

func TestValuesArriveExactlyOrAreRejected(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, d *testenv.Database) {
		asText := d.Pick("mysql", "CAST(v AS CHAR)", "CAST(v AS TEXT)")
		asHex := d.Pick("postgres", "upper(encode(v, 'hex'))", "hex(v)")
		instant := func(utc string) string {
			return d.Pick("postgres", utc+"+00", "sqlite", strings.Replace(utc, " ", "T", 1)+"Z", utc)
		}
		unlessSQLite := func(stored string) string { return d.Pick("sqlite", stored, rejected) } // which has no such limit
		for i, test := range []struct {
			column, show, keys string
			stored             map[string]string // by the field's JSON
		}{
			{column: "BIGINT", stored: map[string]string{
				"9223372036854775807": "9223372036854775807", "-9223372036854775808": "-9223372036854775808", `"9007199254740993"`: "9007199254740993",
				"1e3": "1000", "2.0": "2", "null": "NULL", "1.5": rejected, "9223372036854775808": rejected, `"12abc"`: rejected, `""`: rejected, "1e9999": rejected, "{}": rejected,
			}},
			{column: d.Pick("mysql", "BIGINT UNSIGNED", "postgres", "NUMERIC(20)", "TEXT"), stored: map[string]string{"18446744073709551615": "18446744073709551615"}},
			{column: "DECIMAL(30,2)", stored: map[string]string{
				"12.34": "12.34", `"-0.05"`: "-0.05", "1.2500": "1.25", "125e-2": "1.25", "1.255": unlessSQLite("1.255"),
				"1234567890123456789012.34": d.Pick("sqlite", rejected, "1234567890123456789012.34"),
			}},
			{column: "DECIMAL(30,2)", keys: "round: true", stored: map[string]string{"1.256": d.Pick("sqlite", "1.256", "1.26")}},
			{column: "DOUBLE PRECISION", stored: map[string]string{
				"0.1": "0.1", "0.10000000000000001": "0.1", "9007199254740993": rejected, "1e400": rejected, "1e-400": rejected, `"NaN"`: d.Pick("postgres", "NaN", rejected),
			}},
			{column: d.Pick("mysql", "FLOAT", "REAL"), stored: map[string]string{"0.1": "0.1", "3.14159265358979": unlessSQLite("3.14159265358979")}},
			{column: "BOOLEAN", show: "CASE WHEN v THEN 'yes' ELSE 'no' END", stored: map[string]string{"true": "yes", "false": "no", "1": "yes", `"maybe"`: rejected}},
			{column: "VARCHAR(5)", stored: map[string]string{
				`"é😀\ud83d\ude00\"'"`: "é😀😀\"'", `""`: "", "1.50": "1.50", `"a  "`: "a  ", `"\ufffd"`: "\ufffd", `"007"`: "007",
				`"sixsix"`: unlessSQLite("sixsix"), `"five    "`: unlessSQLite("five    "), `"\ud83d"`: rejected, "\"\xff\"": rejected,
			}},
			{column: "TEXT", show: d.Pick("postgres", "v", "hex(v)"), stored: map[string]string{`"a\u0000b"`: d.Pick("postgres", rejected, "610062")}},
			{column: "TEXT", stored: map[string]string{`"'); DROP TABLE t; -- \\ ? $1"`: `'); DROP TABLE t; -- \ ? $1`, `{"a": [1.10]}`: `{"a": [1.10]}`}},
			{column: d.Pick("postgres", "BYTEA", "BLOB"), show: asHex, stored: map[string]string{`"AP9c"`: "00FF5C", `""`: "", `"not base64!"`: rejected}},
			{column: "JSON", stored: map[string]string{
				`{"a": [9007199254740993, {"b": null}], "c": "é\"9e999"}`: `{"a": [9007199254740993, {"b": null}], "c": "é\"9e999"}`,
				`[0.12345678901234567890123]`:                             d.Pick("mariadb", "[0.12345678901234567890123]", "mysql", rejected, "[0.12345678901234567890123]"),
				`"123"`:                                                   `"123"`, `["\u0000"]`: `["\u0000"]`,
			}},
			{column: d.Pick("postgres", "TIMESTAMPTZ", "TIMESTAMP(6) NULL"), stored: map[string]string{
				`"2026-03-04T05:06:07.123456+05:30"`: instant("2026-03-03 23:36:07.123456"),
				`"2026-03-04 05:06:07.123456-0100"`:  instant("2026-03-04 06:06:07.123456"),
				"1772600767123456":                   instant("2026-03-04 05:06:07.123456"),
				"1772600767.123456":                  instant("2026-03-04 05:06:07.123456"),
				`"2026-03-04T05:06:07.1234567Z"`:     unlessSQLite("2026-03-04T05:06:07.1234567Z"),
				`"2026-03-04T05:06:07"`:              unlessSQLite("2026-03-04T05:06:07"),
				"86400000":                           rejected, `"2026-02-30T00:00:00Z"`: rejected, `"03/04/2026"`: rejected, `"now"`: rejected,
			}},
			{column: d.Pick("postgres", "TIMESTAMPTZ(3)", "TIMESTAMP(3) NULL"), keys: "epoch: ms, time_zone: Europe/Paris", stored: map[string]string{
				"86400001": instant("1970-01-02 00:00:00.001"), `"2026-07-01T12:00:00.001"`: d.Pick("sqlite", "2026-07-01T12:00:00.001", instant("2026-07-01 10:00:00.001")),
				`"2026-03-29T02:30:00"`: unlessSQLite("2026-03-29T02:30:00"),
			}},
			{column: d.Pick("postgres", "TIMESTAMP(0)", "DATETIME"), stored: map[string]string{
				`"2026-03-04T05:06:07+02:00"`: d.Pick("sqlite", "2026-03-04T03:06:07Z", "2026-03-04 03:06:07"), `"2026-03-04T05:06:07.5Z"`: unlessSQLite("2026-03-04T05:06:07.5Z"),
			}},
			{column: "DATE", stored: map[string]string{`"2026-03-04"`: "2026-03-04", `"2026-03-04T05:06:07Z"`: unlessSQLite("2026-03-04T05:06:07Z")}},
			{column: "TIME(0)", stored: map[string]string{`"05:06:07"`: "05:06:07", `"05:06:07.5"`: unlessSQLite("05:06:07.5"), `"007"`: rejected,
				`"05:06:07+02:00"`: unlessSQLite("05:06:07+02:00"), `"2026-01-02 05:06:07"`: unlessSQLite("2026-01-02 05:06:07"), `"now"`: unlessSQLite("now"),
			}},
			{column: "TIME(0)", keys: "round: true", stored: map[string]string{`"05:06:07.6"`: d.Pick("sqlite", "05:06:07.6", "05:06:07")}},
			{column: "DOUBLE PRECISION", keys: "round: true", stored: map[string]string{"1e400": rejected}},
			{column: d.Pick("postgres", "INTERVAL", "TEXT"), stored: map[string]string{`"PT1.1234567S"`: d.Pick("postgres", rejected, "PT1.1234567S")}},
			{column: d.Pick("postgres", `"char"`, "mysql", "YEAR", "TEXT"), stored: map[string]string{`"24"`: unlessSQLite("24")}},
			{column: d.Pick("mysql", "ENUM('a', 'it''s')", "TEXT"), stored: map[string]string{`"it's"`: "it's", "2": d.Pick("mysql", rejected, "2"), `"A"`: d.Pick("mysql", rejected, "A")}},
			{column: d.Pick("mysql", "SET('a', 'b')", "TEXT"), stored: map[string]string{`"b,a"`: d.Pick("mysql", "a,b", "b,a")}},
			{column: d.Pick("postgres", "VARCHAR(3)[]", "TEXT"), stored: map[string]string{
				`["a\"", null]`: d.Pick("postgres", `{"a\"",NULL}`, `["a\"", null]`), `["a    "]`: d.Pick("postgres", rejected, `["a    "]`),
			}},
		} {
			table := fmt.Sprint("t", i)
			d.Do(fmt.Sprintf("CREATE TABLE %s (id INTEGER PRIMARY KEY, v %s)", table, test.column))
			s, id := newSink(t, d, "table: "+table+", "+test.keys), 0
			for field, want := range test.stored {
				id++
				m := values(fmt.Sprintf(`{"id": %d, "v": %s}`, id, field))
				got, result := rejected, s.send(m...)[0]
				if result.Outcome != shaper.Rejected {
					got = d.Show(fmt.Sprintf("SELECT %s FROM %s WHERE id = %d", map[bool]string{true: asText, false: test.show}[test.show == ""], table, id))
				}
				if got != want || result.Outcome != shaper.Rejected && result.Outcome != shaper.Delivered {
					t.Errorf("%s in %s is %q, want %q: %v", field, test.column, got, want, result.Err)
				} else if again := s.send(m...)[0]; again.Outcome != result.Outcome {
					t.Errorf("%s in %s is %v when it comes again: %v", field, test.column, again.Outcome, again.Err)
				}
			}
			s.Close()
		}
	})
}

func TestSelectorsAndQuoting(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, d *testenv.Database) {
		schema := d.Pick("postgres", "My Schema", "mysql", d.Name, "main")
		if d.Dialect == "postgres" {
			d.Do(`CREATE SCHEMA "My Schema"`)
		}
		table := `"` + schema + `"."Order"`
		d.Do(fmt.Sprintf(`CREATE TABLE %s ("select" VARCHAR(50) PRIMARY KEY, "Mixed Case" TEXT, "a""b`+"`"+`c" BIGINT, raw %s, at %s, h TEXT)`,
			table, d.Pick("postgres", "BYTEA", "BLOB"), d.Pick("postgres", "TIMESTAMP(0)", "DATETIME")))
		s := newSink(t, d, "table: "+schema+`.Order, columns: {select: id, mixed case: json.a.0, 'a"b`+"`"+`c': offset, raw: key, at: timestamp, h: header.h}`)
		s.want(shaper.Delivered, "", &shaper.Message{ID: "t:0:7", Offset: 7, Key: []byte("\x00\xff"), Value: []byte(`{"a": ["x"]}`), Time: time.Unix(86400, 5)})
		d.Want(`SELECT "select", "Mixed Case", "a""b`+"`"+`c", raw, h FROM `+table+" WHERE at > '1970-01-01 23:59:59'", "t:0:7|x|7|\x00\xff|NULL")
		s.want(shaper.Rejected, "not JSON", values("text")...)
		s.want(shaper.Rejected, "on_tombstone", new(shaper.Message))
	})
}

func newOrders(d *testenv.Database) {
	d.Do(`CREATE TABLE orders (id BIGINT PRIMARY KEY, name VARCHAR(20) DEFAULT 'unnamed', email VARCHAR(20) UNIQUE,
		quantity INTEGER NOT NULL DEFAULT 1 CHECK (quantity > 0), doubled INTEGER GENERATED ALWAYS AS (quantity * 2) STORED)`)
}

const allOrders = "SELECT id, name, quantity FROM orders ORDER BY id"

func TestFieldsGoToColumnsOfTheSameName(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, d *testenv.Database) {
		newOrders(d)
		s := newSink(t, d, "table: orders")
		s.deliver(`{"id": 1, "name": null}`, `{"ID": 2, "quantity": 5, "colour": "red"}`, "\uFEFF"+`{"id": 3, "name": "c", "doubled": 0}`)
		d.Want(allOrders, "1|NULL|1;2|unnamed|5;3|c|1")
		s.log.Await(t, "field=colour")
		for text, reason := range map[string]string{
			`{"other": 1}`: "none of the columns", "[1]": "not a JSON object", `{"id": 4, "id": 5}`: "two fields",
			`{"id": 4, "quantity": null}`: "quantity", `{"id": 4, "quantity": 0}`: "",
		} {
			s.want(shaper.Rejected, reason, values(text)...)
		}
		results := s.send(values(`{"id": 6}`, `{"id": 7.5}`, `{"id": 8, "name": "h"}`)...)
		if results[0].Outcome != shaper.Delivered || results[1].Outcome != shaper.Rejected || results[2].Outcome != shaper.Delivered {
			t.Errorf("a row that cannot be converted takes others with it: %v", results)
		}
		s.want(shaper.Rejected, "", values(`{"id": 9}`, `{"id": 10, "quantity": 0}`)...) // all or none
		d.Want("SELECT count(*) FROM orders", "5")
		d.Do("ALTER TABLE orders ADD COLUMN added INTEGER")
		s.deliver(`{"id": 11, "added": 7}`)
		d.Want("SELECT max(added) FROM orders", "7")
	})
}

func TestARepeatIsAcknowledgedOnlyIfItIsEqual(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, d *testenv.Database) {
		newOrders(d)
		s := newSink(t, d, "table: orders")
		for range 2 {
			s.deliver(`{"id": 1, "name": "Zoë", "email": "a"}`)
			s.deliver(`{"id": 2, "name": null}`)
		}
		for _, text := range []string{
			`{"id": 1, "name": "zoë", "email": "a"}`, `{"id": 1, "name": "Zoe"}`, `{"id": 1, "name": "Zoë "}`, `{"id": 1, "name": null}`,
			`{"id": 2, "name": ""}`, `{"id": 3, "email": "a"}`,
		} {
			s.want(shaper.Rejected, "other values is stored", values(text)...)
		}
		d.Want(allOrders, "1|Zoë|1;2|NULL|1")
	})
}

func TestUpdateIgnoreAndDelete(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, d *testenv.Database) {
		newOrders(d)
		tombstone := func(key string) *shaper.Message { return &shaper.Message{Key: []byte(key)} }
		s := newSink(t, d, "table: orders, key: [id], on_conflict: update, on_tombstone: delete")
		s.deliver(`{"id": 1, "name": "a", "email": "a"}`, `{"id": 2, "name": "b", "quantity": 2}`, `{"id": 3}`, `{"id": 4}`, `{"id": 5, "name": "e"}`)
		s.want(shaper.Delivered, "", append(values(`{"id": 1, "quantity": 9}`, `{"id": 2, "name": null}`, `{"id": 5}`),
			tombstone("3"), tombstone(`{"id": 4}`), tombstone("99"))...)
		d.Want(allOrders, "1|a|9;2|NULL|2;5|e|1")
		s.want(shaper.Rejected, "", values(`{"id": 6, "name": "thief", "email": "a"}`)...) // a conflict on another index
		s.want(shaper.Rejected, "key column", values(`{"name": "x"}`)[0], new(shaper.Message))

		s = newSink(t, d, "table: orders, key: id, on_conflict: ignore, on_tombstone: ignore")
		s.deliver(`{"id": 1, "name": "new"}`, `{"id": 7}`)
		s.want(shaper.Skipped, "", tombstone("1"))
		s.want(shaper.Rejected, "", values(`{"id": 8, "quantity": 0}`)...)
		s.want(shaper.Rejected, "", values(`{"id": 8, "email": "a"}`)...)
		d.Want(allOrders, "1|a|9;2|NULL|2;5|e|1;7|unnamed|1")

		d.Do("CREATE TABLE strict (id INTEGER PRIMARY KEY, a INTEGER NOT NULL, b INTEGER NOT NULL)")
		s = newSink(t, d, "table: strict, key: id, on_conflict: update")
		s.deliver(`{"id": 1, "a": 1, "b": 1}`)
		s.deliver(`{"id": 1, "b": 2}`, `{"id": 2, "a": 3, "b": 3}`)
		s.deliver(`{"id": 1, "b": 2}`)
		s.want(shaper.Rejected, "no such row", values(`{"id": 3, "b": 2}`)...)
		d.Want("SELECT * FROM strict ORDER BY id", "1|1|2;2|3|3")

		d.Do("CREATE TABLE pairs (a INTEGER, b VARCHAR(5), n INTEGER, PRIMARY KEY (a, b))")
		s = newSink(t, d, "table: pairs, key: [b, a], on_conflict: update, on_tombstone: delete")
		s.deliver(`{"a": 1, "b": "x", "n": 1}`, `{"a": 1, "b": "y", "n": 2}`, `{"a": 2, "b": "x", "n": 3}`)
		s.want(shaper.Delivered, "", values(`{"a": 1, "b": "y", "n": 4}`)[0], tombstone(`{"a": 1, "b": "x"}`), tombstone(`{"a": 2, "b": "y"}`))
		d.Want("SELECT n FROM pairs ORDER BY n", "3;4")
	})
}

func TestTheUsersOwnStatement(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, d *testenv.Database) {
		newOrders(d)
		const insert = "INSERT INTO orders (id, name) VALUES (i, n)"
		d.Do(d.Pick("postgres", "CREATE PROCEDURE add_order(i BIGINT, n TEXT) LANGUAGE SQL AS '"+insert+"'",
			"mysql", "CREATE PROCEDURE add_order(i BIGINT, n TEXT) "+insert, "SELECT 1"))
		statement := d.Pick("sqlite", strings.Replace(insert, "(i, n)", "({{json.id}}, {{key}})", 1), "CALL add_order({{json.id}}, {{key}});")
		s := newSink(t, d, fmt.Sprintf("statement: %q", statement))
		_, err := s.Check(t.Context())
		testenv.Check(t, err)
		d.Want(allOrders, "")
		s.want(shaper.Delivered, "", &shaper.Message{Key: []byte("'; --"), Value: []byte(`{"id": 9007199254740993}`)}, values(`{"id": 2}`)[0])
		s.want(shaper.Rejected, "", values(`{"id": 2}`)...)
		d.Want(allOrders, "2|NULL|1;9007199254740993|'; --|1")
		_, err = newSink(t, d, "statement: 'DELETE FROM nowhere WHERE id = {{key}}'").Check(t.Context())
		testenv.WantError(t, err, "nowhere")
	})
}

func TestBatchesKeepToTheLimits(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, d *testenv.Database) {
		const width, height = 100, 700 // more parameters than any database takes
		var columns, fields []string
		for i := range width {
			columns, fields = append(columns, fmt.Sprintf("c%d INTEGER", i)), append(fields, fmt.Sprintf(`"c%d": 1`, i))
		}
		d.Do("CREATE TABLE wide (id INTEGER PRIMARY KEY, " + strings.Join(columns, ",") + ")")
		var rows, tombstones []*shaper.Message
		for id := range height {
			rows = append(rows, values(fmt.Sprintf(`{"id": %d, %s}`, id, strings.Join(fields, ",")))...)
			tombstones = append(tombstones, &shaper.Message{Key: fmt.Append(nil, id)})
		}
		const keys = "table: wide, key: id, on_tombstone: delete, timeout: 5m"
		s := newSink(t, d, keys)
		s.want(shaper.Delivered, "", rows...)
		d.Want("SELECT sum(c99) FROM wide", "700")
		s.want(shaper.Delivered, "", tombstones...)
		d.Want("SELECT count(*) FROM wide", "0")

		results := newSink(t, d, keys, "requests: 5/s").send(rows[0], tombstones[0], rows[1])
		if got := fmt.Sprint(results[0].Outcome, results[1].Outcome, results[2].Outcome); got != "delivered deferred delivered" {
			t.Errorf("with a limit on statements: %s", got)
		}
	})
}

func TestADroppedTableIsNotTheMessagesFault(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, d *testenv.Database) {
		newOrders(d)
		s := newSink(t, d, "table: orders")
		s.deliver(`{"id": 1}`)
		d.Do("DROP TABLE orders")
		s.want(shaper.Misconfigured, "orders", values(`{"id": 2}`)...)
		s.want(shaper.Misconfigured, "does not exist", values(`{"id": 2}`)...)
		newOrders(d)
		s.deliver(`{"id": 2}`)
	})
}

func TestALockedTableTimesOutWithoutBlame(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, d *testenv.Database) {
		newOrders(d)
		s := newSink(t, d, "table: orders, timeout: 2s")
		tx, err := d.Begin()
		testenv.Check(t, err)
		_, err = tx.Exec("INSERT INTO orders (id) VALUES (1)")
		testenv.Check(t, err)
		if result := s.send(values(`{"id": 1}`)...)[0]; result.Outcome == shaper.Delivered || !result.Blameless {
			t.Errorf("%+v", result)
		}
		testenv.Check(t, tx.Rollback())
		testenv.Eventually(t, "the row", func() bool { return s.send(values(`{"id": 1}`)...)[0].Outcome == shaper.Delivered })
	})
}

func TestCheck(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, d *testenv.Database) {
		newOrders(d)
		d.Do("CREATE TABLE strict (a INTEGER, b INTEGER NOT NULL)")
		for keys, want := range map[string]string{
			"table: ordres": "does not exist",
			"table: orders, columns: {id: key, title: key}":   `no column "title"`,
			"table: orders, columns: {id: key, doubled: key}": "is generated",
			"table: orders, key: name, on_conflict: update":   "no primary key or unique index on exactly (name)",
			"table: strict, columns: {a: key}":                `"b" cannot be null`,
		} {
			_, err := newSink(t, d, keys).Check(t.Context())
			testenv.WantError(t, err, want)
		}
		for _, keys := range []string{"table: orders", "table: orders, key: email, on_conflict: update, on_tombstone: delete"} {
			_, err := newSink(t, d, keys).Check(t.Context())
			testenv.Check(t, err)
		}
		d.Want(allOrders, "")

		d.DSN = d.Pick("sqlite", d.DSN+".typo", d.DSN)
		s := newSink(t, d, d.Pick("sqlite", "table: orders", "table: orders, password: 'hunter/2@'"))
		_, err := s.Check(t.Context())
		if result := s.send(values("{}")...)[0]; err == nil || !result.Blameless || strings.Contains(fmt.Sprint(err, result.Err), "hunter") {
			t.Errorf("the check gives %v, and a send %+v", err, result)
		}
	})
}

func TestAFullDiskIsNotTheMessagesFault(t *testing.T) {
	d := testenv.NewDatabase(t, "sqlite")
	d.Do("CREATE TABLE t (v TEXT)")
	d.DSN += "?_pragma=max_page_count(3)"
	if result := newSink(t, d, "table: t, columns: {v: value}").send(values(strings.Repeat("x", 1e5))...)[0]; result.Outcome != shaper.Unavailable || !result.Blameless {
		t.Errorf("%+v", result)
	}
}
