package provider

// Preset has the built-in settings of a known API.
type Preset struct {
	Upstream, Header string
	// Paths are the model calls and the list of models. None of them lists stored
	// data, starts a background job, or manages keys, files or billing. Each has a
	// method, because GET and POST on one path can be unrelated operations.
	Paths []string
	// ColonVerbs is set if the API names operations after a colon, as in "models/m:countTokens".
	ColonVerbs bool
	// URLEnv is given the local URL with URLSuffix. The first of KeyEnv is given
	// the placeholder, and any of them may hold the real key.
	URLEnv, URLSuffix string
	KeyEnv            []string
	// olderURLEnv may hold an address too.
	olderURLEnv []string
}

// Presets has the known APIs, by name.
var Presets = map[string]Preset{
	"anthropic": {
		Upstream: "https://api.anthropic.com", Header: "X-Api-Key",
		Paths:  []string{"POST /v1/messages", "POST /v1/messages/count_tokens", "GET /v1/models", "GET /v1/models/*"},
		URLEnv: "ANTHROPIC_BASE_URL", KeyEnv: []string{"ANTHROPIC_API_KEY", SubscriptionEnv, "ANTHROPIC_OAUTH_TOKEN"},
	},
	"openai": {
		Upstream: "https://api.openai.com", Header: "Authorization",
		Paths: []string{
			"POST /v1/responses", "POST /v1/responses/compact", "POST /v1/chat/completions", "POST /v1/embeddings",
			"GET /v1/models", "GET /v1/models/*",
		},
		URLEnv: "OPENAI_BASE_URL", URLSuffix: "/v1", KeyEnv: []string{"OPENAI_API_KEY", "CODEX_API_KEY"}, olderURLEnv: []string{"OPENAI_API_BASE"},
	},
	"gemini": {
		Upstream: "https://generativelanguage.googleapis.com", Header: "X-Goog-Api-Key",
		Paths: geminiPaths(), ColonVerbs: true,
		URLEnv: "GOOGLE_GEMINI_BASE_URL", KeyEnv: []string{"GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"},
	},
}

// LoginUpstream serves the model calls of a ChatGPT login.
const LoginUpstream = "https://chatgpt.com/backend-api/codex"

// LoginPaths are the calls that ChatGPT serves to Codex, where they lack the /v1.
var LoginPaths = []string{"POST /v1/responses", "POST /v1/responses/compact", "GET /v1/models"}

// geminiPaths has the verbs that return their result in the response, which
// batchEmbedContents does despite its name. It leaves out batchGenerateContent,
// asyncBatchEmbedContent and predictLongRunning, whose jobs outlive the run.
func geminiPaths() []string {
	var paths []string
	for _, models := range []string{"/v1beta/models", "/v1/models"} {
		paths = append(paths, "GET "+models, "GET "+models+"/*")
		for _, verb := range []string{"generateContent", "streamGenerateContent", "countTokens", "embedContent", "batchEmbedContents", "predict"} {
			paths = append(paths, "POST "+models+"/*:"+verb)
		}
	}
	return paths
}

// A long-lived token from "claude setup-token" goes as a bearer token, and the
// agent must know that it has one, so that it asks for the right beta.
const (
	SubscriptionPrefix = "sk-ant-oat"
	SubscriptionEnv    = "CLAUDE_CODE_OAUTH_TOKEN"
)

// BearerEnv holds a token that goes in the header Authorization, as other providers of Anthropic's API
// want it. It counts only beside an address, or Anthropic would get another provider's token.
const BearerEnv = "ANTHROPIC_AUTH_TOKEN"
