// Package lockfiles reads the dependencies in lock files. It runs in a sandbox.
package lockfiles

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"qubicle/internal/configfile"
	"qubicle/internal/frame"
	"qubicle/internal/pattern"
	"qubicle/vm-side/lockfile"
)

// Serve is the sandbox's side of lockfile.Read.
func Serve() error {
	var files []lockfile.File
	if err := frame.Read(os.Stdin, lockfile.MaxMessage, &files); err != nil {
		return err
	}
	for i, f := range files {
		dependencies, err := Parse(f.Path, configfile.AsUTF8(f.Content))
		files[i] = lockfile.File{Dependencies: dependencies}
		if err != nil {
			files[i] = lockfile.File{Problem: err.Error()}
		}
	}
	return frame.Write(os.Stdout, files)
}

// Parse returns each dependency once, in order.
func Parse(name, untrustedText string) (found []lockfile.Dependency, err error) {
	switch base := path.Base(name); {
	case strings.TrimSpace(untrustedText) == "":
	case base == "Pipfile.lock":
		found, err = parsePipfile(untrustedText)
	case base == "pnpm-lock.yaml":
		found, err = parsePnpm(untrustedText)
	case base == "yarn.lock":
		found, err = parseYarn(untrustedText)
	case base == "go.mod":
		found = parseReplacements(untrustedText)
	case path.Ext(base) == ".json":
		found, err = parseNpm(untrustedText)
	case path.Ext(base) == ".sum":
		found = parseGoSum(untrustedText)
	case path.Ext(base) == ".txt":
		found = parseRequirements(untrustedText)
	case path.Ext(base) == ".lockfile":
		found = parseGradle(untrustedText)
	default:
		found, err = parseTOML(untrustedText)
	}
	slices.SortFunc(found, func(a, b lockfile.Dependency) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Source, b.Source), cmp.Compare(a.Checksum, b.Checksum))
	})
	return slices.Compact(found), err
}

func parseGoSum(text string) (found []lockfile.Dependency) {
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) == 3 && strings.HasSuffix(fields[1], "/go.mod") { // whose code need not be used
			found = append(found, lockfile.Dependency{Name: fields[0]})
		} else if len(fields) == 3 {
			found = append(found, lockfile.Dependency{Name: fields[0], Version: fields[1], Checksum: fields[2]})
		}
	}
	return found
}

func parseReplacements(text string) (found []lockfile.Dependency) {
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "//")
		before, after, isReplaced := strings.Cut(line, "=>")
		from, to := strings.Fields(strings.TrimPrefix(strings.TrimSpace(before), "replace ")), strings.Fields(after)
		if isReplaced && len(from) > 0 && len(to) > 0 {
			found = append(found, lockfile.Dependency{Name: from[0], Version: cmp.Or(strings.Join(to[1:], " "), "a folder"), Source: to[0]})
		}
	}
	return found
}

func parseGradle(text string) (found []lockfile.Dependency) {
	for line := range strings.Lines(text) {
		coordinates, _, _ := strings.Cut(strings.TrimSpace(line), "=")
		if parts := strings.Split(coordinates, ":"); len(parts) == 3 && line[0] != '#' {
			found = append(found, lockfile.Dependency{Name: parts[0] + ":" + parts[1], Version: parts[2]})
		}
	}
	return found
}

var (
	requirement = pattern.Lazy(`^([A-Za-z0-9][A-Za-z0-9._-]*)\s*(?:\[[^\]]*\])?\s*(?:@\s*(\S+)|((?:[<>=!~]=?=?\s*[^\s;,]+\s*,?\s*)*))\s*(?:;.*|--.*)?$`)
	comment     = pattern.Lazy(`(^|\s)#.*`)
	lineEnd     = pattern.Lazy(`\r\n|[\r\v\f\x1c-\x1e\x{85}\x{2028}\x{2029}]`) // as in Python
	indexOption = pattern.Lazy(`^(?:-[if]|--(?:index-url|extra-index-url|find-links))[\s=]*(\S+)`)
)

