package sql

import (
	"cmp"
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"shaper/internal/config"
	"shaper/internal/shaper"
)

type postgres struct{}

var postgresSyntax = syntax{
	quote: `"`, numbered: true, hasDefault: true, hasNaN: true, maxParameters: 65535,
	zonedLayout: "2006-01-02 15:04:05.999999999Z07:00", localLayout: "2006-01-02 15:04:05.999999999",
}

func (postgres) syntax() *syntax { return &postgresSyntax }

func (postgres) open(c *config.SQL) (*sql.DB, error) {
	settings, err := pgx.ParseConfig(c.URL().String())
	if parse, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		parse.ConnString = "" // its own redaction is only a best effort
	}
	if err != nil {
		return nil, err
	}
	if c.TLS != nil {
		settings.TLSConfig = hostTLS(c.TLS, settings.Host)
		for _, fallback := range settings.Fallbacks {
			fallback.TLSConfig = hostTLS(c.TLS, fallback.Host)
		}
	}
	// Unnamed statements in one round trip, and no session settings, work behind any pooler.
	settings.DefaultQueryExecMode = pgx.QueryExecModeExec
	settings.RuntimeParams["client_encoding"] = "UTF8"
	if settings.RuntimeParams["application_name"] == "" {
		settings.RuntimeParams["application_name"] = "shaper"
	}
	return stdlib.OpenDB(*settings), nil
}

func hostTLS(c *config.TLS, host string) *tls.Config {
	settings := c.Client()
	settings.ServerName = cmp.Or(settings.ServerName, host)
	return settings
}

// startSession has nothing to do: pgx cancels a statement that it gives up on.
func (postgres) startSession(context.Context, *sql.Conn, session) error {
	return nil
}

func (postgres) classify(err error) class {
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return down
	}
	switch e.Code {
	case "23505":
		return duplicate
	case "23514":
		if e.ConstraintName == "" {
			return setupFault // no partition takes the row
		}
	case "21000", "54000", "54001": // one key twice in an upsert; too large or too deep
		return badRow
	case "55P03", "57014":
		return contention
	case "25006", "XX001", "XX002": // a replica, after a failover; corruption
		return down
	}
	switch e.Code[:min(2, len(e.Code))] {
	case "22", "23", "44":
		return badRow
	case "40":
		return contention
	case "08", "53", "57", "58":
		return down
	case "0A", "26", "28", "3D", "3F", "42":
		return setupFault
	}
	return unknown
}

// postgresTypes resolves domains and arrays for the rows of a query called "wanted".
const postgresTypes = `
, resolved AS (
	SELECT position, name, required, generated, oid, typmod, false AS is_array, 0 AS depth FROM wanted
	UNION ALL
	SELECT position, name, required, generated, CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
		CASE WHEN t.typtypmod = -1 THEN typmod ELSE t.typtypmod END, is_array OR t.typtype <> 'd', depth + 1
	FROM resolved r JOIN pg_type t ON t.oid = r.oid WHERE t.typtype = 'd' OR t.typcategory = 'A'
)
SELECT DISTINCT ON (position) name, required, generated, t.typname, format_type(r.oid, -1), typmod, is_array
FROM resolved r JOIN pg_type t ON t.oid = r.oid ORDER BY position, depth DESC`

func (postgres) columnsOf(ctx context.Context, conn *sql.Conn, name config.TableName) ([]column, error) {
	return queryAll(ctx, conn, scanPostgresColumn, `WITH RECURSIVE wanted AS (
		SELECT attnum AS position, attname::text AS name, attnotnull AND NOT atthasdef AND attidentity = '' AS required,
			attgenerated <> '' OR attidentity = 'a' AS generated, atttypid AS oid, atttypmod AS typmod
		FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped)`+postgresTypes,
		postgresSyntax.tableName(name))
}

func (postgres) parametersOf(ctx context.Context, conn *sql.Conn, query string, n int) ([]column, error) {
	var oids []uint32
	err := conn.Raw(func(driver any) error {
		described, err := driver.(*stdlib.Conn).Conn().PgConn().Prepare(ctx, "", query, nil)
		if err == nil {
			oids = described.ParamOIDs
		}
		return err
	})
	if err != nil {
		return nil, err
	} else if len(oids) != n {
		return nil, shaper.SetupErrorf("sink.sql.statement has %d placeholders, and the database sees %d parameters", n, len(oids))
	}
	return queryAll(ctx, conn, scanPostgresColumn, `WITH RECURSIVE wanted AS (
		SELECT position, ''::text AS name, false AS required, false AS generated, oid, -1 AS typmod
		FROM unnest($1::oid[]) WITH ORDINALITY AS p (oid, position))`+postgresTypes,
		"{"+strings.ReplaceAll(strings.Trim(fmt.Sprint(oids), "[]"), " ", ",")+"}")
}

