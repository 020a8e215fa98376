package runproto

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/usage"
)

var update = flag.Bool("update", false, "rewrite the golden files")

var exampleManifest = Manifest{
	Submodules: []Submodule{{Path: "lib/\xff", Commits: []string{objectID("f")}}},
	Stopped:    &Stopped{Files: []File{{Path: "MERGE_HEAD", Content: []byte("x"), Executable: true}}, Commits: []string{objectID("f")}, Index: exact.List{"\xff"}},
	Format:     "sha1", Tree: objectID("1"), Repository: true, Head: objectID("2"), Branch: "refs/heads/caf\xe9",
	Shallow: []string{objectID("3")}, Sparse: true,
	Filters: Filters{Names: []string{"lfs"}, Stored: objectID("4"), Working: objectID("5")},
	Refs:    []Ref{{Name: "refs/tags/v1", ID: objectID("6")}},
	Shared:  []Ref{{Name: "refs/remotes/origin/main", ID: objectID("d")}}, Remotes: []Remote{{Name: "origin", Digest: "5d41"}}, OriginHead: "refs/remotes/origin/main", SignCommits: true, SignTags: true,
	Settings: exact.List{"user.name", "Ren\xe9"}, Ignore: "*.\xff\n",
}

var exampleTerminal = &Terminal{
	Size: TerminalSize{Rows: 24, Cols: 80}, Stdin: true, Stderr: true,
	Foreground: "rgb:0000/0000/0000", Background: "rgb:ffff/ffff/ffff", Row: 7, KittyKeyboard: true,
}

// examples has a value of every message, with every field set. Each field that
// carries arbitrary bytes has some that are not UTF-8.
var examples = map[string]any{
	"request": Request{
		Manifest: exampleManifest, Subfolder: "src/\xff", Limits: Limits{Size: 4 << 30, Files: 500_000},
		Plan: Plan{
			Command: Command{
				Setup: exact.List{"make", "\xfe"}, Argv: exact.List{"cat", "\xff"}, Env: exact.List{"NAME=\xff"},
				Terminal: exampleTerminal, Caches: []string{"~/.cache/pip"}, Inherited: Inherited{Env: exact.List{"TZ=\xff"}, Terminfo: []byte{1}, Zone: []byte{2}},
				Pauses: true, Needless: []string{"news.example.com"},
				Files:        []File{{Path: "bin/\xff", Content: []byte("#!/bin/sh\n"), Executable: true}},
				AgentProgram: "bin/\xff", Agent: &Agent{Name: "helper", APIs: []string{"openai"}, Env: exact.List{"NAME=\xff"}, Settings: "['~/a.json']\n"},
				Brought: &Brought{Name: "helper\xff", Program: "/opt/\xff", Interpreter: "/opt/node\xff", InterpreterName: "node\xff"},
			},
			ReadOnly: exact.List{"/opt/\xff"}, Secrets: exact.List{"/opt/key\xff"}, Search: SearchNothing, Resources: Resources{Memory: 1 << 30, Pids: 500, CPUs: 1.5, Disk: 2 << 30},
			Borrowed: exact.List{"~/\xff"}, ReadOnlyWorkspace: true, Nested: true, Container: true, Image: "/images/\xff", NoSandbox: true,
			Engine: "docker", Runtime: "runsc", Docker: true, Bare: true,
			Sidecars: []Sidecar{{
				Name: "db", Image: "postgres", Env: exact.List{"NAME=\xff"}, Entrypoint: exact.List{"\xfe"}, Command: exact.List{"\xff"},
				User: "postgres", Dir: "/data", Ready: exact.List{"test", "\xff"}, Completes: true,
			}},
			Devcontainer: &Devcontainer{
				Env: exact.List{"NAME=\xff"}, RemoteEnv: exact.List{"NAME=\xfe"}, Steps: []Step{{Phase: "onCreateCommand", Argv: exact.List{"\xff"}}},
				Probe: "none", Folder: "/src", Subfolder: "api", StartsThere: true, Hosts: []string{"pg"},
			},
			FromPath: &FromPath{Shown: [][2]exact.String{{"/a/\xff", "/b"}}, Absent: map[string]string{"c": "it is private"}, Checkouts: map[string]string{"/d/e": "/d"}},
		},
		Personal:     &Personal{Home: "/home/\xff", MentionsHome: exact.List{"\xff.md"}, InProject: exact.List{"\xfe.md"}},
		CallerServes: true, Offline: true, Keep: exact.List{"notes/\xff"}, Restore: 512,
		Root: "/src/\xff", Borrow: Borrow{Named: exact.List{"\xfe"}, Default: exact.List{"\xff/venv"}, Files: exact.List{"\xfe/.npmrc"}, Sent: true}, CachedSetup: SetupNeeded, Images: 2,
		Packs: "/state/\xff", Compressed: true,
	},
	"control-message": ControlMessage{Resize: &TerminalSize{Rows: 30, Cols: 100}, Stop: syscall.SIGTERM, Resend: true},
	"event": Event{
		Kind: EventExited, Status: 127, Message: "not found", Filled: []string{"~/.cache/pip"}, Usage: usage.Report{
			Models: []usage.Model{{API: "anthropic", Model: "m", Requests: 2, Input: 30, Output: 4, Unreported: 1}},
			Tools:  []string{"anthropic: web_search"}, Refused: []string{"the budget is spent"},
		},
		Denied:    []string{"example.com:443"},
		Isolation: Isolation{Landlock: 6, Limits: "cgroup", Qube: "disp42", Boundary: "runtime runsc"}, Lifetime: 28800, Activity: Waiting,
	},
	"work": Work{
		Tree: objectID("7"), Sync: 2, Stopped: true, Merging: objectID("a"), Head: objectID("8"), Branch: "refs/heads/main", Refs: []Ref{{Name: Stash, ID: objectID("9")}},
		LeftOut: exact.List{"build/\xff"}, Problem: "too large",
		Notes: &Stopped{Files: []File{{Path: "MERGE_HEAD", Content: []byte("x"), Executable: true}}, Commits: []string{objectID("f")}, Index: exact.List{"\xff"}},
	},
	"operation": Operation{
		Kind: OperationShell, Argv: exact.List{"ls", "\xff"}, Terminal: exampleTerminal, Port: 3000, Path: "out/\xff", Quick: true, Force: true,
		Tree: objectID("e"), Env: exact.List{"NAME=\xff"}, Image: BuiltPrefix + "5d41", Text: "go on",
		Recipe: &Recipe{
			Image: "debian", Dockerfile: "FROM debian\n", Context: "src", Target: "dev", Args: map[string]string{"A": "b"}, Copy: map[string]string{"/init.sql": "db/init.sql"},
			Local: []string{"base"}, Dev: true, Features: []RecipeFeature{{Source: "./tool", Options: map[string]string{"version": "1"}}}, ContainerUser: "root", RemoteUser: "dev",
			Locked: map[string]string{"example.com/tool:1": "sha256:00"},
		},
		Sync: &Sync{Number: 2, After: 1, Users: exampleManifest, OldHead: objectID("a"), Head: objectID("d"), Index: exact.List{"100644 " + objectID("b") + " 0\t\xff"}, Stopped: exampleManifest.Stopped,
			Changes: []FileChange{{Path: "\xff", OldMode: "100644", OldID: objectID("b"), NewMode: "100755", NewID: objectID("c")}}},
	},
	"reply":         Reply{Problem: "no such file", Unchanged: true, Offset: 4096, Stale: "a was changed just now"},
	"view":          View{Lines: []string{"\x1b[1m$\x1b[m ls"}},
	"exit":          Exit{Status: 127, Problem: "not found", Denied: []string{"example.com:443"}},
	"patch-request": PatchRequest{Manifest: exampleManifest, Limits: Limits{Size: 1 << 20, Files: 100}, Store: "/store", Subfolder: "src/\xff"},
	"vm-account":    VMAccount{UID: 1000, GID: 100, Env: exact.List{"NAME=\xff"}, Disk: true, Podman: true, Root: true},
}

