package sandbox

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
)

// localeVariables say where the C library finds locales besides the system's.
var localeVariables = []string{"LOCPATH", "LOCALE_ARCHIVE"}

// maxInherited is far above the size of a terminal's description, or of a time zone.
const maxInherited = 128 << 10

// Inherit returns the variables that say how to talk to the person, and the files that they refer to.
func Inherit() runproto.Inherited {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !isLocale(name) && !slices.Contains([]string{"TERM", "COLORTERM", "NO_COLOR", "TZ"}, name)
	})
	return runproto.Inherited{Env: env, Terminfo: findTerminfo(os.Getenv("TERM")), Zone: findZone(os.Getenv("TZ"))}
}

// isLocale does not take every LC_ name, since people use those to get other variables through ssh.
func isLocale(name string) bool {
	category, hasPrefix := strings.CutPrefix(name, "LC_")
	return name == "LANG" || name == "LANGUAGE" || hasPrefix && slices.Contains([]string{
		"ALL", "ADDRESS", "COLLATE", "CTYPE", "IDENTIFICATION", "MEASUREMENT", "MESSAGES", "MONETARY", "NAME", "NUMERIC", "PAPER", "TELEPHONE", "TIME",
	}, category)
}

// firstFile returns the content of the first of paths that starts with one of the magic numbers.
func firstFile(paths []string, magic ...string) []byte {
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || !filepath.IsAbs(path) || !info.Mode().IsRegular() || info.Size() > maxInherited {
			continue
		}
		content, _ := os.ReadFile(path)
		if slices.ContainsFunc(magic, func(start string) bool { return bytes.HasPrefix(content, []byte(start)) }) {
			return content
		}
	}
	return nil
}

func terminfoName(term string) string { return term[:1] + "/" + term }

// findTerminfo searches as ncurses does.
func findTerminfo(term string) []byte {
	if term == "" || strings.Contains(term, "/") {
		return nil
	}
	var paths []string
	for _, dir := range slices.Concat([]string{os.Getenv("TERMINFO"), xdg.Expand("~/.terminfo")}, filepath.SplitList(os.Getenv("TERMINFO_DIRS")),
		[]string{"/etc/terminfo", "/lib/terminfo", "/usr/share/terminfo"}) {
		paths = append(paths, filepath.Join(dir, terminfoName(term)), filepath.Join(dir, fmt.Sprintf("%x", term[0]), term))
	}
	return firstFile(paths, "\x1a\x01", "\x1e\x02")
}

// findZone searches as the C libraries do.
func findZone(zone string) []byte {
	name := strings.TrimPrefix(zone, ":")
	if name == "" {
		return nil
	}
	return firstFile([]string{name, filepath.Join(os.Getenv("TZDIR"), name), filepath.Join("/usr/share/zoneinfo", name)}, "TZif")
}

// inherit is Init's side. It returns the inherited variables that yield to none of the settings, and
// writes the files that the guest lacks. foreign is set if the guest's system is not the caller's.
func inherit(from runproto.Inherited, settings []string, foreign bool) (env []string) {
	isSet := map[string]bool{}
	for _, entry := range settings {
		name, _, _ := strings.Cut(entry, "=")
		isSet[name] = true
	}
	setsCategory := slices.ContainsFunc(slices.Collect(maps.Keys(isSet)), func(name string) bool { return isLocale(name) && strings.HasPrefix(name, "LC_") })
	var late []string
	for _, entry := range from.Env {
		name, value, _ := strings.Cut(entry, "=")
		if foreign && isLocale(name) && name != "LANGUAGE" && !hasLocale(value) {
			value = "C.UTF-8" // a compiled locale fits only its own C library
		}
		switch {
		case isSet[name], isLocale(name) && (isSet["LANG"] || isSet["LC_ALL"]):
		case name == "LC_ALL" && setsCategory: // which it would beat
			late = append(late, "LANG="+value)
		case name == "TZ":
			env = append(env, "TZ="+placeZone(value, from.Zone))
		default:
			if name == "TERM" && from.Terminfo != nil && findTerminfo(value) == nil {
				_ = File{Path: exact.String(".terminfo/" + terminfoName(value)), Content: from.Terminfo}.write() // programs then say that they do not know it
			}
			env = append(env, name+"="+value)
		}
	}
	return append(env, late...)
}

// placeZone returns the value of TZ by which the guest finds the zone.
func placeZone(zone string, content []byte) string {
	file := File{Path: exact.String(fmt.Sprintf("%s/zone-%.4x", ownFolder, sha256.Sum256(content))), Content: content}
	found := findZone(zone)
	if content == nil || found != nil && (!strings.HasPrefix(strings.TrimPrefix(zone, ":"), "/") || bytes.Equal(found, content)) || file.write() != nil {
		return zone
	}
	return ":" + string(file.Path)
}

// hasLocale reports whether the guest's C library knows a locale. musl takes every name.
func hasLocale(name string) bool {
	language, codeset, _ := strings.Cut(name, ".")
	if musl, _ := filepath.Glob("/lib/ld-musl-*"); len(musl) > 0 || slices.Contains([]string{"", "C", "POSIX"}, language) {
		return true
	}
	normal := strings.TrimSuffix(language+"."+strings.ToLower(strings.ReplaceAll(codeset, "-", "")), ".")
	archive, err := os.Open("/usr/lib/locale/locale-archive")
	var names []byte
	if err == nil {
		defer archive.Close()
		names, _ = io.ReadAll(io.LimitReader(archive, maxInherited)) // they come right after its header and its hash table
	}
	return bytes.Contains(names, []byte(normal+"\x00")) || fsutil.Exists("/usr/lib/locale/"+normal) || fsutil.Exists("/usr/lib/locale/"+name)
}

// ExposeLocales shows the user's own compiled locales.
func (v *View) ExposeLocales() {
	for _, dir := range filepath.SplitList(os.Getenv("LOCPATH")) {
		categories, _ := fs.Glob(os.DirFS(dir), "*/LC_*") // the pattern is valid
		for _, name := range categories {
			if filepath.IsAbs(dir) && len(v.Mounts) < maxMounts {
				v.Expose(filepath.Join(dir, filepath.Dir(name)))
			}
		}
	}
	if archive := os.Getenv("LOCALE_ARCHIVE"); filepath.IsAbs(archive) && !isFolder(archive) {
		v.Expose(archive)
	}
}
