package sql

import (
	"context"
	"database/sql"
	"slices"
	"strings"

	"shaper/internal/config"
)

// dialect is all that differs between the databases.
type dialect interface {
	open(c *config.SQL) (*sql.DB, error)
	startSession(ctx context.Context, conn *sql.Conn, s session) error
	classify(err error) class

	// columnsOf returns nothing if the table does not exist.
	columnsOf(ctx context.Context, conn *sql.Conn, name config.TableName) ([]column, error)
	// uniqueKeysOf returns the column names of each unique index.
	uniqueKeysOf(ctx context.Context, conn *sql.Conn, name config.TableName) ([][]string, error)
	// parametersOf returns the types of a statement's n parameters.
	parametersOf(ctx context.Context, conn *sql.Conn, query string, n int) ([]column, error)
	// rehearse has the database check a statement, without running it.
	rehearse(ctx context.Context, conn *sql.Conn, s *statement) error

	syntax() *syntax
	// onConflict ends an insert. With no columns to update, it ignores the row.
	onConflict(s *statement, key, update []string)
	// equals writes a condition that holds only for exactly that value.
	equals(s *statement, c *column, value any)
}

var dialects = map[config.Engine]dialect{config.Postgres: postgres{}, config.MySQL: mySQL{}, config.SQLite: sqlite{}}

// syntax is the differences that need no code.
type syntax struct {
	quote         string
	numbered      bool // $1, as opposed to ?
	hasDefault    bool // DEFAULT may stand in a VALUES list
	hasNaN        bool
	maxParameters int
	// The layouts of times, for columns with and without a zone.
	zonedLayout, localLayout string
}

func (x *syntax) identifier(name string) string {
	return x.quote + strings.ReplaceAll(name, x.quote, x.quote+x.quote) + x.quote
}

func (x *syntax) tableName(name config.TableName) string {
	if name.Schema == "" {
		return x.identifier(name.Name)
	}
	return x.identifier(name.Schema) + "." + x.identifier(name.Name)
}

// class is what a database's error means.
type class int

const (
	down       class = iota // also any error that is not the database's own
	badRow                  // it will never be accepted
	duplicate               // a unique violation
	contention              // a deadlock, or a lock that took too long
	setupFault              // a missing table or grant
	unknown                 // such as an exception that a trigger raises
)

// standardConflict is onConflict for PostgreSQL and SQLite.
func standardConflict(s *statement, key, update []string) {
	s.text(" ON CONFLICT (", strings.Join(key, ", "), ") DO ")
	if len(update) == 0 {
		s.text("NOTHING")
	}
	for i, name := range update {
		s.text(pick(i == 0, "UPDATE SET ", ", "), name, " = excluded.", name)
	}
}

func pick(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

// queryAll returns what scan makes of each row.
func queryAll[T any](ctx context.Context, conn *sql.Conn, scan func(*sql.Rows) (T, error), query string, args ...any) ([]T, error) {
	rows, err := conn.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		item, err := scan(rows)
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, rows.Err()
}

// queryKeys runs a query for index names and column names, sorted by index.
func queryKeys(ctx context.Context, conn *sql.Conn, query string, args ...any) (keys [][]string, err error) {
	pairs, err := queryAll(ctx, conn, func(rows *sql.Rows) (pair [2]string, err error) {
		err = rows.Scan(&pair[0], &pair[1])
		return pair, err
	}, query, args...)
	for i, pair := range pairs {
		if i == 0 || pair[0] != pairs[i-1][0] {
			keys = append(keys, nil)
		}
		keys[len(keys)-1] = append(keys[len(keys)-1], pair[1])
	}
	return keys, err
}

// untyped is parametersOf for a database that does not say what types it expects.
func untyped(n int) []column { return make([]column, n) }

func classOf[Code comparable](classes map[class][]Code, code Code) class {
	for c, codes := range classes {
		if slices.Contains(codes, code) {
			return c
		}
	}
	return unknown
}
