package environment

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"qubicle/test/harness"
)

func withLockFile(w *harness.World) {
	w.Sh(`echo '{}' >package.json; echo 'module m' >go.mod; mkdir -p ~/go/pkg/mod ~/.npm/_cacache
		echo '{"a": {"resolved": "https://mirror.example.com/a.tgz"}, "b": {"resolved": "https://evil.example.net/b.tgz"},
			"c": {"resolved": "https://api.openai.com/c.tgz"}}' >package-lock.json
		printf 'registry=https://other.example.net:8443/\n' >.npmrc
		printf 'registry=https://mirror.example.com/npm/\n//mirror.example.com/:_authToken=secret\n' >~/.npmrc
		go env -w GOPROXY=https://me:secret@go.example.com GOSUMDB=off`)
	npm, err := exec.LookPath("npm")
	harness.Must(w.T, err)
	w.Env = append(w.Env, strings.TrimSpace(w.Sh("echo PATH=$PATH:$1", filepath.Dir(npm))))
}

func TestInitProposesAndAsks(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withLockFile(w)
	w.Start("qubicle init </dev/null").Exits(1, "there was no answer", "--yes")
	w.Start(`printf 'y\ny\nn\n' | qubicle init`).Exits(1, "nothing was written")
	p := w.Start(`test ! -e $CONFIG; printf 'y\n\nY\n' | qubicle init`)
	p.Exits(0, "found go.mod, package-lock.json", "GOPROXY has a password in it", "api.openai.com is left out: it is a model provider's own host", "added the profile project")
	harness.Contains(t, p.Stdout.String(), `setup = ["npm", "ci"]`, "Only .npmrc names other.example.net:8443", "Only package-lock.json names evil.example.net")
	harness.Contains(t, w.Sh("qubicle config"), `borrow = ["~/go/pkg/mod", "~/.npm/_cacache"]`,
		`env = ["GOPROXY=https://go.example.com", "GOSUMDB=off", "npm_config_registry=https://mirror.example.com/npm/"]`,
		`setup_inputs = ["package.json", "package-lock.json", ".npmrc"]`,
		`gateway.registry.go.upstream = ["https://go.example.com"]`, `gateway.registry.npm.min_age = "48h"`,
		`gateway.registry.npm.upstream = ["https://mirror.example.com/npm", "https://other.example.net:8443"]`)
	harness.Equal(t, strings.Contains(p.Stdout.String()+p.Stderr.String()+w.Sh("cat $CONFIG"), "secret"), false)
	w.Start("qubicle init --yes").Exits(1, "this project has the profile project already")
}

func TestInitTrustsNothingInTheProject(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withLockFile(w)
	w.Sh(put + `put bin/npm '#!/bin/sh\ntouch ~/ran'; put pip.py 'import os; open(os.environ["HOME"] + "/ran", "w")'; mkfifo requirements.txt; ln -s ~/.netrc uv.toml
		echo 'url = "https://private.example.net"' >~/.netrc; mkdir node_modules; mv ../project $'../a"\n[x]'; mkdir ../project`)
	p := w.Start(`cd ../a\"*; PATH=$PWD/bin:$PATH qubicle init --yes --allow extra.example.com >/dev/null; qubicle config; test ! -e ~/ran`)
	p.Exits(0, "added the profile a-x")
	harness.Contains(t, p.Stdout.String(), `"https://mirror.example.com/npm"`, `"extra.example.com"`, `"node_modules"`)
	harness.Equal(t, strings.Contains(p.Stdout.String(), "example.net") || strings.Contains(p.Stdout.String(), "setup"), false)
	harness.Equal(t, strings.Contains(w.Sh("cat $CONFIG"), "private.example.net"), false)
}

func TestInitKeepsTheUsersFile(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(`printf '# café\r\n[profile.project]\r\n[profile.default]\r\ntimeout = "1h"' | iconv -t UTF-16 >~/dotfile; ln -s ~/dotfile $CONFIG; qubicle init --yes; test -L $CONFIG`)
	harness.Contains(t, w.Sh("cat $CONFIG; qubicle config"), "# café\r\n", "# profile: project-2", `timeout = "1h"`)

	w.Configure("[profile.default]\nlayer = \"qubes\"\n")
	harness.Contains(t, w.Sh("qubicle init --yes --profile shop --allow example.com"), `dispvm = "agent-dvm-shop"`, "under profiles in the Salt pillar", `        allow: ["example.com"]`)
	harness.Equal(t, strings.Contains(w.Sh("cat $CONFIG"), "example.com"), false)
}
