package propose

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qubicle/internal/config"
	"qubicle/vm-side/git/gittest"
	"qubicle/vm-side/sandbox"
)

// proposeFor runs script in a new project with the given name, and makes a proposal for it.
func proposeFor(t *testing.T, name, script string) *Proposal {
	root := filepath.Join(gittest.Isolate(t), name)
	gittest.Must(t, os.Mkdir(root, 0o700))
	gittest.Shell(t, root, `mkdir -p ~/.config/qubicle; echo '# mine' >~/linked.toml; ln -s ~/linked.toml ~/.config/qubicle/config.toml; `+script)
	c, err := config.Load()
	gittest.Must(t, err)
	p, err := New(t.Context(), c, root, "")
	gittest.Must(t, err)
	return p
}

func TestOnlyTheUsersHostsAreAllowed(t *testing.T) {
	p := proposeFor(t, "a \"b\"\n[c]", `mkdir ~/.cargo .cargo; touch Cargo.toml
echo 'index = "https://user:password@mine.example/"' >~/.cargo/config.toml
printf 'index = "https://%s/"\n' planted.example accepted.example api.openai.com >.cargo/config.toml
echo 'url "https://outside.example"' >~/outside; ln -s ~/outside build.gradle`)
	if got, want := fmt.Sprint(p.ProjectHosts), "[{planted.example .cargo/config.toml cargo https://planted.example} {accepted.example .cargo/config.toml cargo https://accepted.example}]"; got != want {
		t.Errorf("the project names %s, want %s", got, want)
	}
	p.Accept("accepted.example")
	_, err := p.Write()
	gittest.Must(t, err)
	c, err := config.Load()
	gittest.Must(t, err)
	profile, err := c.Profile("a-b-c")
	gittest.Must(t, err)
	if got := slices.Concat(profile.Gateway.Allow, profile.Gateway.Registry["cargo"].Upstream); !slices.Equal(got, []string{"https://mine.example", "https://accepted.example"}) {
		t.Errorf("the profile allows %q", got)
	}
	_, err = New(t.Context(), c, p.Root, "")
	gittest.WantError(t, err, "has the profile a-b-c already")
	_, err = p.Write()
	gittest.WantError(t, err, "does not fit into the file")
	if got := gittest.Shell(t, p.Root, "cat ~/linked.toml"); got+"\n" != "# mine\n\n"+p.Text() {
		t.Errorf("the user's file is\n%s", got)
	}
}

func TestAProjectCannotFloodTheUserWithHosts(t *testing.T) {
	p := proposeFor(t, "default", `printf 'url "https://h%s.example"\n' $(seq 100) >build.gradle`)
	if len(p.ProjectHosts) != maxProjectHosts || p.Name != "default-2" {
		t.Errorf("got %d hosts and the name %s", len(p.ProjectHosts), p.Name)
	}
}

func TestAToolsPasswordStaysOutOfTheProfile(t *testing.T) {
	bin, path := t.TempDir(), sandbox.UserPath
	t.Cleanup(func() { sandbox.UserPath = path })
	sandbox.UserPath = bin
	gittest.Must(t, os.WriteFile(bin+"/npm", []byte("#!/bin/sh\necho ${REGISTRY:-https://usual.example/}"), 0o700))
	t.Setenv("REGISTRY", "https://user:secret@mine.example/?token=secret")
	p := proposeFor(t, "web", "touch package.json package-lock.json")
	if !slices.Equal(p.Env, []string{"npm_config_registry=https://mine.example/"}) || !slices.Equal(p.Setup, []string{"npm", "ci"}) || strings.Contains(p.Text(), "secret") {
		t.Errorf("the proposal is\n%s", p.Text())
	}
}

func TestASetupThatTheUserDoesWithoutIsOnlySuggested(t *testing.T) {
	bin, path := t.TempDir(), sandbox.UserPath
	t.Cleanup(func() { sandbox.UserPath = path })
	sandbox.UserPath = bin
	if text := proposeFor(t, "a", "touch uv.lock").Text(); !strings.Contains(text, "# You do not have uv. For a guest that does:\n# setup = ") {
		t.Errorf("without uv, the proposal is\n%s", text)
	}
	gittest.Must(t, os.WriteFile(bin+"/uv", nil, 0o700))
	if text := proposeFor(t, "a", "touch uv.lock").Text(); !strings.Contains(text, "\nsetup = [\"uv\"") {
		t.Errorf("with uv, the proposal is\n%s", text)
	}
	gittest.Shell(t, bin, "mkdir bin conda-meta; cp uv bin/python3")
	sandbox.UserPath = bin + "/bin:" + bin
	if text := proposeFor(t, "a", "touch uv.lock").Text(); !strings.Contains(text, "on your PATH. To install in the guest instead:\n# setup = ") {
		t.Errorf("in a conda environment, the proposal is\n%s", text)
	}
}

func TestIgnoredSourceIsOfferedAndNeverTaken(t *testing.T) {
	p := proposeFor(t, "a", `git init -q; mkdir src other; touch src/a.py src/a.json src/LICENSE other/a.c; git add .; echo '*' >.git/info/exclude
cd src; touch version.py local.py a.o program .hidden.py '*.py' credentials.json ../other/b.py "$(printf 'a\nb.py')"; ln -s ~/linked.toml link.py`)
	if !slices.Equal(p.Ignored, []string{"src/local.py", "src/version.py"}) || strings.Contains(p.Text(), "include =") {
		t.Fatalf("%q are offered in\n%s", p.Ignored, p.Text())
	}
	p.AcceptFile("src/version.py")
	if text := p.Text(); !strings.Contains(text, `include = ["...", "src/version.py"]`+"\n"+`# "src/local.py" is ignored`) {
		t.Errorf("the proposal is\n%s", text)
	}
}
