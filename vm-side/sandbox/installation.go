package sandbox

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
)

// installParts are the folders that an installation keeps beside its bin. The
// rest of its prefix, etc above all, may hold credentials.
var installParts = []string{"bin", "lib", "lib64", "libexec", "include"}

// packageKinds has the folders that only an installer makes. Each is known by a pattern for a file that
// only it has, and is given by patterns for what it needs besides the installParts.
var packageKinds = map[string][]string{
	"pyvenv.cfg":                 {"pyvenv.cfg", "share"},
	"conda-meta/history":         {"conda-meta", "condabin", "sbin", "share", "shell", "ssl", "compiler_compat", "*-conda-*"},
	"pkg/tool/*/compile":         {"api", "go.env", "misc", "pkg/include", "pkg/tool", "src", "VERSION"}, // Go
	"lib/modules":                {"conf", "jmods", "release"},                                           // a JDK
	"bin/m2.conf":                {"boot", "conf/logging"},                                               // Maven
	"lib/std/std.zig":            nil,
	"host/fxr/*/libhostfxr.so":   {"host", "packs", "sdk", "sdk-manifests", "shared", "templates"}, // .NET
	"specifications/*.gemspec":   {"specifications", "gems", "extensions"},
	"composer/installed.json":    {"*"},
	"_internal/base_library.zip": {"_internal"}, // PyInstaller
}

// installation returns the folders and files of the package whose programs or libraries are in
// dir. It returns none if dir belongs to no package that can be recognised.
func installation(dir string) []string {
	if before, _, ok := strings.Cut(dir+"/", "/node_modules/"); ok {
		return []string{before + "/node_modules"}
	}
	prefix, _, isHomebrew := strings.Cut(dir, "/Cellar/")
	if !isHomebrew && slices.Contains([]string{"bin", "sbin", "condabin", "lib", "lib64", "libexec"}, filepath.Base(dir)) {
		prefix = filepath.Dir(dir)
	}
	if fsutil.Within(fsutil.Real(xdg.Home()), fsutil.Real(prefix)) {
		return nil
	} else if isHomebrew {
		return partsOf(prefix, append([]string{"Cellar", "opt", "sbin", "share"}, installParts...))
	}
	isFile := func(name string) bool { return !isFolder(filepath.Join(prefix, name)) }
	for _, mark := range slices.Sorted(maps.Keys(packageKinds)) {
		if names, _ := fs.Glob(os.DirFS(prefix), mark); slices.ContainsFunc(names, isFile) {
			return partsOf(prefix, slices.Concat(packageKinds[mark], installParts))
		}
	}
	if filepath.Base(dir) != "bin" || checkoutOf(dir) != "" {
		return nil
	}
	// This is what make install leaves. People lay out their own folders like that too, so it gets less.
	parts := partsOf(prefix, slices.Concat(installParts, dataOfPrograms(prefix)))
	if len(parts) < 2 {
		return nil
	}
	return parts
}

// partsOf returns what the patterns match below prefix, but for checkouts and links that lead elsewhere.
func partsOf(prefix string, patterns []string) (parts []string) {
	for _, pattern := range patterns {
		names, _ := fs.Glob(os.DirFS(prefix), pattern) // a name that is no valid pattern matches nothing
		for _, name := range names {
			part := filepath.Join(prefix, name)
			if resolved := fsutil.Real(part); (resolved == filepath.Join(fsutil.Real(prefix), name) || name == "lib64" && resolved == filepath.Join(fsutil.Real(prefix), "lib")) && !fsutil.Exists(part+"/.git") {
				parts = append(parts, part)
			}
		}
	}
	return parts
}

// dataOfPrograms returns the entries of prefix/share that are named after a program, as
// git-core and cmake-4.1 are. In ~/.local, those hold the user's own data instead.
func dataOfPrograms(prefix string) (names []string) {
	share := fsutil.Real(prefix + "/share")
	if share == fsutil.Real(xdg.Expand("~/.local/share")) || share == fsutil.Real(os.Getenv("XDG_DATA_HOME")) {
		return nil
	}
	entries, _ := os.ReadDir(share) // it need not exist
	for _, entry := range entries {
		word, _, _ := strings.Cut(entry.Name(), "-")
		if slices.ContainsFunc([]string{entry.Name(), strings.TrimRight(word, "0123456789.")}, func(name string) bool { return name != "" && fsutil.Exists(prefix+"/bin/"+name) }) {
			names = append(names, "share/"+entry.Name())
		}
	}
	return names
}

// checkoutOf returns the top of the git checkout that holds dir, or "". A home folder under git does not count.
func checkoutOf(dir string) string {
	home := fsutil.Real(xdg.Home())
	for top := range fsutil.SelfAndParents(fsutil.Real(dir)) {
		if !fsutil.Within(home, top) && fsutil.Exists(top+"/.git") {
			return top
		}
	}
	return ""
}
