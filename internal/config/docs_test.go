package config

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the reference in docs/configuration.md")

func TestTheReferenceMatchesTheCode(t *testing.T) {
	const (
		file   = "../../docs/configuration.md"
		marker = "<!-- The rest is generated from internal/config by \"make docs\". -->\n"
	)
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	prose, got, _ := strings.Cut(strings.ReplaceAll(string(text), "\r\n", "\n"), marker)
	var want strings.Builder
	for _, f := range keyFields(reflect.TypeFor[Config]()) {
		describeSection(t, &want, f.Tag.Get("key"), docOf(t, f), innerType(f.Type))
	}
	describeSection(t, &want, "tls", "The keys of any `tls` section.", reflect.TypeFor[TLS]())
	if *update {
		err = os.WriteFile(file, []byte(prose+marker+want.String()), 0o600)
	} else if got != want.String() {
		t.Error("docs/configuration.md is out of date; run: make docs")
	}
	if err != nil {
		t.Fatal(err)
	}
}

func innerType(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		return t.Elem()
	}
	return t
}

func docOf(t *testing.T, f reflect.StructField) string {
	if f.Tag.Get("doc") == "" {
		t.Errorf("the key %s has no doc", f.Tag.Get("key"))
	}
	return regexp.MustCompile(`(^|[ (])'([^']+)'`).ReplaceAllString(f.Tag.Get("doc"), "$1`$2`")
}

func describeSection(t *testing.T, out *strings.Builder, path, doc string, section reflect.Type) {
	fmt.Fprintf(out, "\n## %s\n\n%s\n", path, doc)
	var rows, below strings.Builder
	if !isSection(section) {
		return
	}
	for _, f := range keyFields(section) {
		key, doc, inner := f.Tag.Get("key"), docOf(t, f), innerType(f.Type)
		if isSection(inner) && key != "tls" {
			describeSection(t, &below, path+"."+key, doc, inner)
			continue
		}
		preset := ""
		if f.Tag.Get("required") != "" {
			preset = "required"
		} else if value := f.Tag.Get("default"); value != "" {
			preset = "`" + value + "`"
		}
		if choices := strings.Fields(f.Tag.Get("oneof")); len(choices) > 0 {
			doc += " One of `" + strings.Join(choices, "`, `") + "`."
		}
		if most := f.Tag.Get("max"); most != "" {
			doc += " At most `" + most + "`."
		}
		fmt.Fprintf(&rows, "| `%s` | %s | %s |\n", key, preset, doc)
	}
	if rows.Len() > 0 {
		out.WriteString("\n| key | default | meaning |\n| --- | --- | --- |\n" + rows.String())
	}
	out.WriteString(below.String())
}

func TestTheExamplesLoad(t *testing.T) {
	for _, name := range []string{"KAFKA_PASSWORD", "API_TOKEN", "SHAPER_ADMIN_TOKEN", "DATABASE_PASSWORD"} {
		t.Setenv(name, "a secret of some length")
	}
	t.Setenv("KAFKA_BROKERS", "one:9092,two:9092")
	files, _ := filepath.Glob("../../configs/*.yaml")
	if len(files) == 0 {
		t.Fatal("no examples")
	}
	for _, file := range files {
		if _, err := Load(file); err != nil {
			t.Error(err)
		}
	}
}

// A YAML block that starts with source is a whole file.
func TestTheConfigsInTheDocsLoad(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	found := 0
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, block := range regexp.MustCompile("(?s)```yaml\r?\n(source:.*?)```").FindAllSubmatch(text, -1) {
			found++
			if _, err := Parse(page, block[1]); err != nil {
				t.Error(err)
			}
		}
	}
	if found == 0 {
		t.Error("no configs in the docs")
	}
}
