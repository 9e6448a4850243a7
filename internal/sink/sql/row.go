package sql

import (
	"errors"
	"fmt"

	"github.com/tidwall/gjson"

	"shaper/internal/selector"
	"shaper/internal/shaper"
)

// action is what a message does to the database.
type action int

const (
	write  action = iota // insert, or as on_conflict says
	amend                // update a row with a message that could not make one
	remove               // delete by key
	call                 // run the user's statement
	skip
)

// missing stands for a value that the message lacks, which differs from null:
// a new row gets the column's default, and an updated one keeps what it has.
var missing = new(struct{ _ bool })

// row is a message as values for the table's columns.
type row struct {
	index  int // in the batch
	action action
	values []any
	strays []string // fields with no column
}

// rowOf returns an error if the message can never be written.
func (t *table) rowOf(m *shaper.Message) (row, error) {
	r := row{action: write, values: make([]any, len(t.columns))}
	var found []value
	var err error
	switch tombstone := m.Value == nil; {
	case tombstone && t.config.OnTombstone == "ignore":
		return row{action: skip}, nil
	case tombstone && t.config.OnTombstone == "delete":
		r.action = remove
		found, err = t.keyOfTombstone(m)
	case t.config.HasStatement():
		r.action = call
		found, err = t.selected(m)
	case len(t.config.Columns) > 0:
		found, err = t.selected(m)
	default:
		found, r.strays, err = t.fieldsByName(m)
	}
	if err != nil {
		return r, err
	}
	present := 0
	for i, v := range found {
		if v.form == absent {
			r.values[i] = missing
			if r.action == write && t.columns[i].required && t.config.OnConflict == "update" {
				r.action = amend // databases check an insert's columns before they look for a conflict
			}
			continue
		}
		if r.values[i], err = t.convert(&t.columns[i], v); err != nil {
			return r, fmt.Errorf("%s: %w", t.columns[i].name, err)
		}
		present++
	}
	for _, i := range t.key {
		if r.values[i] == missing || r.values[i] == nil {
			return r, fmt.Errorf("%s: the message has no %s for this key column", t.columns[i].name, t.columns[i].from)
		}
	}
	if present == 0 && r.action == write {
		return r, errors.New("the message has a value for none of the columns")
	}
	return r, nil
}

func documentOf(m *shaper.Message) (gjson.Result, error) {
	document := selector.Document(m.Value)
	switch {
	case m.Value == nil:
		return gjson.Result{}, errors.New("the message is a tombstone; set sink.sql.on_tombstone to delete or ignore")
	case document == nil && len(m.Value) > 4 && m.Value[0] == 0:
		return gjson.Result{}, errors.New("the value is not JSON; if it has a schema id, set source.kafka.schema_registry")
	case document == nil:
		return gjson.Result{}, errors.New("the value is not JSON")
	}
	return gjson.ParseBytes(document), nil
}

func (t *table) selected(m *shaper.Message) ([]value, error) {
	var document gjson.Result
	found := make([]value, len(t.columns))
	for i := range t.columns {
		from := t.columns[i].from
		if from.Kind != selector.JSON {
			found[i] = partOf(m, from)
			continue
		}
		if !document.Exists() {
			var err error
			if document, err = documentOf(m); err != nil {
				return nil, err
			}
		}
		found[i] = fromJSON(from.In(document))
	}
	return found, nil
}

func (t *table) fieldsByName(m *shaper.Message) (found []value, strays []string, err error) {
	document, err := documentOf(m)
	if err != nil {
		return nil, nil, err
	} else if !document.IsObject() {
		return nil, nil, errors.New("the value is not a JSON object; set sink.sql.columns to say where it goes")
	}
	found = make([]value, len(t.columns))
	document.ForEach(func(name, field gjson.Result) bool {
		i, exact := t.byName[name.Str]
		if !exact {
			i = find(t.columns, name.Str)
		}
		switch {
		case i < 0:
			strays = append(strays, name.Str)
		case found[i].form != absent:
			err = fmt.Errorf("%s: the message has two fields of this name", t.columns[i].name)
		default:
			found[i] = fromJSON(field)
		}
		return err == nil
	})
	return found, strays, err
}

// keyOfTombstone looks in the record's key for what the missing value would have
// given: a field of it, if it is a JSON object, or else all of it.
func (t *table) keyOfTombstone(m *shaper.Message) ([]value, error) {
	found := make([]value, len(t.columns))
	key := gjson.ParseBytes(selector.Document(m.Key))
	for _, i := range t.key {
		switch from := t.columns[i].from; {
		case from.Kind != selector.JSON:
			found[i] = partOf(m, from)
		case key.IsObject():
			if found[i] = fromJSON(from.In(key)); found[i].form == absent {
				found[i] = fromJSON(selector.Field(t.columns[i].name).In(key))
			}
		case len(t.key) == 1:
			found[i] = partOf(m, selector.Selector{Kind: selector.Key})
		default:
			return nil, errors.New("a tombstone for a key of several columns needs a JSON object as the record's key")
		}
	}
	return found, nil
}
