package policy

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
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
	t.Log(calls, "calls")
	if calls == 0 {
		t.Fatal("no vectors")
	}
}

func texts(p *Policy) string {
	var lines []string
	for _, r := range p.Rules {
		lines = append(lines, r.Text)
	}
	return strings.Join(lines, "\n")
}

func parse(dir, text string) (*Policy, error) {
	return Loader{Dirs: []string{dir}, Overlay: map[string]string{filepath.Join(dir, "a.policy"): text}}.Load()
}

func TestOrderOfFiles(t *testing.T) {
	dir := folder(t, map[string]string{
		"run/20-b.policy": "!include include/x", "run/include/x": "run * * * deny",
		"etc/20-b.policy": "hidden", "etc/include/x": "etc * * * deny",
		"etc/10-a.policy": "!include include/x\r\n!compat-4.0\rlast * * * deny",
		"old/s":           "$include:include/y", "old/include/y": "$anyvm $default allow,target=$adminvm",
		"old/s+b": "", "old/s.t": "a b ask", "old/s.rpmnew": "bad", "old/.s": "bad", "old/s~": "bad",
	})
	p, err := Loader{Dirs: []string{dir + "/missing", dir + "/run", dir + "/etc"}, Legacy: dir + "/old"}.Load()
	must(t, err)
	const want = `etc * * * deny
s +b @anyvm @anyvm deny
s +b @anyvm @adminvm deny
s * @anyvm @default allow target=@adminvm
s.t * a b ask
last * * * deny
run * * * deny`
	if got := texts(p); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeff# saved by an editor": "a.policy:1: qrexec does not take a byte order mark",
		"\n# caf\xe9":                "a.policy:2: this is not UTF-8",
		"\n!include a.policy":        "includes itself",
		"\r\n\r\n!include gone":      "a.policy:3: ",
		"!include /dev/zero":         "not a file",
		"x * @dispvm work allow":     `"@dispvm" cannot be a source`,
	} {
		if _, err := parse(t.TempDir(), text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestLint(t *testing.T) {
	for text, want := range map[string]string{
		"* * @anyvm @anyvm deny\nx +a work vault allow":               "never decides",
		"x * work dom0 deny\nx * work @adminvm allow":                 "never decides",
		"* * @anyvm @anyvm deny\nx * work dom0 allow":                 "",
		"x +a work vault deny\nx * work vault allow":                  "",
		"x * work @default ask\nx * work @default allow target=vault": "",
		"x * @type:appvm vault allow":                                 "the types are",
		"x * $anyvm vault allow":                                      "keywords begin with @",
		"x * work @dispvm:vault allow":                                "not a template",
	} {
		p, err := parse(t.TempDir(), text)
		must(t, err)
		if got := p.Lint(testSystem(t)); (len(got) == 0) != (want == "") || !strings.Contains(fmt.Sprint(got), want) {
			t.Errorf("%q: got %v, want %q", text, got, want)
		}
	}
}

// FuzzRoutesMissNoCall checks that Routes lists every call that Evaluate allows.
func FuzzRoutesMissNoCall(f *testing.F) {
	for _, v := range vectors(f) {
		for _, text := range v.Files {
			for _, c := range v.Calls[:min(len(v.Calls), 2)] {
				f.Add(text, c.Source, c.Target, c.Service)
			}
		}
	}
	s, dir := testSystem(f), f.TempDir()
	f.Fuzz(func(t *testing.T, text, source, target, service string) {
		if strings.Contains(text, "/") || strings.Contains(text, "..") {
			text = strings.ReplaceAll(text, "include", "") // stay inside dir
		}
		p, err := parse(dir, text)
		if err != nil {
			if _, located := errors.AsType[*Error](err); !located {
				t.Fatalf("no position: %v", err)
			}
			return
		}
		p.Lint(s)
		v := p.Evaluate(s, Call{source, target, service})
		source = string(s.byName(Token(source)))
		name, argument, _ := strings.Cut(service, "+")
		routes := slices.Collect(p.Routes(s, source))
		for _, choice := range append(v.Targets, v.Target) {
			to := string(caller{system: s, source: source}.resolve(Token(choice)))
			if to != "" && to != source && !slices.ContainsFunc(routes, func(r Route) bool {
				return r.Rule == v.Rule && r.Destination == to && covers(r.Service, name) && covers(r.Argument, "+"+argument)
			}) {
				t.Fatalf("%s lets the call go to %s, which is not among %v", v.Rule.Position, to, routes)
			}
		}
	})
}
