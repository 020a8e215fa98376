package registry

import (
	"encoding/json"
	"strings"
	"testing"

	"qubicle/internal/syntax"
)

func segments(path string) []string {
	parts := strings.Split(path, "/")
	for i := range parts {
		parts[i] = strings.ReplaceAll(parts[i], "%2f", "/")
	}
	return parts
}

var installing = map[Kind]map[string]Request{
	Npm: {
		"left-pad":                          {Name: "left-pad", IsIndex: true},
		"@acme%2ftool":                      {Name: "@acme/tool", IsIndex: true},
		"@acme/tool/-/tool-1.0.0-rc.1.tgz":  {Name: "@acme/tool", Version: "1.0.0-rc.1", File: "tool-1.0.0-rc.1.tgz"},
		"@acme/tool/-/@acme/tool-1.0.0.tgz": {Name: "@acme/tool", Version: "1.0.0", File: "tool-1.0.0.tgz"},
		"JSONStream/-/JSONStream-1.3.5.tgz": {Name: "JSONStream", Version: "1.3.5", File: "JSONStream-1.3.5.tgz"},
	},
	PyPI: {
		"simple/My.Tool": {Name: "my-tool", IsIndex: true},
		"packages/ab/my_tool-1.0-py3-none-any.whl.metadata": {Name: "my-tool", Version: "1.0", File: "my_tool-1.0-py3-none-any.whl"},
		"packages/ab/py-2to3-1.0.tar.gz":                    {Name: "py-2to3", Version: "1.0", File: "py-2to3-1.0.tar.gz"},
	},
	Go: {
		"example.com/!acme/tool/@v/v1.0.0.zip":          {Name: "example.com/Acme/tool", File: "v1.0.0.zip"},
		"sumdb/sum.example.com/lookup/example.net/a@v1": {Name: "example.net/a"},
		"sumdb/sum.example.com/tile/8/0/x001/234.p/5":   {},
	},
	Cargo: {
		"index/config.json":                 {IsIndex: true},
		"to/ol/tool":                        {Name: "tool"},
		"api/v1/crates/tool/1.0.0/download": {Name: "tool", File: "download"},
	},
	Maven: {"org/acme/tool/1.0/tool-1.0.jar": {Name: "tool", File: "tool-1.0.jar"}, "org/acme/maven-metadata.xml.sha1": {}},
}

func TestParse(t *testing.T) {
	for kind, paths := range installing {
		for path, want := range paths {
			if got, isInstalling := kind.Parse(segments(path)); got != want || !isInstalling {
				t.Errorf("%s %s gives %+v, %t; want %+v", kind, path, got, isInstalling, want)
			}
		}
	}
	for kind, paths := range map[Kind][]string{
		Npm:   {"", "-/user/me", "-/v1/search", "a%2fb", "old/-/new-1.0.0.tgz", "a b", strings.Repeat("a", maxPath+1)},
		PyPI:  {"manage/account/token", "simple/a%2fb", "packages/a-1.0.exe"},
		Go:    {"example.com/tool", "localhost/@v/list", "example.com/../@v/list"},
		Cargo: {"api/v1/crates/new", "api/v1/crates/tool/owners", "me"},
		Maven: {"org/acme/tool/1.0/other-1.0.jar", "index.html"},
	} {
		for _, path := range paths {
			if got, isInstalling := kind.Parse(segments(path)); isInstalling {
				t.Errorf("%s %s is taken for %+v", kind, path, got)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, paths := range installing {
		for path := range paths {
			f.Add(path)
		}
	}
	f.Fuzz(func(t *testing.T, path string) {
		for _, kind := range Kinds {
			parts := segments(path)
			if _, isInstalling := kind.Parse(parts); isInstalling && strings.Trim(strings.Join(parts, "/"), string(syntax.Alphanumeric)+"@/._+!~-") != "" {
				t.Errorf("%s takes %q", kind, path)
			}
		}
	})
}

const (
	npmPage = `{"name": "a", "dist-tags": {"latest": "2.0.0", "next": "3.0.0-rc"}, "versions": {"1.9.0": {}, "1.10.0": {}, "1.11.0-rc": {}, "2.0.0": {}, "3.0.0-rc": {}},
		"time": {"created": "2020-01-01T00:00:00Z", "1.9.0": "2020-01-01T00:00:00.000Z", "1.10.0": "2020-01-01T00:00:00Z", "1.11.0-rc": "2020-01-01T00:00:00Z", "2.0.0": "soon"}}`
	pypiPage = `{"files": [{"filename": "a-1.0.tar.gz", "upload-time": "2020-01-01T00:00:00Z"}, {"filename": "a-1.0-py3-none-any.whl"}, {"filename": "a-2.0.tar.gz"}]}`
)

func withoutUndated(kind Kind, page []byte) ([]byte, error) {
	index, err := kind.ReadIndex(page)
	if err != nil {
		return nil, err
	}
	return index.Without(func(key, _ string) bool { return index.Dates[key].IsZero() })
}

func TestHidingVersions(t *testing.T) {
	for _, c := range []struct {
		kind              Kind
		page, field, want string
	}{
		{Npm, npmPage, "dist-tags", `{"latest":"1.10.0"}`},
		{Npm, npmPage, "versions", `{"1.10.0":{},"1.11.0-rc":{},"1.9.0":{}}`},
		{PyPI, pypiPage, "files", `[{"filename":"a-1.0.tar.gz","upload-time":"2020-01-01T00:00:00Z"}]`},
		{PyPI, pypiPage, "versions", `["1.0"]`},
	} {
		var fields map[string]json.RawMessage
		page, err := withoutUndated(c.kind, []byte(c.page))
		if err != nil || json.Unmarshal(page, &fields) != nil || string(fields[c.field]) != c.want {
			t.Errorf("%s of %s is %s, %v; want %s", c.field, c.kind, fields[c.field], err, c.want)
		}
	}
	if _, err := PyPI.ReadIndex([]byte("<html>")); err == nil || !strings.Contains(err.Error(), "not JSON with dates") {
		t.Errorf("a page of HTML gives %v", err)
	}
}

func FuzzIndex(f *testing.F) {
	f.Add([]byte(npmPage))
	f.Add([]byte(pypiPage))
	f.Fuzz(func(t *testing.T, page []byte) {
		for _, kind := range []Kind{Npm, PyPI} {
			filtered, err := withoutUndated(kind, page)
			if err != nil {
				continue
			}
			index, err := kind.ReadIndex(filtered)
			if err != nil {
				t.Fatalf("%s cannot read its own page %s: %v", kind, filtered, err)
			}
			for key, date := range index.Dates {
				if date.IsZero() {
					t.Errorf("%s still lists %q", kind, key)
				}
			}
		}
	})
}
