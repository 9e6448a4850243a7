package sql

import (
	"slices"
	"strconv"
	"strings"
)

// statement is SQL with bound values. Nothing from a message is ever in its text.
type statement struct {
	sql      strings.Builder
	numbered bool
	args     []any
}

func (s *statement) String() string { return s.sql.String() }

func (s *statement) text(parts ...string) *statement {
	for _, part := range parts {
		s.sql.WriteString(part)
	}
	return s
}

func (s *statement) bind(value any) *statement {
	s.args = append(s.args, value)
	if s.numbered {
		return s.text("$", strconv.Itoa(len(s.args)))
	}
	return s.text("?")
}

// group puts rows together that can share a statement. Their order is free,
// since a batch has at most one message of each key.
func (t *table) group(rows []row) [][]row {
	var groups [][]row
	filling := map[string]int{}
	most := max(t.syntax.maxParameters/max(len(t.columns), 1), 1)
	for _, r := range rows {
		shape := t.shapeOf(r)
		i, ok := filling[shape]
		if !ok || r.action == call || r.action == amend || len(groups[i]) == most || r.action == remove && len(groups[i]) == maxDeletes {
			i, groups = len(groups), append(groups, nil)
			filling[shape] = i
		}
		groups[i] = append(groups[i], r)
	}
	return groups
}

// maxDeletes keeps a condition within SQLite's limit on the depth of an expression.
const maxDeletes = 200

// shapeOf is equal for rows that can share a statement. An update must name
// exactly the columns that its rows have.
func (t *table) shapeOf(r row) string {
	if r.action != write {
		return strconv.Itoa(int(r.action))
	}
	if t.syntax.hasDefault && t.config.OnConflict != "update" || !slices.Contains(r.values, any(missing)) {
		return ""
	}
	shape := make([]byte, len(r.values))
	for i, v := range r.values {
		if v == missing {
			shape[i] = 1
		}
	}
	return string(shape)
}

func (t *table) statementFor(rows []row) *statement {
	s := &statement{numbered: t.syntax.numbered, args: make([]any, 0, len(rows)*len(t.columns))}
	switch rows[0].action {
	case call:
		t.writeCall(s, rows[0])
	case amend:
		t.writeUpdate(s, rows[0])
	case remove:
		t.whereKey(s.text("DELETE FROM ", t.name), rows)
	default:
		t.writeInsert(s, rows)
	}
	return s
}

func (t *table) writeCall(s *statement, r row) {
	text := t.config.Statement.Text
	for i, v := range r.values {
		if v == missing {
			v = nil
		}
		s.text(text[i]).bind(v)
	}
	s.text(text[len(r.values)])
}

func (t *table) writeInsert(s *statement, rows []row) {
	var used []int
	var all, key, others []string
	for i, c := range t.columns {
		if !slices.ContainsFunc(rows, func(r row) bool { return r.values[i] != missing }) {
			continue
		}
		used, all = append(used, i), append(all, c.quoted)
		if slices.Contains(t.key, i) {
			key = append(key, c.quoted)
		} else {
			others = append(others, c.quoted)
		}
	}
	s.text("INSERT INTO ", t.name, " (", strings.Join(all, ", "), ") VALUES ")
	for n, r := range rows {
		for j, i := range used {
			s.text(pick(j > 0, ",", pick(n > 0, "),(", "(")))
			if r.values[i] == missing {
				s.text("DEFAULT")
			} else {
				s.bind(r.values[i])
			}
		}
	}
	s.text(")")
	switch t.config.OnConflict {
	case "update":
		t.dialect.onConflict(s, key, others)
	case "ignore":
		t.dialect.onConflict(s, key, nil)
	}
}

func (t *table) writeUpdate(s *statement, r row) {
	s.text("UPDATE ", t.name, " SET ")
	for i, v := range r.values {
		if v != missing {
			s.text(pick(len(s.args) > 0, ", ", ""), t.columns[i].quoted, " = ").bind(v)
		}
	}
	t.whereKey(s, []row{r})
}

func (t *table) whereKey(s *statement, rows []row) {
	s.text(" WHERE ")
	for n, r := range rows {
		for j, i := range t.key {
			s.text(pick(j > 0, " AND ", pick(n > 0, " OR ", "")), t.columns[i].quoted, " = ").bind(r.values[i])
		}
	}
}

// selectEqual finds a stored row with exactly the values that a row has.
func (t *table) selectEqual(r row) *statement {
	s := &statement{numbered: t.syntax.numbered}
	s.text("SELECT 1 FROM ", t.name, " WHERE TRUE")
	for i, v := range r.values {
		if v == nil {
			s.text(" AND ", t.columns[i].quoted, " IS NULL")
		} else if v != missing {
			t.dialect.equals(s.text(" AND "), &t.columns[i], v)
		}
	}
	return s.text(" LIMIT 1")
}
