package sql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"shaper/internal/config"
)

// mySQL serves MariaDB too.
type mySQL struct{}

var mySQLSyntax = syntax{
	quote: "`", hasDefault: true, maxParameters: 65535,
	// Our sessions are in UTC.
	zonedLayout: "2006-01-02 15:04:05.999999999", localLayout: "2006-01-02 15:04:05.999999999",
}

func (mySQL) syntax() *syntax { return &mySQLSyntax }

func (mySQL) open(c *config.SQL) (*sql.DB, error) {
	u := c.URL()
	if u.Query().Has("password") { // the driver would put it in a statement
		return nil, errors.New("MySQL takes no password parameter; use sink.sql.password")
	}
	settings, err := mysql.ParseDSN("/?" + strings.ReplaceAll(u.RawQuery, "/", "%2F"))
	if err != nil {
		return nil, errors.New("the driver does not accept one of its parameters")
	}
	settings.Net, settings.Addr = "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306"))
	settings.DBName, settings.User = strings.TrimPrefix(u.Path, "/"), u.User.Username()
	settings.Passwd, _ = u.User.Password()
	settings.InterpolateParams, settings.MultiStatements = false, false // values are always bound
	settings.MaxAllowedPacket = 0                                       // ask the server
	settings.ClientFoundRows = true                                     // an update that changes nothing has still found its row
	settings.Logger = &mysql.NopLogger{}
	if c.TLS != nil {
		settings.TLS, settings.AllowFallbackToPlaintext = c.TLS.Client(), false
	} else if settings.TLSConfig == "" {
		settings.TLSConfig = "preferred" // as the mysql client does
	}
	connector, err := mysql.NewConnector(settings)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

func (mySQL) startSession(ctx context.Context, conn *sql.Conn, s session) error {
	// Closing its socket does not stop a statement, which would go on using a
	// connection. A session is found by a lock, since after a failover its number
	// could be someone else's. Servers that have no such locks do without.
	var id int64
	if s.abandoned != "" && conn.QueryRowContext(ctx, "SELECT IS_USED_LOCK(?)", s.abandoned).Scan(&id) == nil {
		_, _ = conn.ExecContext(ctx, fmt.Sprint("KILL ", id))
	}
	_, _ = conn.ExecContext(ctx, "DO GET_LOCK(?, 0)", s.name)
	// Outside strict mode, values are cut silently. The server should give up on
	// a lock just before we do.
	seconds := max(math.Ceil(s.timeout.Seconds())-1, 1)
	_, err := conn.ExecContext(ctx, fmt.Sprintf(`SET NAMES utf8mb4, autocommit = 1, time_zone = '+00:00',
		sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES', 'NO_AUTO_VALUE_ON_ZERO'),
		lock_wait_timeout = %.0f, innodb_lock_wait_timeout = %.0[1]f`, seconds))
	return err
}

// By number, since the SQL states mislead: a packet that is too large has that
// of a lost connection.
var mySQLErrors = map[class][]uint16{
	duplicate: {1062, 1586},
	badRow: {
		1048, 1118, 1153, 1242, 1264, 1265, 1292, 1300, 1364, 1366, 1367, 1369, 1406, 1411, 1416, 1451, 1452, 1690,
		3140, 3157, 3819, 3854, 3988, 4025,
	},
	contention: {1020, 1205, 1213, 1317, 1969, 3024},
	down:       {3, 1021, 1030, 1037, 1040, 1041, 1047, 1053, 1114, 1180, 1203, 1226, 1290, 1461, 1792, 1836, 1927, 4031},
	setupFault: {1044, 1045, 1046, 1049, 1054, 1064, 1130, 1142, 1143, 1146, 1305, 1318, 1370, 1526, 1698},
}

func (mySQL) classify(err error) class {
	e, ok := errors.AsType[*mysql.MySQLError](err)
	if errors.Is(err, mysql.ErrPktTooLarge) || ok && strings.Contains(e.Message, "max_allowed_packet") { // it has no number of its own
		return badRow
	} else if !ok {
		return down
	}
	return classOf(mySQLErrors, e.Number)
}

func (mySQL) columnsOf(ctx context.Context, conn *sql.Conn, name config.TableName) ([]column, error) {
	columns, err := queryAll(ctx, conn, scanMySQLColumn, `SELECT column_name, data_type, column_type,
			is_nullable = 'NO' AND column_default IS NULL AND extra = '' AND data_type <> 'enum', coalesce(generation_expression, '') <> '',
			coalesce(character_maximum_length, 0), coalesce(numeric_scale, datetime_precision, -1)
		FROM information_schema.columns WHERE table_schema = coalesce(nullif(?, ''), database()) AND table_name = ?
		ORDER BY ordinal_position`, name.Schema, name.Name)
	// MariaDB's JSON is text with a check. MySQL refuses this query, having no table_name there.
	checks, _ := queryAll(ctx, conn, func(rows *sql.Rows) (clause string, err error) {
		err = rows.Scan(&clause)
		return clause, err
	}, `SELECT check_clause FROM information_schema.check_constraints
		WHERE constraint_schema = coalesce(nullif(?, ''), database()) AND table_name = ?`, name.Schema, name.Name)
	for i, c := range columns {
		if slices.Contains(checks, "json_valid("+mySQLSyntax.identifier(c.name)+")") {
			columns[i].kind = jsonKind
		}
	}
	return columns, err
}

