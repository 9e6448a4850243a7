package sql

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"shaper/internal/config"
	"shaper/internal/selector"
	"shaper/internal/shaper"
)

// kind is a family of column types that take values alike.
type kind int

const (
	anyKind kind = iota // the database does not say
	integerKind
	decimalKind
	float32Kind
	float64Kind
	boolKind
	textKind
	binaryKind
	jsonKind
	zonedKind   // an instant
	localKind   // a date and time with no zone
	anyTimeKind // either
	dateKind
	clockKind // a time of day
	intervalKind
)

const unlimited = math.MaxInt32

// column is what it takes to write a value exactly.
type column struct {
	name, quoted string
	typeName     string
	from         selector.Selector

	kind     kind
	length   int // the most characters of text, or the exact size of binary
	maxBytes int // 0 if there is no limit
	scale    int // digits after the point
	array    bool
	unsigned bool
	// opaque types are given as text, and may have no equality.
	opaque bool
	// floating means that a number which is no 64-bit integer is stored as a double.
	floating bool
	// numericAffinity means that text which looks like a number is stored as one.
	numericAffinity bool

	// labels are all that an enum may hold, or the members of a set in their order.
	labels []string
	set    bool

	required  bool // not null, with no default
	generated bool
}

// table is the target as the database describes it, joined with the config.
// For a user's statement, the columns are its parameters. It does not change.
type table struct {
	config  *config.SQL
	dialect dialect
	syntax  *syntax

	name       string // quoted
	all        []column
	uniqueKeys [][]string
	columns    []column       // those that we write
	byName     map[string]int // into columns
	key        []int          // into columns
}

func describeTable(ctx context.Context, conn *sql.Conn, d dialect, c *config.SQL) (t *table, err error) {
	t = &table{config: c, dialect: d, syntax: d.syntax(), name: d.syntax().tableName(c.Table)}
	if c.HasStatement() {
		err = t.describeStatement(ctx, conn)
	} else if t.all, err = d.columnsOf(ctx, conn, c.Table); err == nil {
		if t.uniqueKeys, err = d.uniqueKeysOf(ctx, conn, c.Table); err == nil {
			err = t.chooseColumns()
		}
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (t *table) describeStatement(ctx context.Context, conn *sql.Conn) (err error) {
	fields := t.config.Statement.Fields
	query := t.statementFor([]row{{action: call, values: make([]any, len(fields))}})
	if t.columns, err = t.dialect.parametersOf(ctx, conn, query.String(), len(fields)); err != nil {
		return fmt.Errorf("sink.sql.statement: %w", err)
	}
	for i, field := range fields {
		t.columns[i].name, t.columns[i].from = field.String(), field
	}
	return nil
}

func (t *table) chooseColumns() error {
	if len(t.all) == 0 {
		return shaper.SetupErrorf("table %s does not exist, or this user has no grant on it; mind its letter case and schema", t.name)
	}
	for _, c := range t.all {
		if len(t.config.Columns) == 0 && !c.generated {
			c.from = selector.Field(c.name)
			t.columns = append(t.columns, c)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.config.Columns)) {
		i := find(t.all, name)
		if i < 0 {
			return shaper.SetupErrorf("table %s has no column %q, or this user has no grant on it; it has %s", t.name, name, names(t.all))
		} else if t.all[i].generated {
			return shaper.SetupErrorf("column %q is generated; remove it from sink.sql.columns", name)
		}
		t.columns = append(t.columns, t.all[i])
		t.columns[len(t.columns)-1].from = t.config.Columns[name]
	}
	t.byName = map[string]int{}
	for i := range t.columns {
		t.columns[i].quoted = t.syntax.identifier(t.columns[i].name)
		t.byName[t.columns[i].name] = i
	}
	return t.chooseKey()
}

func (t *table) chooseKey() error {
	var key []string
	for _, name := range t.config.Key {
		i := find(t.columns, name)
		if i < 0 {
			return shaper.SetupErrorf("sink.sql.key names %q, which is not among the columns to write: %s", name, names(t.columns))
		}
		t.key, key = append(t.key, i), append(key, t.columns[i].name)
	}
	slices.Sort(key)
	isKey := func(unique []string) bool { return slices.Equal(slices.Sorted(slices.Values(unique)), key) }
	if len(key) > 0 && !slices.ContainsFunc(t.uniqueKeys, isKey) {
		return shaper.SetupErrorf("table %s has no primary key or unique index on exactly (%s); add one, or correct sink.sql.key", t.name, strings.Join(key, ", "))
	}
	return nil
}

// find prefers an exact match to one in other letter case.
func find(columns []column, name string) int {
	if i := slices.IndexFunc(columns, func(c column) bool { return c.name == name }); i >= 0 {
		return i
	}
	return slices.IndexFunc(columns, func(c column) bool { return strings.EqualFold(c.name, name) })
}

func names(columns []column) string {
	list := make([]string, len(columns))
	for i, c := range columns {
		list[i] = c.name
	}
	return strings.Join(list, ", ")
}
