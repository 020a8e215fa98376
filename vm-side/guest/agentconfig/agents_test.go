package agentconfig

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/BurntSushi/toml"
)

func TestOnlyAgentsWithAnAPIAreUsable(t *testing.T) {
	for api, want := range map[string][]string{"anthropic": {"claude", "opencode"}, "openai": {"codex", "opencode"}, "other": nil} {
		var got []string
		for _, preset := range Usable(map[string]string{api: "http://127.0.0.1:2"}, "/workspace") {
			got = append(got, preset.Command)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", api, got, want)
		}
	}
}

func TestFilesParseWithAnyFolderName(t *testing.T) {
	const url, dir = "http://127.0.0.1:2", "/workspace/a \"b\"\\\n.é"
	trusted := 0
	for _, preset := range Usable(map[string]string{"anthropic": url, "openai": url, "gemini": url}, dir) {
		for name, content := range preset.Files {
			unmarshal := json.Unmarshal
			if strings.HasSuffix(name, ".toml") {
				unmarshal = toml.Unmarshal
			}
			var parsed struct{ Projects map[string]any }
			if err := unmarshal([]byte(content), &parsed); err != nil || strings.Contains(content, "${") {
				t.Errorf("%s: %v\n%s", name, err, content)
			}
			if parsed.Projects[dir] != nil {
				trusted++
			}
		}
	}
	if trusted != 2 {
		t.Errorf("%d files name the folder, want those of claude and codex", trusted)
	}
}