func objectID(digit string) string { return strings.Repeat(digit, 40) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// decode returns a value of example's type, and fails on a key that has no field.
func decode(t *testing.T, data []byte, example any) reflect.Value {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	value := reflect.New(reflect.TypeOf(example))
	must(t, decoder.Decode(value.Interface()))
	return value.Elem()
}

// unsetFields returns the path of every encoded field, at any depth, that is zero or empty.
func unsetFields(path string, value reflect.Value) (unset []string) {
	switch kind := value.Kind(); {
	case kind == reflect.Struct:
		for i := range value.NumField() {
			if field := value.Type().Field(i); field.Tag.Get("json") != "-" {
				unset = append(unset, unsetFields(path+"."+field.Name, value.Field(i))...)
			}
		}
	case value.IsZero(), (kind == reflect.Slice || kind == reflect.Map) && value.Len() == 0:
		return []string{path}
	case kind == reflect.Pointer:
		return unsetFields(path, value.Elem())
	case kind == reflect.Slice || kind == reflect.Map:
		for _, element := range value.Seq2() {
			unset = append(unset, unsetFields(path+"[]", element)...)
		}
	}
	return unset
}

func TestGoldenFiles(t *testing.T) {
	for name, example := range examples {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join("testdata", name+".json")
			encoded, err := json.MarshalIndent(example, "", "  ")
			must(t, err)
			encoded = append(encoded, '\n')
			if *update {
				must(t, os.WriteFile(file, encoded, 0o644))
			}
			golden, err := os.ReadFile(file)
			must(t, err)
			if !bytes.Equal(encoded, golden) {
				t.Errorf("the encoding differs from %s; raise Version, and run go test -update\n%s", file, encoded)
			}
			decoded := decode(t, golden, example)
			if !reflect.DeepEqual(decoded.Interface(), example) {
				t.Errorf("%s decodes to\n%+v\nwant\n%+v", file, decoded, example)
			}
			for _, field := range unsetFields(decoded.Type().Name(), decoded) {
				t.Errorf("%s lacks %s; set it in examples and run go test -update", file, field)
			}
		})
	}
}

func TestUnsetFieldsAreFoundAtAnyDepth(t *testing.T) {
	value := struct {
		Size  *TerminalSize
		Refs  []Ref
		Names []string
	}{&TerminalSize{Rows: 1}, []Ref{{Name: "a"}}, []string{}}
	got, want := unsetFields("", reflect.ValueOf(value)), []string{".Size.Cols", ".Refs[].ID", ".Names"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
