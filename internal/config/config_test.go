package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

const sample = `# comment
[profile.work]
layer = "qubes"
include = [
  ".env.test",
]
timeout = "1h30m"
max_size = "1.5 GiB"
`

func TestSavedFormsReadAlike(t *testing.T) {
	want := defaults()
	want.Layer, want.Include, want.Timeout, want.MaxSize = "qubes", []ProjectPath{".env.test"}, Duration(90*time.Minute), 3<<29
	utf16le, utf16be := []byte{0xff, 0xfe}, []byte{0xfe, 0xff}
	for _, unit := range utf16.Encode([]rune(sample)) {
		utf16le = append(utf16le, byte(unit), byte(unit>>8))
		utf16be = append(utf16be, byte(unit>>8), byte(unit))
	}
	for name, text := range map[string]string{
		"clean": sample, "bom": "\ufeff" + sample, "utf-16": string(utf16le), "no last newline": strings.TrimSpace(sample),
		"utf-16 big-endian": string(utf16be), "crlf": strings.ReplaceAll(sample, "\n", "\r\n"),
	} {
		c, err := Parse("c.toml", []byte(text))
		if err != nil || !reflect.DeepEqual(c.Profiles["work"], want) {
			t.Errorf("%s: %+v, %v", name, c, err)
		}
	}
}

func TestAStringKeepsEveryCharacter(t *testing.T) {
	const want = "TEXT=a \n# b\n\n\t  c\u00a0\n\u200b\ufeffd"
	for _, quotes := range []string{`"""`, "'''"} {
		c, err := Parse("c.toml", []byte("[profile.default]\nenv = ["+quotes+want+quotes+"]\n"))
		if err != nil {
			t.Fatal(err)
		}
		if got := c.Profiles["default"].Env[0]; got != want {
			t.Errorf("in %s: got %q, want %q", quotes, got, want)
		}
	}
}

