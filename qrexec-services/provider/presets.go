package provider

import (
	"strings"

	"qubicle/internal/config"
)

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

	// Format is that of its model calls, if it imitates another API.
	Format string
	// Hosts is a pattern for a cloud's hosts. Upstream is then only an example, in which PlaceEnv may fill in the word Place.
	Hosts, Place, PlaceEnv string
	// Switch is the variable by which a user of Claude Code chooses this cloud. The guest gets it set, with Env.
	Switch string
	Env    []string
	// Dropped is the start of the guest's paths for which the upstream has its own.
	Dropped string
	// Needless is a path that an agent always tries, and does without. Only the log hears of its refusal.
	Needless string
}

// Find returns the preset for a table.
func Find(name string, settings config.API) (_ Preset, known bool) {
	p, known := Presets[name]
	stem := strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	if p.Format != "" && settings.Paths != nil { // which need not start with the version
		p.URLSuffix = ""
	}
	if known {
		return p, true
	}
	p = Preset{Header: "Authorization", URLEnv: stem + "_BASE_URL", KeyEnv: []string{stem + "_API_KEY"}}
	if strings.HasPrefix(name, MCPPrefix) && settings.Paths == nil {
		p.Paths, p.Dropped = []string{MCPPath}, MCPPath
	}
	return p, false
}

// An API whose name starts with MCPPrefix is an MCP server. MCPPath in the guest leads to its upstream.
const (
	MCPPrefix = "mcp-"
	MCPPath   = "/mcp"
)

// vertexPlace stands in the guest for the project and the region, which it must not choose.
const vertexPlace = "/projects/qubicle/locations/global"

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
	"openrouter": {
		Upstream: "https://openrouter.ai/api", Header: "Authorization", Format: "openai",
		Paths:  []string{"POST /v1/chat/completions", "POST /v1/responses", "GET /v1/models"},
		URLEnv: "OPENROUTER_BASE_URL", URLSuffix: "/v1", KeyEnv: []string{"OPENROUTER_API_KEY"},
	},
	"bedrock": {
		Upstream: "https://bedrock-runtime.REGION.amazonaws.com", Hosts: "bedrock*.amazonaws.com", Place: "REGION", PlaceEnv: "AWS_REGION", Header: "Authorization", Format: "anthropic",
		Paths:  []string{"POST /model/*anthropic.*/invoke", "POST /model/*anthropic.*/invoke-with-response-stream"},
		URLEnv: "ANTHROPIC_BEDROCK_BASE_URL", KeyEnv: []string{"AWS_BEARER_TOKEN_BEDROCK"}, Switch: "CLAUDE_CODE_USE_BEDROCK", Needless: "/inference-profiles",
	},
	"vertex": {
		Upstream: "https://REGION-aiplatform.googleapis.com/v1/projects/PROJECT/locations/REGION", Hosts: "*aiplatform.*googleapis.com", Header: "Authorization", Format: "anthropic",
		Paths:   []string{"POST " + vertexPlace + "/publishers/anthropic/models/*:rawPredict", "POST " + vertexPlace + "/publishers/anthropic/models/*:streamRawPredict"},
		Dropped: vertexPlace, ColonVerbs: true, URLEnv: "ANTHROPIC_VERTEX_BASE_URL", KeyEnv: []string{"CLOUDSDK_AUTH_ACCESS_TOKEN"},
		Switch: "CLAUDE_CODE_USE_VERTEX", Env: []string{"CLAUDE_CODE_SKIP_VERTEX_AUTH=1", "ANTHROPIC_VERTEX_PROJECT_ID=qubicle", "CLOUD_ML_REGION=global"},
	},
	"foundry": {
		Upstream: "https://RESOURCE.services.ai.azure.com/anthropic", Hosts: "*.services.ai.azure.com", Place: "RESOURCE", PlaceEnv: "ANTHROPIC_FOUNDRY_RESOURCE", Header: "X-Api-Key", Format: "anthropic",
		Paths:  []string{"POST /v1/messages", "POST /v1/messages/count_tokens"},
		URLEnv: "ANTHROPIC_FOUNDRY_BASE_URL", KeyEnv: []string{"ANTHROPIC_FOUNDRY_API_KEY"}, Switch: "CLAUDE_CODE_USE_FOUNDRY",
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
