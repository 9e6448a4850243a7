//go:build integration && linux

// Package bench measures whole processes on real servers, and writes the tables
// and plots of docs/performance.md. Each benchmark is one run, so use -benchtime 1x.
package bench

import (
	"flag"
	"testing"

	"shaper/internal/testenv"
)

const docs = "../../docs/"

var (
	update = flag.Bool("update", false, "write the results to docs/")
	bento  = flag.String("bento", "", "the path of a Bento binary to compare with")
)

func TestMain(m *testing.M) {
	testenv.AtExit(writeTables)
	testenv.Main(m)
}
