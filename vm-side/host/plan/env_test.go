package plan

import (
	"os"
	"strings"
	"testing"

	"qubicle/internal/config"
)

func TestEnvPassesNoKeyUnderAnyName(t *testing.T) {
	file := t.TempDir() + "/key"
	if err := os.WriteFile(file, []byte("key-in-a-file\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("OPENAI_API_KEY", "exported-key")
	t.Setenv("ALIAS", "exported-key")
	t.Setenv("GEMINI_API_KEY", "none")
	check := func(entry string) error {
		return CheckEnv(config.Profile{Secrets: []config.Path{config.Path(file)}}, []config.Assignment{config.Assignment(entry)})
	}
	for _, name := range strings.Fields(`ANTHROPIC_API_KEY anthropic_api_key ANTHROPIC_AUTH_TOKEN ANTHROPIC_OAUTH_TOKEN ANTHROPIC_CUSTOM_HEADERS CLAUDE_API_KEY
		CLAUDE_CODE_OAUTH_REFRESH_TOKEN CODEX_ACCESS_TOKEN OPENAI_KEY OPENAI_API_KEY_2 AZURE_OPENAI_API_KEY GOOGLE_API_KEY GOOGLE_GENERATIVE_AI_API_KEY OPENCODE_API_KEY`) {
		if err := check(name); err == nil || !strings.Contains(err.Error(), "env would give "+name+" to the agent") {
			t.Errorf("%s: got %v", name, err)
		}
	}
	for _, entry := range []string{"ALIAS", "HEADER=Bearer exported-key", "COPY=key-in-a-file", "OTHER=sk-ant-api03-" + strings.Repeat("a", 40)} {
		if err := check(entry); err == nil || !strings.Contains(err.Error(), "env would give the key in "+config.Assignment(entry).Name()+" to the agent") {
			t.Errorf("%s: got %v", entry, err)
		}
	}
	for _, entry := range strings.Fields("ANTHROPIC_MODEL CLAUDE_CODE_MAX_OUTPUT_TOKENS=9 CLAUDE_CODE_API_KEY_HELPER_TTL_MS GOOGLE_MAPS_API_KEY NPM_TOKEN COLOUR=none") {
		if err := check(entry); err != nil {
			t.Errorf("%s: %v", entry, err)
		}
	}
}
