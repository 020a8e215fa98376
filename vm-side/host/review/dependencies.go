package review

import (
	"cmp"
	"context"
	"io"
	"path"
	"slices"
	"strings"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
	"qubicle/vm-side/lockfile"
)

// Dependency is a package that the work adds or changes. Its text is safe to show.
type Dependency struct {
	File string `json:"file"`
	Name string `json:"name"`
	// Version is the new one. Before has the others that the file had.
	Version string   `json:"version"`
	Before  []string `json:"before,omitempty"`
	Source  string   `json:"source,omitempty"`
	// Warning says how it differs besides its version. An entry with no Name is about the whole file.
	Warning string `json:"warning,omitempty"`
}

func (d Dependency) String() string {
	if d.Name == "" {
		return d.File + ": " + d.Warning
	}
	text := d.Name + " " + d.Version + " is new"
	if slices.Contains(d.Before, d.Version) {
		text = d.Name + " " + d.Version
	} else if d.Before != nil {
		text = d.Name + " " + strings.Join(d.Before, ", ") + " → " + d.Version
	}
	return strings.TrimSuffix(text+" in "+d.File+": "+d.Warning, ": ")
}

// Dependencies compares the lock files that the changes touch. Those with a warning come first.
func Dependencies(ctx context.Context, store git.Store, changes []git.Change) (found []Dependency, _ error) {
	var files []lockfile.File
	var ids []string
	var places []int
	for _, c := range changes {
		if lockfile.KindOf(c.Path) == "" || c.NewMode == git.Absent || c.NewID == c.OldID {
			continue
		} else if !c.NewMode.Regular() {
			found = append(found, unreadable(c.Path, "it is no regular file"))
			continue
		}
		if c.OldMode.Regular() {
			ids, places = append(ids, c.OldID), append(places, len(files))
		}
		ids, places, files = append(ids, c.NewID), append(places, len(files)+1), append(files, lockfile.File{Path: c.Path}, lockfile.File{Path: c.Path})
	}
	if len(files) == 0 {
		return found, nil
	}
	room, tooLarge := int64(lockfile.MaxMessage/2), map[string]bool{}
	err := store.SizedBlobs(ids, func(i int, size int64, content io.Reader) (err error) {
		if size > min(room, lockfile.MaxFile) {
			tooLarge[files[places[i]].Path] = true
			return nil
		}
		room -= size
		files[places[i]].Content, err = io.ReadAll(content)
		return err
	})
	if err != nil {
		return nil, err
	}
	read, err := lockfile.Read(ctx, files)
	for i := 0; i < len(files); i += 2 {
		switch name := files[i].Path; {
		case err != nil:
			found = append(found, unreadable(name, err.Error()))
		case tooLarge[name]:
			found = append(found, unreadable(name, "it is too large"))
		case read[i+1].Problem != "":
			found = append(found, unreadable(name, read[i+1].Problem))
		default:
			found = append(found, compareDependencies(name, read[i].Dependencies, read[i+1].Dependencies)...)
		}
	}
	slices.SortStableFunc(found, func(a, b Dependency) int { return cmp.Compare(min(len(b.Warning), 1), min(len(a.Warning), 1)) })
	return found, nil
}

func shown(untrustedText string) string { return untrusted.Line(untrusted.Clip(untrustedText, 200)) }

func unreadable(file, untrustedReason string) Dependency {
	return Dependency{File: untrusted.Name(file), Warning: "its dependencies cannot be read: " + shown(untrustedReason)}
}

func compareDependencies(file string, before, after []lockfile.Dependency) (found []Dependency) {
	const maxVersions = 50
	earlier, known, sources := map[string][]lockfile.Dependency{}, map[lockfile.Dependency]bool{}, map[string]bool{}
	for _, d := range before {
		known[d], sources[d.Source] = true, true
		if d.Version != "" && len(earlier[d.Name]) < maxVersions {
			earlier[d.Name] = append(earlier[d.Name], d)
		}
	}
	if len(before) == 0 && path.Base(file) != "go.mod" { // a tool may prefer a new file to the one that you have
		usual := commonestSource(after)
		sources[usual] = true
		if usual != "" {
			found = append(found, Dependency{File: untrusted.Name(file), Source: shown(usual), Warning: "it is new, and takes its packages from " + shown(usual)})
		}
	} else if len(before) > 0 && len(after) == 0 && path.Base(file) != "go.mod" {
		found = append(found, Dependency{File: untrusted.Name(file), Warning: "no dependency can be found in it any more"})
	}
	for _, d := range after {
		if d.Version == "" || known[d] {
			continue
		}
		change := Dependency{File: untrusted.Name(file), Name: shown(d.Name), Version: shown(d.Version), Source: shown(d.Source)}
		isSameSource := len(earlier[d.Name]) == 0 && (d.Source == "" || sources[d.Source])
		for _, old := range earlier[d.Name] {
			change.Before, isSameSource = append(change.Before, shown(old.Version)), isSameSource || old.Source == d.Source
			if old.Version == d.Version && old.Source == d.Source && old.Checksum != "" {
				change.Warning = "ANOTHER CHECKSUM for the same version"
			}
		}
		if !isSameSource {
			change.Warning = "ANOTHER SOURCE, " + cmp.Or(change.Source, "the registry")
		}
		change.Before = slices.Compact(change.Before)
		if change.Warning != "" || !slices.Contains(change.Before, change.Version) {
			found = append(found, change)
		}
	}
	return found
}

func commonestSource(all []lockfile.Dependency) (commonest string) {
	counts := map[string]int{}
	for _, d := range all {
		counts[d.Source]++
		if counts[d.Source] > counts[commonest] {
			commonest = d.Source
		}
	}
	return commonest
}
