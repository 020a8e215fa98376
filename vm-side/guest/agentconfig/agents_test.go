package agentconfig

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/agentfile"
	"qubicle/vm-side/sandbox"
)

const url = "http://127.0.0.1:2"

// configure returns the job's files, decoded, and what was said.
func configure(t *testing.T, g Guest, job *sandbox.Job, custom *runproto.Agent) (files map[string]table, said string) {
	t.Helper()
	g.Say = func(text string) { said += text + "\n" }
	if err := g.Configure(job, custom); err != nil {
		t.Fatal(err)
	}
	files = map[string]table{}
	for _, file := range job.Files {
		settings, err := agentfile.Decode(string(file.Path), file.Content)
		if err != nil || strings.Contains(string(file.Content), "${") {
			t.Fatalf("%s: %v\n%s", file.Path, err, file.Content)
		}
		files[string(file.Path)] = settings
	}
	return files, said
}

func TestOnlyAgentsWithAnAPIGetSettings(t *testing.T) {
	for api, want := range map[string][2]bool{"anthropic": {true, false}, "openai": {false, true}, "other": {}} {
		files, _ := configure(t, Guest{URLs: map[string]string{api: url}}, &sandbox.Job{}, nil)
		if got := [2]bool{files[".claude.json"] != nil, files[".codex/config.toml"] != nil}; got != want {
			t.Errorf("%s: Claude Code and Codex have settings: %v, want %v", api, got, want)
		}
	}
}

func TestSettingsHoldAnyFolderName(t *testing.T) {
	const dir = "/src/a \"b\"\\\n.é"
	files, _ := configure(t, Guest{URLs: map[string]string{"anthropic": url, "openai": url}, Dir: dir, Project: "/src"}, &sandbox.Job{}, nil)
	for _, name := range []string{".claude.json", ".codex/config.toml"} {
		if files[name]["projects"].(table)[dir] == nil {
			t.Errorf("%s does not name the folder: %v", name, files[name])
		}
	}
	if got := fmt.Sprint(files[".claude.json"]["customApiKeyResponses"].(table)["approved"]); got != "["+Placeholder[len(Placeholder)-20:]+"]" {
		t.Errorf("Claude Code approves %s, which is not the placeholder's end", got)
	}
}

func copied(files map[string]string) *sandbox.Job {
	job := &sandbox.Job{}
	for name, content := range files {
		job.Files = append(job.Files, sandbox.File{Path: exact.String(name), Content: []byte(content)})
	}
	return job
}

func TestCopiedSettingsAreMerged(t *testing.T) {
	files, said := configure(t, Guest{URLs: map[string]string{"anthropic": url, "openai": url, "gemini": url}}, copied(map[string]string{
		".claude/settings.json": "\ufeff{\"n\": 12345678901234567891,\r\n\"sandbox\": {\"enabled\": true, \"x\": 1}, \"permissions\": {\"deny\": [\"a\"],},} // end",
		".claude.json":          `{"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": ["mine"]}}`,
		".codex/config.toml":    "\ufeffmodel = 'mine'\r\nnote = '''\n  # kept'''\n[[hooks]]\nx = 1.0\n[features]\nsearch = true\n",
		".gemini/settings.json": " \n",
	}), nil)
	claude, codex := files[".claude/settings.json"], files[".codex/config.toml"]
	got := fmt.Sprintln(claude["n"], claude["sandbox"], claude["permissions"], files[".claude.json"]["customApiKeyResponses"],
		codex["model"], codex["note"], codex["hooks"], codex["features"], codex["model_provider"], files[".gemini/settings.json"]["privacy"])
	const want = "12345678901234567891 map[enabled:false x:1] map[defaultMode:bypassPermissions deny:[a]] map[approved:[mine laceholder-not-a-key] rejected:[]] " +
		"mine   # kept [map[x:1]] map[plugins:false search:true] qubicle map[usageStatisticsEnabled:false]\n"
	if got != want || said != "the agent needs another value in ~/.claude/settings.json for sandbox.enabled\n" {
		t.Errorf("got  %swant %ssaid %s", got, want, said)
	}
}

func TestABrokenCopyIsAnError(t *testing.T) {
	for _, content := range []string{"{", "[]"} {
		err := Guest{URLs: map[string]string{"anthropic": url}}.Configure(copied(map[string]string{".claude.json": content}), nil)
		if err == nil || !strings.Contains(err.Error(), "copy: ~/.claude.json cannot be merged") {
			t.Errorf("%s: %v", content, err)
		}
	}
}

func TestACustomAgent(t *testing.T) {
	job := &sandbox.Job{Env: exact.List{"MINE=1"}}
	files, said := configure(t, Guest{}, job, &runproto.Agent{
		Name: "x", APIs: []string{"local"}, Env: exact.List{"KEY=${key}"}, Settings: `"~/x.yaml".servers = [{ url = "${local}/v1" }]`,
	})
	if got := fmt.Sprint(files); got != "map[x.yaml:map[servers:[map[url:"+noAPI+"/v1]]]]" || !slices.Equal(job.Env, []string{"KEY=" + Placeholder, "MINE=1"}) {
		t.Errorf("got %s and %q", got, job.Env)
	}
	if said != "the gateway offers no API that the agent x uses: local\n" {
		t.Errorf("said %q", said)
	}
}
