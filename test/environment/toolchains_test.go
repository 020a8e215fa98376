package environment

import (
	"strings"
	"testing"

	"qubicle/test/harness"
)

func withToolchains(w *harness.World) {
	w.Sh(put + `cd ~; put .local/bin/tool '#!/bin/sh\necho tool'; put go/bin/old '#!/bin/sh\necho old'
		put .nvm/versions/node/v1/bin/node1 '#!/bin/sh\necho node'; put .nvm/nvm.sh 'nvm() { echo "nvm $1"; }'
		put .pyenv/versions/3/lib/site.py code; put .rustup/settings.toml 'default = "stable"'
		put .config/mise/config.toml '[tools]\nnode = "1"\n[env]\nTOKEN = "secret"'
		for f in .nvm/versions/node/v1/etc/npmrc .pyenv/versions/3/pip.conf .sdkman/candidates/maven/3/conf/settings.xml .cargo/credentials.toml \
			.local/share/uv/credentials/c .npmrc; do put $f secret; done`)
	w.Env = append(w.Env, strings.TrimSpace(w.Sh("echo PATH=$HOME/.local/bin:$HOME/go/bin:$HOME/.nvm/versions/node/v1/bin:$PATH")))
}

func TestToolchainsWorkInEveryKindOfShell(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withToolchains(w)
	for _, command := range []string{"run", "exec"} {
		for _, shell := range []string{"sh -c", "sh -lc", "bash -lc", "bash -ic", "bash -lic"} {
			harness.Equal(t, w.Sh(`qubicle $1 -- $2 'tool; node1'`, command, shell), "tool\nnode\n")
		}
	}
	harness.Equal(t, w.Sh(`qubicle run -- bash -lc 'nvm use; grep node ~/.config/mise/config.toml' | xargs`), "nvm use node = 1\n")
}

func TestToolchainsAcceptInstallsAndShowNoCredential(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withToolchains(w)
	w.Write("project/go.mod", "module hello\n")
	w.Write("project/main.go", "package main\nfunc main() { println(\"hello\") }\n")
	snapshot := func() string {
		return w.Fingerprint("home/go", true) + w.Fingerprint("home/.nvm", true) + w.Fingerprint("home/.rustup", true)
	}
	before := snapshot()
	w.Start(`qubicle run -- sh -ec 'go install; hello'`).Exits(0, "hello\n")
	for _, command := range []string{"run", "exec"} {
		harness.Equal(t, w.Sh(`qubicle $1 -- sh -ec 'cd; grep -Rs secret . || true; rm go/bin/old; echo x >>.rustup/settings.toml
			mkdir .nvm/versions/node/v2; echo mine >.pyenv/versions/3/pip.conf; rm .pyenv/versions/3/pip.conf; cat .pyenv/versions/3/*.conf /.qubicle/layers/*/* 2>/dev/null || echo done'`, command), "done\n")
	}
	harness.Equal(t, snapshot(), before)
}

// The kernel refuses an overlay on a folder that has another mount below it.
func TestWithoutOverlaysACacheIsCopied(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withToolchains(w)
	w.Sh("mkdir -p ~/cache/mount; echo cached >~/cache/f")
	p := w.Start(`bwrap --dev-bind / / --tmpfs ~/cache/mount qubicle run --borrow ~/cache -- sh -c 'cat ~/cache/f; rm ~/cache/f; tool; grep -Rs secret ~; touch ~/go/bin/new'`)
	p.Exits(1, "toolchains are read-only in this run", "Read-only file system")
	harness.Equal(t, p.Stdout.String()+w.Sh("cat ~/cache/f"), "cached\ntool\ncached\n")
}
