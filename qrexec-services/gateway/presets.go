package gateway

// preset has the built-in settings of a known API.
type preset struct {
	upstream, header string
	// paths are the model calls and the list of models. None of them lists stored
	// data, starts a background job, or manages keys, files or billing. Each has a
	// method, because GET and POST on one path can be unrelated operations.
	paths []string
	// colonVerbs is set if the API names operations after a colon, as in "models/m:countTokens".
	colonVerbs bool
	// urlEnv is given the local URL with urlSuffix. The first of keyEnv is given
	// the placeholder, and any of them may hold the real key.
	urlEnv, urlSuffix string
	keyEnv            []string
	// olderURLEnv may hold an address too.
	olderURLEnv []string
}

var presets = map[string]preset{
	"anthropic": {
		upstream: "https://api.anthropic.com", header: "X-Api-Key",
		paths:  []string{"POST /v1/messages", "POST /v1/messages/count_tokens", "GET /v1/models", "GET /v1/models/*"},
		urlEnv: "ANTHROPIC_BASE_URL", keyEnv: []string{"ANTHROPIC_API_KEY", subscriptionEnv, "ANTHROPIC_OAUTH_TOKEN"},
	},
	"openai": {
		upstream: "https://api.openai.com", header: "Authorization",
		paths: []string{
			"POST /v1/responses", "POST /v1/responses/compact", "POST /v1/chat/completions", "POST /v1/embeddings",
			"GET /v1/models", "GET /v1/models/*",
		},
		urlEnv: "OPENAI_BASE_URL", urlSuffix: "/v1", keyEnv: []string{"OPENAI_API_KEY", "CODEX_API_KEY"}, olderURLEnv: []string{"OPENAI_API_BASE"},
	},
	"gemini": {
		upstream: "https://generativelanguage.googleapis.com", header: "X-Goog-Api-Key",
		paths: geminiPaths(), colonVerbs: true,
		urlEnv: "GOOGLE_GEMINI_BASE_URL", keyEnv: []string{"GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"},
	},
}

// loginPaths are the calls that ChatGPT serves to Codex, where they lack the /v1.
var loginPaths = []string{"POST /v1/responses", "POST /v1/responses/compact", "GET /v1/models"}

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
	subscriptionPrefix = "sk-ant-oat"
	subscriptionEnv    = "CLAUDE_CODE_OAUTH_TOKEN"
)

// bearerEnv holds a token that goes in the header Authorization, as other providers of Anthropic's API
// want it. It counts only beside an address, or Anthropic would get another provider's token.
const bearerEnv = "ANTHROPIC_AUTH_TOKEN"
