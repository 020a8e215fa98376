package config

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
)

// Borrowed is an entry of borrow: a folder below ~/, or a pattern for ignored folders of
// the project. A pattern without a slash matches at any depth.
type Borrowed string

// credentials are the paths below the home folder in which common tools keep secrets, or in
// which we keep other projects. Each has the caches beside it that a user may have meant.
var credentials = map[string]string{
	".ssh": "", ".gnupg": "", ".pki": "", ".password-store": "", ".local/share/keyrings": "", ".mozilla": "",
	".aws": "", ".azure": "", ".kube": "", ".docker": "", ".config/gcloud": "", ".config/containers": "",
	".terraform.d/credentials.tfrc.json": "~/.terraform.d/plugin-cache",
	".netrc":                             "", ".git-credentials": "", ".config/git": "", ".config/gh": "", ".config/glab-cli": "",
	".claude": "", ".claude.json": "", ".codex": "", ".gemini": "", ".pi": "", ".local/share/opencode": "",
	".npmrc": "", ".yarnrc.yml": "", ".pypirc": "", ".config/pip": "", ".pip": "", ".config/pypoetry": "", ".local/share/uv/credentials": "~/.cache/uv",
	".cargo/credentials.toml": "~/.cargo/registry", ".cargo/credentials": "~/.cargo/registry",
	".m2/settings.xml": "~/.m2/repository", ".gradle/gradle.properties": "~/.gradle/caches", ".ivy2/.credentials": "~/.ivy2/cache",
	".gem/credentials": "~/.gem/ruby", ".bundle/config": "~/.bundle/cache", ".nuget/NuGet": "~/.nuget/packages",
	".composer/auth.json": "~/.composer/cache", ".config/composer": "~/.cache/composer", ".cache/huggingface/token": "~/.cache/huggingface/hub",
	".config/qubicle": "", ".local/state/qubicle": "", ".cache/qubicle": "",
}

// Credentials returns the paths, below the home folder, that no borrowed folder may hold or lie in.
func Credentials() []string { return slices.Sorted(maps.Keys(credentials)) }

// UnmarshalText implements encoding.TextUnmarshaler.
func (b *Borrowed) UnmarshalText(text []byte) error {
	path := filepath.Clean(string(text))
	if home := xdg.Home(); fsutil.Within(path, home) { // as a shell leaves ~/ in an argument
		path = "~" + strings.TrimPrefix(path, home)
	}
	name, inHome := strings.CutPrefix(path, "~/")
	switch {
	case path == "~" || filepath.IsAbs(path) && fsutil.Within(xdg.Home(), path):
		return errors.New(`the whole home folder cannot be borrowed: name each cache, like "~/go/pkg/mod"`)
	case !inHome && strings.HasPrefix(string(text), "~/"):
		return fmt.Errorf(`%q leads out of the home folder: name a folder in it, like "~/go/pkg/mod"`, text)
	case filepath.IsAbs(path):
		return fmt.Errorf("%q is outside the home folder: name it in read_only, or name a folder of the project from its top", text)
	case path == "." && len(text) > 0:
		return errors.New(`the whole project cannot be borrowed: name each ignored folder, like "node_modules"`)
	case !inHome:
		if err := new(ProjectPath).UnmarshalText(text); err != nil {
			return err
		}
	}
	for _, secret := range Credentials() {
		if inHome && fsutil.Overlap(name, secret) {
			return CredentialError(path, secret)
		}
	}
	*b = Borrowed(path)
	return nil
}

// CredentialError explains why path cannot be borrowed, given one of Credentials.
func CredentialError(path, secret string) error {
	if cache := credentials[secret]; cache != "" {
		return fmt.Errorf("%s would show the agent ~/%s, where secrets are kept: name only the cache, like %q", path, secret, cache)
	}
	return fmt.Errorf("%s would show the agent ~/%s, where secrets are kept: take it out, or name only a cache", path, secret)
}

// NamedBorrow returns the entries of borrow that the user wrote.
func (p Profile) NamedBorrow() []Borrowed {
	return slices.DeleteFunc(slices.Clone(p.Borrow), func(b Borrowed) bool { return b == Inherited })
}

// DefaultBorrow returns the entries of borrow that are there by default. A cached setup
// installs the dependencies itself, so it has none.
func (p Profile) DefaultBorrow() []Borrowed {
	if !slices.Contains(p.Borrow, Inherited) || len(p.SetupInputs) > 0 && len(p.Setup) > 0 {
		return nil
	}
	return []Borrowed{"node_modules", ".venv", "venv"}
}
