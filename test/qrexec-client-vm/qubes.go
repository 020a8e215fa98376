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

// machine is the folder of all qubes:
//
//	NAME/home  the qube's home
//	NAME/rpc   its own services, tried before those of $QREXEC_SERVICE_PATH
//	NAME/env   further variables, one a line
//	NAME/wire  if this folder exists, it gets a copy of every call's bytes
//	NAME/template  for a disposable, the name of its template
//	policy.d   policy files, read with the shipped ones or, by their name, instead
//	room       if it exists, a word for each disposable that fits into memory
//	system.json  if it exists, the qubes, in place of those in policy.go
type machine struct{ dir, source string }

func openMachine() (machine, error) {
	m := machine{os.Getenv("QREXEC_TEST_DIR"), cmp.Or(os.Getenv("QREXEC_TEST_QUBE"), "work")}
	if m.dir == "" {
		return m, errors.New("QREXEC_TEST_DIR is not set")
	}
	return m, nil
}

// start returns a running qube. A disposable has a new home, and the rest of its template.
func (m machine) start(name, template string) (qube, error) {
	q := qube{machine: m, name: name, dir: filepath.Join(m.dir, name), template: filepath.Join(m.dir, template)}
	return q, os.MkdirAll(q.home(), 0o700)
}

type qube struct {
	machine             machine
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

// environ has nothing of the caller's but what this program needs.
func (q qube) environ() []string {
	env := []string{"HOME=" + q.home(), "QREXEC_TEST_QUBE=" + q.name}
	for _, name := range []string{"PATH", "TMPDIR", "GORACE", "QREXEC_TEST_DIR", "QREXEC_SERVICE_PATH"} {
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
