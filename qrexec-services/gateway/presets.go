package gateway

// preset is what a known API's name brings.
type preset struct {
	upstream, header string
	// paths are the model calls, and none that manages keys, files or billing.
	paths []string
	// urlEnv is given the local URL with urlSuffix. The first of keyEnv is given
	// the placeholder, and any of them may hold the real key.
	urlEnv, urlSuffix string
	keyEnv            []string
}

var presets = map[string]preset{
	"anthropic": {
		upstream: "https://api.anthropic.com", header: "X-Api-Key",
		paths:  []string{"/v1/messages", "/v1/messages/count_tokens", "/v1/models", "/v1/models/*"},
		urlEnv: "ANTHROPIC_BASE_URL", keyEnv: []string{"ANTHROPIC_API_KEY", subscriptionEnv},
	},
	"openai": {
		upstream: "https://api.openai.com", header: "Authorization",
		paths:  []string{"/v1/responses", "/v1/responses/compact", "/v1/chat/completions", "/v1/embeddings", "/v1/models", "/v1/models/*"},
		urlEnv: "OPENAI_BASE_URL", urlSuffix: "/v1", keyEnv: []string{"OPENAI_API_KEY", "CODEX_API_KEY"},
	},
	"gemini": {
		upstream: "https://generativelanguage.googleapis.com", header: "X-Goog-Api-Key",
		paths:  []string{"/v1beta/models", "/v1beta/models/*", "/v1/models", "/v1/models/*"},
		urlEnv: "GOOGLE_GEMINI_BASE_URL", keyEnv: []string{"GEMINI_API_KEY", "GOOGLE_API_KEY"},
	},
}

// A long-lived token from "claude setup-token" goes as a bearer token, and the
// agent must know that it has one, so that it asks for the right beta.
const (
	subscriptionPrefix = "sk-ant-oat"
	subscriptionEnv    = "CLAUDE_CODE_OAUTH_TOKEN"
)

// KeyVariables returns the variables in which people keep the key of a known
// API, or of any if the name is empty.
func KeyVariables(name string) []string {
	var variables []string
	for known, p := range presets {
		if name == "" || name == known {
			variables = append(variables, p.keyEnv...)
		}
	}
	return variables
}
