package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

var errRefused = errors.New("Request refused") //nolint:staticcheck // qrexec's own words

// bed is the folder of all qubes:
//
//	NAME/home  the qube's home
//	NAME/rpc   its own services, tried before those of $QREXEC_SERVICE_PATH
//	NAME/env   further variables, one a line
//	NAME/wire  if this folder exists, it gets a copy of every call's bytes
//	NAME/template  for a disposable, the name of its template
//	policy.d   policy files, read with the shipped ones or, by their name, instead
//	system.json  if it exists, the qubes, in place of those in policy.go
type bed struct{ dir, source string }

func openBed() (bed, error) {
	b := bed{os.Getenv("QREXEC_BED"), cmp.Or(os.Getenv("QREXEC_BED_QUBE"), "work")}
	if b.dir == "" {
		return b, errors.New("QREXEC_BED is not set")
	}
	return b, nil
}

// start returns a running qube. A disposable has a new home, and the rest of its template.
func (b bed) start(name, template string) (qube, error) {
	q := qube{bed: b, name: name, dir: filepath.Join(b.dir, name), template: filepath.Join(b.dir, template)}
	return q, os.MkdirAll(q.home(), 0o700)
}

type qube struct {
	bed                 bed
	name, dir, template string
}

func (q qube) home() string { return filepath.Join(q.dir, "home") }

func (q qube) find(names ...string) (string, bool) {
	for _, name := range names {
		for _, dir := range append([]string{filepath.Join(q.template, "rpc")}, filepath.SplitList(os.Getenv("QREXEC_SERVICE_PATH"))...) {
			if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
				return filepath.Join(dir, name), true
			}
		}
	}
	return "", false
}

// environ has nothing of the caller's but what the bed itself needs.
func (q qube) environ() []string {
	env := []string{"HOME=" + q.home(), "QREXEC_BED_QUBE=" + q.name}
	for _, name := range []string{"PATH", "TMPDIR", "GORACE", "QREXEC_BED", "QREXEC_SERVICE_PATH"} {
		env = append(env, name+"="+os.Getenv(name))
	}
	more, _ := os.ReadFile(filepath.Join(q.template, "env"))
	for line := range strings.Lines(string(more)) {
		env = append(env, strings.TrimSpace(line))
	}
	return env
}

func (q qube) tap(direction string, r io.Reader) io.Reader {
	copied, err := os.Create(filepath.Join(q.template, "wire", fmt.Sprintf("%d.%s", os.Getpid(), direction)))
	if err != nil {
		return r
	}
	return io.TeeReader(r, copied)
}
