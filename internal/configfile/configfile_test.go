package configfile

import (
	"os"
	"testing"

	"github.com/BurntSushi/toml"

	"qubicle/vm-side/git/gittest"
)

type testProfile struct {
	Action  Action `toml:"action"`
	Nested  bool   `toml:"nested"`
	Key     Path   `toml:"key_file"`
	Count   Count  `toml:"count"`
	Gateway struct {
		Allow []string `toml:"allow"`
	} `toml:"gateway"`
}

func parseProfiles(text string) (map[string]testProfile, error) {
	type file struct {
		Profile map[string]testProfile `toml:"profile"`
	}
	return Profiles[file](File{Path: "c.toml", Text: text}, testProfile{Action: Deny}, func(toml.Key) bool { return false })
}

func TestMistakesHaveALineAndAHint(t *testing.T) {
	for _, c := range []struct{ text, line, want string }{
		{"nestd = true", "3", `did you mean "nested"?`},
		{"allow = [\n'a',\n]", "3", "belongs under [profile.NAME.gateway]"},
		{"[profile.a.gateway]\nnested = true", "4", "belongs directly under"},
		{"nested = 'false'", "3", "true or false, without quotes"},
		{"gateway.allow = 'a'", "3", "it takes a list"},
		{"gateway.allow = [1]", "3", "wrong kind of value"},
		{"action = 'Allow'", "3", `"Allow" is not an action`},
		{"action = deny", "3", `text needs quotes: action = "deny"`},
		{"action = “deny”", "3", "typographic quotes"},
		{"action = 'deny'\naction = 'allow'", "4", "keep one of the two"},
		{"key_file = '~/../key'", "3", "not a full path"},
		{"count = 0", "3", "not a count"},
		{"[profile.'a+b']", "3", "cannot name a profile"},
	} {
		_, err := parseProfiles("# a comment\n[profile.a]\n" + c.text + "\n")
		gittest.WantError(t, err, "c.toml:"+c.line+":")
		gittest.WantError(t, err, c.want)
	}
}

func TestProfilesStartFromTheDefaults(t *testing.T) {
	all, err := parseProfiles("[profile.home]\naction = 'allow'\n[profile.work]\nnested = true")
	gittest.Must(t, err)
	for name, want := range map[string]Action{"home": Allow, "work": Deny, "default": Ask} {
		if got, err := Select(File{}, all, name, testProfile{Action: Ask}); err != nil || got.Action != want {
			t.Errorf("%s: got %s and %v, want %s", name, got.Action, err, want)
		}
	}
	_, err = Select(File{}, all, "works", testProfile{})
	gittest.WantError(t, err, `did you mean "work"?`)
}

func TestDuration(t *testing.T) {
	for text, want := range map[string]string{"90s": "1m30s", "1H 30M": "1h30m", "10m": "10m", "7d": "168h"} {
		var d Duration
		if err := d.Set(text); err != nil || d.String() != want {
			t.Errorf("%s: got %s and %v, want %s", text, d, err, want)
		}
	}
	for _, text := range []string{"", "5", "0s", "-1h", "200000d"} {
		gittest.WantError(t, new(Duration).Set(text), "is not a duration")
	}
}

func TestLoad(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", dir)
	gittest.Shell(t, dir, "mkdir qubicle; ln -s ../real qubicle/config.toml")
	_, err := Load() // a broken link must not lead to the defaults
	gittest.WantError(t, err, "cannot read the configuration")
	for _, data := range []string{"a", "\xef\xbb\xbfa", "\xff\xfea\x00", "\xfe\xff\x00a"} {
		gittest.Must(t, os.WriteFile(dir+"/real", []byte(data), 0o600))
		if f, err := Load(); err != nil || f.Text != "a" {
			t.Errorf("%q: got %q and %v", data, f.Text, err)
		}
	}
}
