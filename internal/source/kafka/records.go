package kafka

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"shaper/internal/shaper"
)

// maxRecordBytes is far above what brokers accept unless it is compressed.
const maxRecordBytes = 256 << 20

// recordReader decodes a batch one record at a time, so a batch that inflates
// to gigabytes costs no more memory than its largest record.
type recordReader struct {
	batch
	left   int32
	source interface {
		io.Reader
		io.ByteReader
	}
	inflater io.Closer // nil if the batch is not compressed
}

func openBatch(b batch) *recordReader { return inflate(b, bytes.NewReader(b.records)) }

func inflate(b batch, records *bytes.Reader) *recordReader {
	r := &recordReader{batch: b, left: b.Count}
	compression := b.Attributes.Compression()
	if compression == 0 {
		r.source = records
	} else if codec := compression.Codec(); codec != nil && b.Count > 0 {
		inflater := codec.NewReader(records)
		r.source, r.inflater = bufio.NewReader(inflater), inflater
	}
	return r
}

func (r *recordReader) close() {
	if r.inflater != nil {
		_ = r.inflater.Close() // only returns it to a pool
	}
}

// next returns the next record, or nil after the last.
func (r *recordReader) next() (*record, error) {
	if r.left == 0 {
		return nil, nil //nolint:nilnil // the end is no error
	}
	r.left--
	body, err := r.read()
	var decoded *record
	if err == nil {
		decoded, err = r.decode(body)
	}
	if err != nil {
		return nil, fmt.Errorf("the batch at offset %d: %w", r.BaseOffset, err)
	}
	return decoded, nil
}

func (r *recordReader) read() ([]byte, error) {
	if r.source == nil {
		return nil, fmt.Errorf("unknown compression %d", r.Attributes.Compression())
	}
	size, err := binary.ReadVarint(r.source)
	if err != nil {
		return nil, err
	}
	if size < 0 || size > maxRecordBytes {
		return nil, fmt.Errorf("a record has %d bytes, and the limit is 256 MiB", size)
	}
	body := make([]byte, size)
	_, err = io.ReadFull(r.source, body)
	return body, err
}

var errBadRecord = errors.New("a record is malformed")

func (r *recordReader) decode(body []byte) (*record, error) {
	f := fields{rest: body}
	f.take(1) // attributes, unused
	timestamp := r.BaseTimestamp + f.varint()
	if r.Attributes&logAppendTime != 0 {
		timestamp = r.MaxTimestamp
	}
	out := &record{at: r.BaseOffset + f.varint()}
	out.Offset, out.Time = out.at, time.UnixMilli(timestamp)
	out.Key, out.Value = f.bytes(), f.bytes()
	for n := f.varint(); n > 0 && !f.broken; n-- {
		out.Headers = append(out.Headers, shaper.Header{Name: string(f.bytes()), Value: f.bytes()})
	}
	if f.broken || out.at < r.BaseOffset || out.at >= r.end {
		return nil, errBadRecord
	}
	return out, nil
}

// locate names a record's origin. The id includes the timestamp so that a topic
// that is deleted and made again does not reuse ids that receivers have seen.
func (r *record) locate(id partitionID) {
	r.Topic, r.Partition = id.topic, id.index
	text := append(make([]byte, 0, 96), id.topic...)
	for _, n := range [...]int64{int64(id.index), r.at, r.Time.UnixMilli()} {
		text = strconv.AppendInt(append(text, ':'), n, 10)
	}
	r.ID = string(text)
}

// fields reads the parts of a record. After an error it gives only zeros.
type fields struct {
	rest   []byte
	broken bool
}

func (f *fields) take(n int64) []byte {
	if n > int64(len(f.rest)) {
		f.rest, f.broken = nil, true
		return nil
	}
	taken := f.rest[:n:n]
	f.rest = f.rest[n:]
	return taken
}

func (f *fields) varint() int64 {
	value, n := binary.Varint(f.rest)
	if n <= 0 {
		f.rest, f.broken = nil, true
		return 0
	}
	f.rest = f.rest[n:]
	return value
}

// bytes returns nil for null, which differs from empty.
func (f *fields) bytes() []byte {
	if n := f.varint(); n >= 0 {
		return f.take(n)
	}
	return nil
}