// parseRequirements gives a package the indexes of the whole file, as pip does.
func parseRequirements(text string) (found []lockfile.Dependency) {
	var indexes []string
	text = comment().ReplaceAllString(lineEnd().ReplaceAllString(text, "\n"), "$1")
	for line := range strings.Lines(strings.ReplaceAll(text, "\\\n", " ")) {
		line = strings.TrimSpace(line)
		if match := indexOption().FindStringSubmatch(line); match != nil {
			indexes = append(indexes, match[1])
		} else if match := requirement().FindStringSubmatch(line); match != nil {
			found = append(found, lockfile.Dependency{Name: match[1], Version: cmp.Or(strings.TrimPrefix(strings.Join(strings.Fields(match[3]), ""), "=="), "any"), Source: match[2], Checksum: hashesIn(line)})
		} else if address := strings.TrimSpace(strings.TrimPrefix(line, "-e")); address != "" { // an address, another file, or what only pip understands
			found = append(found, lockfile.Dependency{Name: path.Base(address), Version: "any", Source: address})
		}
	}
	for i := range found {
		found[i].Source = cmp.Or(found[i].Source, strings.Join(indexes[:min(len(indexes), 4)], " and "))
	}
	return found
}

func parsePipfile(text string) (found []lockfile.Dependency, _ error) {
	var groups map[string]map[string]any
	err := json.Unmarshal([]byte(text), &groups)
	addresses := map[string]string{}
	sources, _ := groups["_meta"]["sources"].([]any)
	for _, source := range sources {
		addresses[textAt(source, "name")] = textAt(source, "url")
	}
	delete(groups, "_meta")
	for _, group := range groups {
		for name, entry := range group {
			index := addresses[textAt(entry, "index")]
			found = append(found, lockfile.Dependency{
				Name: name, Version: cmp.Or(strings.TrimPrefix(textAt(entry, "version"), "=="), textAt(entry, "ref"), "any"), Source: cmp.Or(textAt(entry, "git", "file", "path"), index),
				Checksum: hashesIn(fmt.Sprint(entry)),
			})
		}
	}
	return found, err
}

var fileHash = pattern.Lazy(`[0-9a-f]{40,}`)

// hashesIn returns one checksum for all the hashes of a version's files.
func hashesIn(text string) string {
	hashes := fileHash().FindAllString(strings.ToLower(text), -1)
	if hashes == nil {
		return ""
	}
	slices.Sort(hashes)
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(strings.Join(hashes, " "))))
}

// textAt returns a value that is text, or else the first of these keys of a table that is.
func textAt(value any, keys ...string) string {
	text, _ := value.(string)
	table, _ := value.(map[string]any)
	for _, key := range keys {
		inner, _ := table[key].(string)
		text = cmp.Or(text, inner)
	}
	return text
}

// parseTOML reads the files of Cargo, uv and Poetry, and pylock.toml.
func parseTOML(text string) (found []lockfile.Dependency, _ error) {
	type entry struct {
		Name, Version, Checksum, Index string
		Source, Sdist, Archive, VCS    any
		Wheels, Files                  []any
	}
	var file struct{ Package, Packages, Distribution []entry }
	err := toml.Unmarshal([]byte(text), &file)
	for _, e := range slices.Concat(file.Package, file.Packages, file.Distribution) {
		source, commit, _ := strings.Cut(cmp.Or(textAt(e.Source, "registry", "git", "url", "path"), textAt(e.VCS, "url"), textAt(e.Archive, "url"), e.Index), "#")
		if e.Source != nil && source == "" { // the project's own
			continue
		}
		// uv downloads from these addresses, whatever the source says.
		hosts := map[string]bool{}
		for _, archive := range append(e.Wheels, e.Sdist) {
			if u, err := url.Parse(textAt(archive, "url")); err == nil && u.Host != "" && !strings.Contains(source, "//"+u.Host+"/") {
				hosts[u.Host] = true
			}
		}
		if len(hosts) > 0 {
			source += " with files from " + strings.Join(slices.Sorted(maps.Keys(hosts)), " and ")
		}
		table, _ := e.Source.(map[string]any)
		found = append(found, lockfile.Dependency{Name: e.Name, Version: cmp.Or(e.Version, "any"), Source: source,
			Checksum: e.Checksum + commit + textAt(table["resolved_reference"]) + hashesIn(fmt.Sprint(e.Sdist, e.Archive, e.VCS, e.Wheels, e.Files))})
	}
	return found, err
}
