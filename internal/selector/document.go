package selector

import (
	"bytes"
	"encoding/json"
)

// Document returns a value as a JSON document, or nil if it is not one.
// encoding/json does the check because it refuses nesting beyond 10,000 levels.
func Document(value []byte) []byte {
	value = bytes.TrimPrefix(value, []byte("\uFEFF"))
	if !json.Valid(value) {
		return nil
	}
	return value
}
