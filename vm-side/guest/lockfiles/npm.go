package lockfiles

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"path"
	"strings"

	"go.yaml.in/yaml/v4"

	"qubicle/vm-side/lockfile"
)

// fromAddress describes a package by the address that will be downloaded. Its source is the
// registry only if that is the address of this very name and version there.
func fromAddress(name, version, address, checksum string) lockfile.Dependency {
	address, fragment, _ := strings.Cut(address, "#")
	for _, file := range []string{path.Base(name), name} {
		address = strings.TrimSuffix(address, "/"+name+"/-/"+file+"-"+version+".tgz")
	}
	return lockfile.Dependency{Name: name, Version: cmp.Or(version, "any"), Source: address, Checksum: checksum + fragment}
}

// parseNpm reads the tables as maps, since npm does not take "Resolved" for "resolved" and a struct would.
func parseNpm(text string) (found []lockfile.Dependency, _ error) {
	var file map[string]any
	err := json.Unmarshal([]byte(text), &file)
	var add func(entries any)
	add = func(entries any) {
		table, _ := entries.(map[string]any)
		for key, value := range table {
			entry, _ := value.(map[string]any)
			at := strings.LastIndex(key, "node_modules/")
			switch {
			case file["packages"] == nil: // the first format
				add(entry["dependencies"])
			case at < 0 || entry["link"] == true: // the project's own
				continue
			default:
				key = key[at+len("node_modules/"):]
			}
			d := fromAddress(cmp.Or(textAt(entry, "name"), key), textAt(entry, "version"), textAt(entry, "resolved"), textAt(entry, "integrity"))
			if d.Name != key {
				d.Name, d.Source = key, strings.TrimSpace(d.Source+" as the package "+d.Name)
			}
			found = append(found, d)
		}
	}
	if _, isTable := file["packages"].(map[string]any); !isTable && file["packages"] != nil {
		return nil, errors.New("packages is no table")
	}
	add(file["packages"])
	if file["packages"] == nil {
		add(file["dependencies"])
	}
	return found, err
}

// cutVersion splits NAME@REST, where the name may have a scope.
func cutVersion(text string) (name, rest string) {
	scope := text[:min(len(text), 1)]
	name, rest, _ = strings.Cut(text[len(scope):], "@")
	return scope + name, rest
}

func parsePnpm(text string) (found []lockfile.Dependency, _ error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var file struct {
			Packages map[string]struct {
				Name, Version string
				Resolution    map[string]any
			}
		}
		if err := decoder.Decode(&file); errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return nil, err
		}
		for key, entry := range file.Packages {
			key, _, _ = strings.Cut(strings.TrimPrefix(key, "/"), "(")
			name, version := cutVersion(key)
			if version == "" { // before version 6
				name, version = path.Dir(key), path.Base(key)
			}
			r := entry.Resolution
			found = append(found, fromAddress(cmp.Or(entry.Name, name), cmp.Or(entry.Version, version), textAt(r, "tarball", "repo", "directory"), textAt(r, "integrity")+textAt(r, "commit")))
		}
	}
}

func parseYarn(text string) (found []lockfile.Dependency, err error) {
	if !strings.Contains("\n"+text, "\n__metadata:") {
		return parseOldYarn(text), nil
	}
	var file map[string]struct{ Version, Resolution, Checksum string }
	err = yaml.Unmarshal([]byte(text), &file)
	for key, entry := range file {
		wanted, _ := cutVersion(key)
		name, source := cutVersion(entry.Resolution)
		switch {
		case key == "__metadata" || strings.HasPrefix(source, "workspace:"):
			continue
		case name != wanted:
			source = entry.Resolution
		case source == "npm:"+entry.Version:
			source = ""
		}
		found = append(found, fromAddress(wanted, entry.Version, source, entry.Checksum))
	}
	return found, err
}

func parseOldYarn(text string) (found []lockfile.Dependency) {
	var entries []map[string]string
	for line := range strings.Lines(text) {
		fields := strings.Fields(strings.ReplaceAll(line, `"`, ""))
		switch {
		case len(fields) == 0 || strings.HasPrefix(fields[0], "#"):
		case line[0] != ' ':
			name, _ := cutVersion(fields[0])
			entries = append(entries, map[string]string{"": name})
		case len(entries) > 0 && len(fields) > 1 && !strings.HasPrefix(line, "    "):
			entries[len(entries)-1][strings.TrimSuffix(fields[0], ":")] = fields[1]
		}
	}
	for _, e := range entries {
		found = append(found, fromAddress(e[""], e["version"], e["resolved"], e["integrity"]))
	}
	return found
}