func TestWhatIsNotTOMLNamesLineAndFix(t *testing.T) {
	const start = "[profile.default]\n\n"
	for name, c := range map[string]struct{ text, line, fix string }{
		"latin-1 comment":         {start + "# caf\xe9\n", "3", "as UTF-8"},
		"latin-1 in a string":     {start + "env = ['''A=\ncaf\xe9''']\n", "4", "as UTF-8"},
		"utf-16 without a mark":   {"#\x00\n\x00", "1", "as UTF-8"},
		"utf-16 and half a unit":  {"\xff\xfe#\x00\n\x00\n", "2", "as UTF-8"},
		"carriage returns alone":  {"[profile.default]\rlayer = 'auto'\r", "1", "line ends"},
		"no-break indentation":    {start + "\u00a0\u00a0layer = 'auto'\n", "3", "type it again"},
		"zero-width space":        {start + "layer = 'auto'\u200b\n", "3", "type it again"},
		"a later byte order mark": {start + "\ufeff[profile.b]\n", "3", "type it again"},
		"escape in a comment":     {start + "# \x1b[m\n", "3", "type it again"},
		"end-of-file mark":        {start + "\x1a", "3", "type it again"},
	} {
		_, err := Parse("c.toml", []byte(c.text))
		if err == nil || !strings.HasPrefix(err.Error(), "c.toml:"+c.line+": ") || !strings.Contains(err.Error(), c.fix) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestMistakesNameLineAndFix(t *testing.T) {
	for line, fix := range map[string]string{
		`timout = "1h"`:                         `did you mean "timeout"`,
		`Layer = "auto"`:                        `did you mean "layer"`,
		`read-only = ["/a"]`:                    `did you mean "read_only"`,
		"inclde = [\n'a',\n]":                   `did you mean "include"`,
		`[profiles.x]`:                          `did you mean "profile"`,
		`[profile."a b"]`:                       "letters, digits",
		`[[profile.x]]`:                         "a table",
		`layer = sandbox`:                       `layer = "sandbox"`,
		`layer = “sandbox”`:                     "typographic",
		`layer = 2`:                             "text in quotes",
		`timeout = 30`:                          "and a unit",
		`timeout = "-1s"`:                       "and a unit",
		`max_size = "4 gigs"`:                   `"4GiB"`,
		`max_size = "1,5GiB"`:                   `"4GiB"`,
		`max_files = 0`:                         "above zero",
		`setup = "npm ci"`:                      `a list`,
		`setup = ["a", 1]`:                      `a list of text`,
		`include = ["../x"]`:                    "inside the project",
		`read_only = ["x"]`:                     "start it with /",
		`copy = ["/etc/x"]`:                     "start it with ~/",
		`env = ["A KEY=secret"]`:                "no space in the name",
		`extends = "defaulx"`:                   `did you mean "default"`,
		`extends = "default"`:                   "default -> default",
		`borrow = ["~"]`:                        "whole home folder",
		`borrow = ["/"]`:                        "whole home folder",
		`borrow = ["./"]`:                       "whole project",
		`borrow = ["~/../x"]`:                   "leads out of the home folder",
		`borrow = ["~/.ssh/keys"]`:              "take it out",
		`borrow = ["~/.m2/"]`:                   `like "~/.m2/repository"`,
		`borrow = ["~/x/../.cargo"]`:            `like "~/.cargo/registry"`,
		`borrow = ["../x"]`:                     "inside the project",
		`setup_inputs = ["go.mod"]`:             "add the command",
		`[project."src/x"]`:                     "start it with /",
		`[project."~/x"]`:                       "names no profile",
		`[agent.cluade]`:                        `did you mean "claude"`,
		`[agent.claude.settings."~/x.ini"]`:     "JSON, TOML or YAML",
		`[agent.claude.settings."/etc/x.json"]`: "start it with ~/",
		`dispvm = "a b"`:                        "name of a qube",
		"[[profile.default.vault.rule]]\nuse = ['commit']": "needs key, use and action",
		`vault.rule = [{key = "SHA256:short"}]`:            "qubicle-vault keys",
		`vault.rule = [{use = ["push"]}]`:                  "the choices are login",
		`vault.rule = [{host = ["git@example.com"]}]`:      "no user or path",
		`gateway.unlisted = "allow"`:                       "the choices are ask, deny",
		`allow = ["example.com"]`:                          "belongs under",
		`exec.deny = ["git push"]`:                         "one argument an item",
		`exec.deny = [["git push"]]`:                       "one argument an item",
		`cpus = 0`:                                         "like 2 or 0.5",
		`cpus = "0,5"`:                                     "like 2 or 0.5",
		`cpus = nan`:                                       "like 2 or 0.5",
		`engine = "lxc"`:                                   "the choices are podman, docker",
		`runtime = "--privileged"`:                         `like "runsc"`,
		`[profile.default.sidecar.db]`:                     "has no image",
		`sidecar."my db".image = "x"`:                      "also a host name",
		`sidecar.db.image = "--rootfs"`:                    `like "postgres:17"`,
		`kubernetes.unreachable = ["db.example.com:5432"]`: "cannot look a name up",
		`[profile.default]`:                                "keep one",
	} {
		_, err := Parse("c.toml", []byte("\ufeff[profile.default]\r\n\r\n"+line+"\r\n# end\r\n"))
		if err == nil || !strings.HasPrefix(err.Error(), "c.toml:3: ") || !strings.Contains(err.Error(), fix) || strings.Contains(err.Error(), "=secret") {
			t.Errorf("%s: %v", line, err)
		}
	}
	if _, err := Parse("c.toml", []byte("timeout = \"1h\"\n")); err == nil || !strings.Contains(err.Error(), "under [profile.NAME]") {
		t.Errorf("a key outside any profile: %v", err)
	}
}

func TestCheckLayers(t *testing.T) {
	c, err := Parse("c.toml", []byte("[profile.default]\n\nlayer = 'sandbx'\n"))
	if err != nil {
		t.Fatal(err)
	}
	const want = `c.toml:3: profile.default.layer: "sandbx" is not a layer: did you mean "sandbox"?`
	if err := c.CheckLayers([]string{"auto", "sandbox"}); err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
	if err := c.CheckLayers([]string{"auto", "sandbx"}); err != nil {
		t.Errorf("a known layer: %v", err)
	}
}

func TestTheProjectCannotSupplyTheFile(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", ".")
	if got, want := Paths()[0], filepath.Join(os.Getenv("HOME"), ".config/qubicle/config.toml"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte("profile = {a = {include = [{x = 1}]}}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := Parse("c.toml", data[:min(len(data), 2000)]); err != nil && !strings.HasPrefix(err.Error(), "c.toml:") {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}
