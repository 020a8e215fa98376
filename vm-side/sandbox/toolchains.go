package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/private"
)

// toolchain is a folder that a version or package manager installs programs in.
type toolchain struct {
	// variable, if set, moves the folder from its default below the home folder.
	variable, home string
	// parts are named as narrowly as works, because credentials lie beside them: ~/.cargo/bin
	// and never ~/.cargo.
	parts []string
}

var (
	rbenvParts = []string{"bin", "libexec", "shims", "versions", "version", "plugins", "completions"}
	toolchains = []toolchain{
		{"", "", []string{".local/bin", ".local/lib", "bin", "sdk", ".jdks", ".npm-global/bin", ".npm-global/lib", ".tool-versions"}},
		{"", ".local/pipx", []string{"venvs", "shared"}},
		{"NVM_DIR", ".nvm", []string{"versions", "alias", "nvm.sh", "nvm-exec"}},
		{"VOLTA_HOME", ".volta", []string{"bin", "tools"}},
		{"FNM_DIR", ".local/share/fnm", []string{"node-versions", "aliases", "fnm"}},
		{"PNPM_HOME", ".local/share/pnpm", []string{"pnpm", "pnpx", "bin", "global", ".tools", "nodejs"}},
		{"COREPACK_HOME", ".cache/node/corepack", []string{"v1", "lastKnownGood.json"}},
		{"BUN_INSTALL", ".bun", []string{"bin", "install/global"}},
		{"DENO_INSTALL", ".deno", []string{"bin"}},
		{"PYENV_ROOT", ".pyenv", append([]string{"pyenv.d"}, rbenvParts...)},
		{"RBENV_ROOT", ".rbenv", append([]string{"rbenv.d"}, rbenvParts...)},
		{"NODENV_ROOT", ".nodenv", rbenvParts},
		{"PIPX_HOME", ".local/share/pipx", []string{"venvs", "shared"}},
		{"UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", []string{"."}},
		{"UV_TOOL_DIR", ".local/share/uv/tools", []string{"."}},
		{"RUSTUP_HOME", ".rustup", []string{"toolchains", "settings.toml"}},
		{"CARGO_HOME", ".cargo", []string{"bin", "env"}},
		{"GOPATH", "go", []string{"bin"}},
		{"ASDF_DATA_DIR", ".asdf", []string{"bin", "lib", "shims", "installs", "plugins", "asdf.sh", "version.txt"}},
		{"MISE_DATA_DIR", ".local/share/mise", []string{"installs", "shims", "plugins", "migrations"}},
		{"SDKMAN_DIR", ".sdkman", []string{"candidates", "bin", "src", "libexec", "var", "ext", "contrib", "etc/config"}},
	}
)

// libraryPath is where the loader looks besides a program's own run path.
const libraryPath = "LD_LIBRARY_PATH"

// versionVariables choose among the versions that are installed.
var versionVariables = []string{libraryPath, "JAVA_HOME", "GOTOOLCHAIN", "VIRTUAL_ENV", "PYENV_VERSION", "RBENV_VERSION", "NODENV_VERSION", "RUSTUP_TOOLCHAIN"}

// root returns the toolchain's folder on this machine.
func (t toolchain) root() string {
	if dir, _, _ := strings.Cut(os.Getenv(t.variable), ":"); filepath.IsAbs(dir) {
		return filepath.Clean(dir)
	}
	for prefix, variable := range map[string]string{".local/share/": "XDG_DATA_HOME", ".cache/": "XDG_CACHE_HOME"} {
		if name, found := strings.CutPrefix(t.home, prefix); found && filepath.IsAbs(os.Getenv(variable)) {
			return filepath.Join(os.Getenv(variable), name)
		}
	}
	return filepath.Join(xdg.Home(), t.home)
}

// toolchainEnv returns the variables through which toolchains find their folders and versions.
func toolchainEnv() (env []string) {
	for _, t := range toolchains {
		root := t.root()
		moved := t.variable != "" && (os.Getenv(t.variable) != "" || root != filepath.Join(xdg.Home(), t.home))
		// These keep their download caches in the folder, and only the home folder can take those.
		needsHome := slices.Contains([]string{"GOPATH", "CARGO_HOME", "COREPACK_HOME", "PNPM_HOME", "BUN_INSTALL"}, t.variable)
		if moved && fsutil.Exists(root) && (!needsHome || fsutil.Within(root, xdg.Home())) {
			env = append(env, t.variable+"="+root)
		}
	}
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		isManagers := (strings.HasPrefix(name, "ASDF_") || strings.HasPrefix(name, "MISE_")) && strings.HasSuffix(name, "_VERSION")
		if isManagers || slices.Contains(versionVariables, name) {
			env = append(env, entry)
		}
	}
	return env
}

// MaxToolchainFile is the size up to which a toolchain's file is copied and not mounted.
const MaxToolchainFile = 1 << 20

// ExposeToolchains shows this machine's toolchains in their usual places, each folder as an
// overlay. It returns the small files of the home folder, which the caller must copy so
// that they too can be changed.
func (v *View) ExposeToolchains() (files []string) {
	for _, t := range toolchains {
		root := t.root()
		if !fsutil.Exists(root) || v.inProject(root) {
			continue
		}
		for _, name := range t.parts {
			path := filepath.Join(root, name)
			switch info, err := os.Stat(path); {
			case err != nil:
			case v.shows(path):
				v.needed = append(v.needed, fsutil.Real(path))
			case info.Mode().IsRegular() && private.IsFile(path):
				v.withheld = append(v.withheld, path)
			case info.Mode().IsRegular() && info.Size() <= MaxToolchainFile && fsutil.Within(path, xdg.Home()):
				files = append(files, path)
			default:
				v.ExposeAsOverlay(path)
			}
		}
	}
	return files
}
