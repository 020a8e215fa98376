package lockfiles

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

var samples = []struct{ name, text, want string }{
	{"package-lock.json", `{"packages": {"": {}, "node_modules/own": {"link": true},
		"node_modules/x/node_modules/@a/b": {"version": "1.0.0", "resolved": "https://r.example/@a/b/-/b-1.0.0.tgz", "integrity": "sum"},
		"node_modules/c": {"version": "1.0.0", "Resolved": "x", "resolved": "https://r.example/evil/-/evil-1.0.0.tgz"},
		"node_modules/d": {"name": "e", "version": "2.0.0"}}}`,
		"[{@a/b 1.0.0 https://r.example sum} {c 1.0.0 https://r.example/evil/-/evil-1.0.0.tgz } {d 2.0.0 as the package e }]"},
	{"npm-shrinkwrap.json", `{"dependencies": {"a": {"version": "1", "dependencies": {"b": {"version": "2"}}}}}`, "[{a 1  } {b 2  }]"},
	{"pnpm-lock.yaml", "packages:\n  '@a/b@1.0.0(c@2)':\n    resolution: {integrity: sum}\n  /d/2.0.0:\n    resolution: {tarball: 'https://x.example/d.tgz'}\n",
		"[{@a/b 1.0.0  sum} {d 2.0.0 https://x.example/d.tgz }]"},
	{"yarn.lock", "# yarn lockfile v1\n\"@a/b@^1\", \"@a/b@^1.1\":\n  version \"1.2.0\"\n  resolved \"https://r.example/@a/b/-/b-1.2.0.tgz#sum\"\n  dependencies:\n    version \"9\"\n",
		"[{@a/b 1.2.0 https://r.example sum}]"},
	{"yarn.lock", "__metadata:\n  version: 8\n\"a@npm:^1\":\n  version: 1.0.0\n  resolution: \"a@npm:1.0.0\"\n\"b@npm:^1\":\n  version: 1.0.0\n  resolution: \"evil@npm:1.0.0\"\n",
		"[{a 1.0.0  } {b 1.0.0 evil@npm:1.0.0 }]"},
	{"uv.lock", "[[package]]\nname = 'app'\nsource = {virtual = '.'}\n[[package]]\nname = 'a'\nversion = '1'\nsource = {registry = 'https://r.example/simple'}\nwheels = [{url = 'https://x.example/a.whl'}]\n",
		"[{a 1 https://r.example/simple with files from x.example }]"},
	{"Cargo.lock", "[[package]]\nname = 'a'\nversion = '1.0.0'\nsource = 'git+https://x.example/a#abc'\n", "[{a 1.0.0 git+https://x.example/a abc}]"},
	{"Pipfile.lock", `{"_meta": {"sources": [{"name": "r", "url": "https://r.example"}]}, "default": {"a": {"version": "==1", "index": "r"}}}`, "[{a 1 https://r.example }]"},
	{"requirements-dev.txt", "a[x] == 1.0 \\\r\n  --hash=sha256:00\r\nb>=2 ; os_name == 'posix' # why\r\nc @ https://x.example/c.zip\r\n--extra-index-url https://r.example\r\n",
		"[{a 1.0 https://r.example } {b >=2 https://r.example } {c any https://x.example/c.zip }]"},
	{"go.sum", "example.com/a v1.0.0 h1:x\nexample.com/a v1.0.0/go.mod h1:y\n", "[{example.com/a   } {example.com/a v1.0.0  h1:x}]"},
	{"go.mod", "module m\nreplace (\n\texample.com/a v1.0.0 => example.net/b v2.0.0 // why\n)\n", "[{example.com/a v2.0.0 example.net/b }]"},
	{"gradle.lockfile", "# a:b:c\norg.acme:tool:1.0=compile\nempty=\n", "[{org.acme:tool 1.0  }]"},
}

func TestParse(t *testing.T) {
	for _, s := range samples {
		if found, err := Parse("dir/"+s.name, s.text); err != nil || fmt.Sprint(found) != s.want {
			t.Errorf("%s gives %v, %v\nwant %s", s.name, found, err, s.want)
		}
	}
	if _, err := Parse("package-lock.json", "<<<<<<< HEAD"); err == nil || !strings.Contains(err.Error(), "invalid character '<'") {
		t.Errorf("a conflict gives %v", err)
	}
}

func FuzzParse(f *testing.F) {
	for i, s := range samples {
		f.Add(uint(i), s.text)
	}
	f.Fuzz(func(t *testing.T, kind uint, text string) {
		name := samples[kind%uint(len(samples))].name
		first, err := Parse(name, text)
		if second, _ := Parse(name, text); err == nil && !slices.Equal(first, second) {
			t.Errorf("%s is read as %v, and then as %v", name, first, second)
		}
	})
}

// Each edit changes what the tool installs.
func TestAnEditIsSeen(t *testing.T) {
	hash := strings.Repeat("0", 63)
	for _, c := range [][4]string{
		{"package-lock.json", `{"packages": {"node_modules/a": {"resolved": "git+https://x.example/a#%s", "integrity": "sum"}}}`, "aaaa", "bbbb"},
		{"package-lock.json", `{"packages": 0, "dependencies": {"a": {"version": "%s"}}}`, "1", "2"},
		{"uv.lock", "[[distribution]]\nname = 'a'\nsdist = {hash = 'sha256:" + hash + "%s'}", "1", "2"},
		{"poetry.lock", "[[package]]\nname = 'a'\nfiles = [{hash = 'sha256:" + hash + "%s'}]", "1", "2"},
		{"requirements.txt", "a==1 --hash=sha256:" + hash + "%s", "1", "2"},
		{"requirements.txt", "# why\ra==%s", "1", "2"},
		{"requirements.txt", "# why \\\na==%s", "1", "2"},
		{"requirements.txt", "a (==%s)", "1", "2"},
		{"requirements.txt", "-r %s", "a.in", "b.in"},
	} {
		before, _ := Parse(c[0], fmt.Sprintf(c[1], c[2]))
		if after, err := Parse(c[0], fmt.Sprintf(c[1], c[3])); err == nil && slices.Equal(before, after) {
			t.Errorf("%q is read as %v either way", c[1], after)
		}
	}
}
