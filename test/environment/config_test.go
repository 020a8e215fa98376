package environment

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"qubicle/test/harness"
	"qubicle/vm-side/guest/agentconfig"
)

const layered = `[profile.base]
env = ["CI", "MODE=a b=$c"]
timeout = "1h"
[profile.web]
extends = "base"
env = ["...", "DEBUG=1"]
[profile.api]
env = ["MODE=api"]
[project."~/../project"]
profile = "web"
[project."~/../project/api"]
profile = "api"
`

func TestTheFolderChoosesTheProfile(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure(strings.ReplaceAll(layered, "~/..", w.Dir))
	w.Sh("git init -q; mkdir api api2; ln -s project/api ../link")
	for start, want := range map[string]string{
		"CI=yes qubicle run":                                                   "yes a b=$c 1",
		"cd api2; qubicle exec":                                                " a b=$c 1",
		"cd ../link; qubicle run":                                              " api ",
		"QUBICLE_PROFILE=api qubicle run":                                      " api ",
		"QUBICLE_PROFILE=api qubicle run --profile base":                       " a b=$c ",
		"CI=no qubicle run --profile api --env CI --env DEBUG=2,3 --env MODE=": "no  2,3",
	} {
		harness.Equal(t, w.Sh(start+` -- sh -c 'echo "$CI $MODE $DEBUG"'`), want+"\n")
	}
	w.Start("QUBICLE_PROFILE=wbe qubicle run -- true").Exits(125, "QUBICLE_PROFILE", `"web"`)
	w.Start("ANTHROPIC_API_KEY=k qubicle run --env ANTHROPIC_API_KEY -- true").Exits(125, "would give ANTHROPIC_API_KEY to the agent")

	harness.Contains(t, w.Sh("qubicle config | tr -s ' '"), "# profile: web, chosen by [project.",
		`env = ["CI", "MODE=a b=$c", "DEBUG=1"] # [profile.web] and [profile.base]`, `timeout = "1h" # [profile.base]`, `layer = "auto" # default`)
	harness.Contains(t, w.Sh("qubicle config --profile api --json | tr -d ' \n'"), `"chosen_by":"--profile"`, `{"key":"env","value":["MODE=api"],"from":["api"]}`)
}

func TestWhatConfigPrintsIsAProfile(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.WithKeys()
	w.Configure("[profile.default]\nexec.allow = [[\"git\", \"fetch\"]]\nmemory = \"1GiB\"\nenv = [\"A=\\\"\\n\"]\ngateway.api.openai.key_file = \"~/k\"\n" +
		w.VaultRule("key", "use = [\"commit\"]\naction = \"ask\""))
	const values = `qubicle config | sed 's/ *# [^"]*$//; /^#/d'`
	first := w.Sh(values)
	w.Configure("[profile.default]\n" + first)
	harness.Equal(t, w.Sh(values), first)
}

func TestFlagsWidenOneRun(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { fmt.Fprintln(out, "served") }))
	defer server.Close()
	w.ConfigureGateway(`unlisted = "deny"`)
	w.Sh("echo .env >.gitignore; mkdir sub; echo value >sub/.env" + commit)
	const flags = `cd sub; qubicle run --allow $1 --include .env $2 -- sh -c "cat .env; curl -sS $1"`
	address := server.Listener.Addr().String()
	harness.Equal(t, w.Sh(flags, address), "value\nserved\n")
	w.Start(`qubicle run -- sh -c "cat sub/.env; curl -sS $1"`, address).Exits(7, "No such file")
	w.Start(flags, address, "--layer=qubes").Exits(125, "only the gateway qube decides", "[profile.default.gateway]")
	w.Start(flags, "https://example.com/").Exits(125, "--allow", "not schemes")
}

func TestAnAgentIsDefinedByData(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Sh(put + `put mine '#!/bin/sh\necho "$@" >>~/.mine/log; cat ~/.mine/log; test $1 = --again || grep -o "http[^\\"]*\\|dark" ~/.mine/settings.json | xargs echo $MINE_KEY'
			put ~/.mine/settings.json '{"theme": "dark"} // a comment'; echo dummy >~/key; chmod 600 ~/key`)
		w.ConfigureGateway(`api.openai.key_file = "~/key"
[profile.default]
copy = ["~/.mine/settings.json"]
[agent.mine]
command = ["./mine"]
api = ["openai"]
env = ["MINE_KEY=${key}"]
keep = ["~/.mine/log"]
resume = ["./mine", "--again"]
resume_options = ["--model"]
settings."~/.mine/settings.json".url = "${openai}/v1"
`)
		harness.Contains(t, w.Sh("qubicle run $L -- env A=1 ./mine --model m first"), agentconfig.Placeholder+" dark http://127.0.0.1:", "/v1\n")
		harness.Equal(t, w.Sh("qubicle resume"), "--model m first\n--again --model m\n")
		harness.Equal(t, w.Sh("qubicle run $L --agent mine -- sh -c './mine second' >/dev/null; qubicle resume"), "second\n--again\n")
		w.Start("qubicle run --agent mien -- true").Exits(125, `there is no agent "mien"`, "config.toml", `"mine"`)
	})
}