var postgresTimes = map[string]kind{
	"timestamptz": zonedKind, "timestamp": localKind, "time": clockKind, "timetz": clockKind, "interval": intervalKind,
}

func scanPostgresColumn(rows *sql.Rows) (column, error) {
	c := column{kind: textKind, length: unlimited, scale: unlimited}
	var name string
	var modifier int
	err := rows.Scan(&c.name, &c.required, &c.generated, &name, &c.typeName, &modifier, &c.array)
	switch name {
	case "int2", "int4", "int8":
		c.kind = integerKind
	case "numeric":
		c.kind = decimalKind
		if modifier >= 4 {
			c.scale = ((modifier-4)&0x7ff ^ 0x400) - 0x400 // eleven bits, with a sign
		}
	case "money":
		c.kind, c.scale = decimalKind, 2
	case "float4":
		c.kind = float32Kind
	case "float8":
		c.kind = float64Kind
	case "bool":
		c.kind = boolKind
	case "varchar", "bpchar":
		if modifier >= 4 {
			c.length = modifier - 4
		}
	case "name":
		c.maxBytes = 63
	case "char":
		c.maxBytes = 1
	case "bytea":
		c.kind = binaryKind
	case "json", "jsonb":
		c.kind, c.opaque = jsonKind, name == "json"
	case "date":
		c.kind = dateKind
	case "timestamptz", "timestamp", "time", "timetz", "interval":
		c.kind, c.scale = postgresTimes[name], 6
		if modifier >= 0 && modifier&0xffff <= 6 {
			c.scale = modifier & 0xffff
		}
	case "text", "uuid":
	default:
		c.opaque = true
	}
	return c, err
}

func (postgres) uniqueKeysOf(ctx context.Context, conn *sql.Conn, name config.TableName) ([][]string, error) {
	return queryKeys(ctx, conn, `SELECT indexrelid::text, coalesce(attname::text, '')
		FROM pg_index CROSS JOIN unnest(indkey[0:indnkeyatts-1]) AS k LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = k
		WHERE indrelid = to_regclass($1) AND indisunique ORDER BY 1`, postgresSyntax.tableName(name))
}

// rehearse explains, since PostgreSQL looks at grants only once it has a plan.
// It cannot explain a CALL, and a user's statement has been described already.
func (postgres) rehearse(ctx context.Context, conn *sql.Conn, s *statement) error {
	_, err := conn.ExecContext(ctx, "EXPLAIN "+s.String(), s.args...)
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && (e.Code == "42601" || e.Code == "23502") {
		return nil // or a domain refuses the nulls that we rehearse with
	}
	return err
}

// checkDefaults looks at the sequences of serial columns, which no plan mentions.
func (postgres) checkDefaults(ctx context.Context, conn *sql.Conn, name config.TableName, unwritten []string) error {
	for _, column := range unwritten {
		var sequence string
		err := conn.QueryRowContext(ctx, `SELECT s FROM pg_attribute, pg_get_serial_sequence($1, $2) s
			WHERE attrelid = to_regclass($1) AND attname = $2 AND attidentity = '' AND NOT has_sequence_privilege(s, 'USAGE, UPDATE')`,
			postgresSyntax.tableName(name), column).Scan(&sequence)
		if err == nil {
			return fmt.Errorf("permission denied for the sequence of column %q; GRANT USAGE ON SEQUENCE %s", column, sequence)
		} else if !errors.Is(err, sql.ErrNoRows) {
			return err
		}
	}
	return nil
}

func (postgres) onConflict(s *statement, key, update []string) { standardConflict(s, key, update) }

func (postgres) equals(s *statement, c *column, value any) {
	if c.opaque { // some types have no equality, and some ignore case
		s.text(c.quoted, "::text = ").bind(value).text("::", c.typeName, pick(c.array, "[]", ""), "::text")
	} else {
		s.text(c.quoted, " = ").bind(value)
	}
}
