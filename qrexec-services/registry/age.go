package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Index is a page that lists a package's versions, in the form that has their dates.
type Index struct {
	kind   Kind
	fields map[string]json.RawMessage
	// entries has each version for npm, and each file for PyPI, by the key that Dates has.
	entries map[string]json.RawMessage
	// Dates has the zero time for an entry that has none.
	Dates map[string]time.Time
}

// IndexType is what to accept in order to get an Index. npm's short form has no dates.
func (k Kind) IndexType() string {
	if k == PyPI {
		return "application/vnd.pypi.simple.v1+json"
	}
	return "application/json"
}

// Key returns what an Index calls the version or the file.
func (k Kind) Key(r Request) string {
	if k == PyPI {
		return r.File
	}
	return r.Version
}

// ReadIndex reads a page of npm or PyPI.
func (k Kind) ReadIndex(untrustedPage []byte) (*Index, error) {
	x := &Index{kind: k, entries: map[string]json.RawMessage{}, Dates: map[string]time.Time{}}
	err := json.Unmarshal(untrustedPage, &x.fields)
	dates := map[string]any{}
	var files []json.RawMessage
	switch {
	case err != nil:
	case k == PyPI:
		err = json.Unmarshal(x.fields["files"], &files)
	case x.fields["versions"] != nil: // a package that has been withdrawn has none
		err = json.Unmarshal(x.fields["versions"], &x.entries)
		_ = json.Unmarshal(x.fields["time"], &dates) // without them, all count as new
	}
	for _, file := range files {
		var described struct {
			Name string `json:"filename"`
			Date any    `json:"upload-time"`
		}
		err = errors.Join(err, json.Unmarshal(file, &described))
		x.entries[described.Name], dates[described.Name] = file, described.Date
	}
	for key := range x.entries {
		text, _ := dates[key].(string)
		x.Dates[key], _ = time.Parse(time.RFC3339, text)
	}
	if err != nil || x.fields == nil {
		return nil, errors.New("its list of versions is not JSON with dates, which min_age needs")
	}
	return x, nil
}

// Without returns the page without the entries that hide chooses. hide gets an entry's key and its version.
func (x *Index) Without(hide func(key, version string) bool) ([]byte, error) {
	var files []json.RawMessage
	versions := map[string]json.RawMessage{}
	for _, key := range slices.Sorted(maps.Keys(x.entries)) {
		version := key
		if x.kind == PyPI {
			r, _ := PyPI.Parse([]string{key})
			version = r.Version
		}
		if !hide(key, version) {
			files, versions[version] = append(files, x.entries[key]), x.entries[key]
		}
	}
	page := map[string]any{}
	for name, value := range x.fields {
		page[name] = value
	}
	if x.kind == PyPI {
		page["files"], page["versions"] = append([]json.RawMessage{}, files...), slices.AppendSeq([]string{}, maps.Keys(versions))
		return json.Marshal(page)
	}
	var tags map[string]string
	var dates map[string]json.RawMessage
	_, _ = json.Unmarshal(x.fields["dist-tags"], &tags), json.Unmarshal(x.fields["time"], &dates) // a client can do without either
	latest := tags["latest"]
	maps.DeleteFunc(tags, func(_, version string) bool { return versions[version] == nil })
	maps.DeleteFunc(dates, func(key string, _ json.RawMessage) bool { return x.entries[key] != nil && versions[key] == nil })
	for version := range versions {
		if latest != "" && versions[latest] == nil && !strings.Contains(version, "-") && isLater(latest, version) && isLater(version, tags["latest"]) {
			tags["latest"] = version
		}
	}
	page["versions"], page["dist-tags"], page["time"] = versions, tags, dates
	return json.Marshal(page)
}

// isLater compares the three numbers of two versions. Every version is later than "".
func isLater(a, b string) bool {
	numbers := func(version string) []int {
		n := []int{-1, 0, 0}
		_, _ = fmt.Sscanf(version, "%d.%d.%d", &n[0], &n[1], &n[2])
		return n
	}
	return slices.Compare(numbers(a), numbers(b)) > 0
}
