package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Error lists everything that is wrong with a file.
type Error struct {
	File     string
	Problems []Problem
}

// Problem is one mistake, and how to fix it.
type Problem struct {
	Line int
	Key  string // the dotted path; empty for the file as a whole
	Text string
}

func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		lines[i] = fmt.Sprintf("%s:%d: ", e.File, p.Line)
		if p.Key != "" {
			lines[i] += p.Key + ": "
		}
		lines[i] += p.Text
	}
	return strings.Join(lines, "\n")
}

// findings is what the decoder has learnt about a file.
type findings struct {
	lines map[string]int // the line of every key that is set
	list  []Problem
}

// problems records findings about one section. Its methods take keys relative
// to that section, where "" is the section itself.
type problems struct {
	*findings
	section string
}

func (p *problems) path(key string) string {
	return strings.Trim(p.section+"."+key, ".")
}

func (p *problems) within(key string) *problems { return &problems{p.findings, p.path(key)} }

func (p *problems) has(key string) bool { return p.lines[p.path(key)] != 0 }

// add reports at the key's line or, if it is not set, at its nearest section.
func (p *problems) add(key, format string, args ...any) {
	path := p.path(key)
	for p.lines[path] == 0 && path != "" {
		path = path[:max(strings.LastIndex(path, "."), 0)]
	}
	p.addAt(max(p.lines[path], 1), key, format, args...)
}

func (p *problems) addAt(line int, key, format string, args ...any) {
	p.list = append(p.list, Problem{line, p.path(key), fmt.Sprintf(format, args...)})
}

func (p *problems) refuse(key, why string) {
	if p.has(key) {
		p.add(key, "%s", why)
	}
}

func (p *problems) exactlyOne(keys ...string) {
	if !slices.ContainsFunc(keys, p.has) {
		p.add("", "needs %s; add one", strings.Join(keys, " or "))
	}
	p.atMostOne(keys...)
}

func (p *problems) atMostOne(keys ...string) {
	first := ""
	for _, key := range keys {
		if p.has(key) && first != "" {
			p.add(key, "cannot be combined with %s (line %d); keep one", first, p.lines[p.path(first)])
		} else if p.has(key) {
			first = key
		}
	}
}

func (p *problems) together(a, b string) {
	if p.has(b) && !p.has(a) {
		a, b = b, a
	}
	if p.has(a) && !p.has(b) {
		p.add(a, "needs %s beside it; add that", b)
	}
}

func (f *findings) err(file string) error {
	if len(f.list) == 0 {
		return nil
	}
	slices.SortStableFunc(f.list, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return &Error{file, slices.Compact(f.list)}
}
