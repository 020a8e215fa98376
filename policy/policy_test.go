package policy

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testSystem(t testing.TB) System {
	data, err := os.ReadFile("testdata/system.json")
	must(t, err)
	s, err := ParseSystem(data)
	must(t, err)
	return s
}

func folder(t testing.TB, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

type outcome struct {
	Action       Action
	Target, User string
	Targets      []string
}

type vector struct {
	ID    string
	Files map[string]string
	Loads bool
	Calls []struct {
		Call
		Want outcome
	}
}

func vectors(t testing.TB) []vector {
	f, err := os.Open("testdata/cases.jsonl.gz")
	must(t, err)
	defer f.Close()
	lines, err := gzip.NewReader(f)
	must(t, err)
	var all []vector
	for decoder := json.NewDecoder(lines); decoder.More(); {
		var v vector
		must(t, decoder.Decode(&v))
		all = append(all, v)
	}
	return all
}

func TestAgreesWithQubes(t *testing.T) {
	s, calls := testSystem(t), 0
	for _, v := range vectors(t) {
		p, err := Loader{Dirs: []string{folder(t, v.Files)}}.Load()
		if _, located := errors.AsType[*Error](err); v.Loads && err != nil || !v.Loads && !located {
			t.Errorf("%s: Qubes loads it: %t; we say: %v", v.ID, v.Loads, err)
			continue
		}
		for _, c := range v.Calls {
			calls++
			verdict := p.Evaluate(s, c.Call)
			got := outcome{Action: verdict.Action, Target: verdict.Target, Targets: verdict.Targets}
			if got.Action == Allow {
				got.User = verdict.Rule.User
			}
			if !reflect.DeepEqual(got, c.Want) {
				t.Errorf("%s: %v: got %v (%s), want %v", v.ID, c.Call, got, verdict.Reason, c.Want)
			}
		}
	}
	if t.Log(calls, "calls"); calls == 0 {
		t.Fatal("no vectors")
	}
}