var quotedLabel = regexp.MustCompile(`'((?:[^']|'')*)'`)

func scanMySQLColumn(rows *sql.Rows) (column, error) {
	c := column{kind: textKind, length: unlimited}
	var length int64
	var declaration string
	err := rows.Scan(&c.name, &c.typeName, &declaration, &c.required, &c.generated, &length, &c.scale)
	if c.scale < 0 {
		c.scale = unlimited
	}
	switch size := int(min(length, math.MaxInt32)); c.typeName {
	case "tinyint", "smallint", "mediumint", "int", "bigint", "bit", "year":
		c.kind, c.unsigned = integerKind, true // the server refuses what a signed one cannot hold
	case "decimal":
		c.kind = decimalKind
	case "float":
		c.kind = float32Kind
	case "double":
		c.kind = float64Kind
	case "char", "varchar":
		c.length = size
	case "tinytext", "text", "mediumtext", "longtext":
		c.maxBytes = size
	case "binary":
		c.kind, c.length = binaryKind, size
	case "varbinary", "tinyblob", "blob", "mediumblob", "longblob":
		c.kind, c.maxBytes = binaryKind, size
	case "json":
		c.kind, c.floating = jsonKind, true
	case "timestamp":
		c.kind = zonedKind
	case "datetime":
		c.kind = localKind
	case "date":
		c.kind = dateKind
	case "time":
		c.kind = clockKind
	case "enum", "set":
		c.set, c.opaque = c.typeName == "set", true
		for _, label := range quotedLabel.FindAllStringSubmatch(declaration, -1) {
			c.labels = append(c.labels, strings.NewReplacer("''", "'", `\\`, `\`).Replace(label[1]))
		}
	default:
		c.opaque = true
	}
	return c, err
}

func (mySQL) uniqueKeysOf(ctx context.Context, conn *sql.Conn, name config.TableName) ([][]string, error) {
	return queryKeys(ctx, conn, `SELECT index_name, coalesce(column_name, '') FROM information_schema.statistics
		WHERE table_schema = coalesce(nullif(?, ''), database()) AND table_name = ? AND non_unique = 0 ORDER BY 1`, name.Schema, name.Name)
}

func (mySQL) parametersOf(_ context.Context, _ *sql.Conn, _ string, n int) ([]column, error) {
	return untyped(n), nil
}

func (mySQL) rehearse(ctx context.Context, conn *sql.Conn, s *statement) error {
	return prepareOnly(ctx, conn, s.String())
}

// onConflict does not use INSERT IGNORE, which also ignores bad values. MySQL
// takes this branch for a conflict on any unique index, so the first assignment
// fails, with a subquery of two rows, unless it is our key that matches.
func (mySQL) onConflict(s *statement, key, update []string) {
	s.text(" ON DUPLICATE KEY UPDATE ", key[0], " = IF(")
	for i, name := range key {
		s.text(pick(i == 0, "", " AND "), name, " <=> VALUES(", name, ")")
	}
	s.text(", ", key[0], ", (SELECT ", key[0], " UNION ALL SELECT ", key[0], "))")
	for _, name := range update {
		s.text(", ", name, " = VALUES(", name, ")")
	}
}

func (mySQL) equals(s *statement, c *column, value any) {
	switch {
	case c.kind == jsonKind && c.floating:
		s.text(c.quoted, " = CAST(").bind(value).text(" AS JSON)")
	case c.kind == float32Kind && c.scale == unlimited:
		s.text(c.quoted, " = CAST(").bind(value).text(" AS FLOAT)")
	case c.kind == decimalKind: // or it would be compared as a double
		s.text(c.quoted, " = CAST(").bind(value).text(fmt.Sprintf(" AS DECIMAL(65, %d))", c.scale))
	case c.kind == jsonKind || c.kind == textKind && !c.opaque: // the first half uses the index; the second minds case and accents
		s.text(c.quoted, " = ").bind(value)
		s.text(" AND HEX(CONVERT(", c.quoted, " USING utf8mb4)) = HEX(", pick(c.typeName == "char", "RTRIM(", "(")).bind(value).text("))")
	default:
		s.text(c.quoted, " = ").bind(value)
	}
}
