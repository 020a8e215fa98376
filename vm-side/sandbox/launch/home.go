package launch

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/BurntSushi/toml"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/trust"
)

// GitConfig is git's global configuration in the command's home. A copied ~/.gitconfig overrides it.
const GitConfig = ".config/git/config"

// Home is the command's home folder. It has the path of the real home, so that toolchains find themselves.
func Home() string {
	if dir := fsutil.Real(xdg.Home()); dir != "/" {
		return dir
	}
	return "/home/agent"
}

var ownAccount = sync.OnceValues(func() (sandbox.Account, bool) { return sandbox.OwnAccount(Home()) })

// shellFunctions loads the version managers that are no programs, when they are first used.
const shellFunctions = `if [ -r "${NVM_DIR:-$HOME/.nvm}/nvm.sh" ]; then nvm() { . "${NVM_DIR:-$HOME/.nvm}/nvm.sh" --no-use; nvm "$@"; }; fi
if [ -r "${SDKMAN_DIR:-$HOME/.sdkman}/bin/sdkman-init.sh" ]; then sdk() { unset -f sdk; . "${SDKMAN_DIR:-$HOME/.sdkman}/bin/sdkman-init.sh"; sdk "$@"; }; fi
`

// startupFiles returns what goes before the user's own files, which are in copied: an
// identity for git, and the PATH that a login shell's /etc/profile would otherwise replace.
func (p Plan) startupFiles(view sandbox.View, copied []sandbox.File, target Target) []sandbox.File {
	const path = "'" + sandbox.JobPath + "'"
	login := "export PATH=" + path + "\n" + shellFunctions
	if p.Image != "" || p.Bare { // whose /etc/profile may add what its programs need
		login = "case $PATH in *" + path + "*) ;; *) export PATH=" + path + `:"$PATH" ;; esac` + "\n"
	}
	contents := map[string]string{
		GitConfig:  git.ConfigText(slices.Concat(git.FallbackIdentity, target.GitSettings)),
		".profile": login, ".zprofile": login, ".bashrc": shellFunctions, ".zshrc": shellFunctions,
	}
	for _, file := range copied {
		if file.Path == ".bash_profile" || file.Path == ".bash_login" { // bash then skips .profile
			contents[string(file.Path)] = login
		}
	}
	var files []sandbox.File
	for name, content := range contents {
		if view.Bare || !view.Covers(filepath.Join(Home(), name)) {
			files = append(files, sandbox.File{Path: exact.String(name), Content: []byte(content), Prepend: true})
		}
	}
	return files
}

// versionFiles choose the versions of tools for the folder that they are in, and all below it.
var versionFiles = []string{".tool-versions", ".nvmrc", ".node-version", ".python-version", ".ruby-version", "rust-toolchain.toml", "mise.toml", ".mise.toml"}

// toolchainFiles reads paths, which are in the home folder, and the files there that choose
// versions for the project. It skips those that view shows.
func toolchainFiles(view sandbox.View, paths []string) (files []runproto.File) {
	places := map[string]string{filepath.Join(xdg.ConfigHome(), "mise/config.toml"): ".config/mise/config.toml"}
	for _, path := range paths {
		places[path] = strings.TrimPrefix(path, xdg.Home()+"/")
	}
	for dir := filepath.Dir(view.Project); fsutil.Within(dir, Home()); dir = filepath.Dir(dir) {
		for _, name := range versionFiles {
			places[dir+"/"+name] = strings.TrimPrefix(dir+"/"+name, Home()+"/")
		}
	}
	for path, place := range places {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() || info.Size() > sandbox.MaxToolchainFile || view.Covers(filepath.Join(Home(), place)) || trust.CheckLinks(path) != nil {
			continue
		}
		content, err := os.ReadFile(path)
		if strings.HasSuffix(place, "mise.toml") || strings.HasSuffix(place, "mise/config.toml") {
			content = miseVersions(content)
		}
		if err == nil {
			files = append(files, runproto.File{Path: exact.String(place), Content: content, Executable: info.Mode()&0o100 != 0})
		}
	}
	return files
}

// miseVersions returns only the part of mise's configuration that chooses tools. Its other
// tables, env above all, may hold secrets.
func miseVersions(content []byte) []byte {
	var versions struct {
		Tools     map[string]any `toml:"tools,omitempty"`
		Alias     map[string]any `toml:"alias,omitempty"`
		ToolAlias map[string]any `toml:"tool_alias,omitempty"`
		Settings  struct {
			VersionFiles []string `toml:"idiomatic_version_file_enable_tools,omitempty"`
		} `toml:"settings"`
	}
	_ = toml.Unmarshal(content, &versions) // a file that mise cannot read chooses nothing
	content, _ = toml.Marshal(versions)
	return content
}
