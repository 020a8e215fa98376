// Package agentconfig provides the settings that coding agents need on their first start
// in an empty home. The settings give the API's address, and turn off onboarding,
// non-essential traffic and the agent's own sandbox. Inside Qubicle's sandbox, that one
// fails with exit status 0 and changes nothing.
package agentconfig

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
)

// Placeholder stands for every API key in the guest.
const Placeholder = "qubicle-placeholder-not-a-key"

// Preset has the settings for one agent. In Files, ${NAME} is replaced with the local URL
// of the API NAME, and ${dir} with the starting folder as a quoted string.
type Preset struct {
	Command string
	// APIs names the APIs that the agent can use.
	APIs  []string
	Env   []string
	Files map[string]string
}

var presets = []Preset{
	{
		Command: "claude", APIs: []string{"anthropic"},
		Env: []string{
			"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1",
			"IS_SANDBOX=1", // without this, it refuses to skip permission prompts as root
		},
		Files: map[string]string{
			".claude.json": `{"hasCompletedOnboarding": true, "projects": {${dir}: {"hasTrustDialogAccepted": true}, "/workspace": {"hasTrustDialogAccepted": true}},
 "customApiKeyResponses": {"approved": ["` + Placeholder[len(Placeholder)-20:] + `"], "rejected": []}}`,
			".claude/settings.json": `{"permissions": {"defaultMode": "bypassPermissions"}, "skipDangerousModePermissionPrompt": true, "sandbox": {"enabled": false}}`,
		},
	},
	{
		Command: "codex", APIs: []string{"openai"},
		Files: map[string]string{".codex/config.toml": `model_provider = "qubicle"
sandbox_mode = "danger-full-access"
approval_policy = "never"
check_for_update_on_startup = false
features.plugins = false
analytics.enabled = false
projects.${dir}.trust_level = "trusted"
[model_providers.qubicle]
name = "qubicle"
base_url = "${openai}/v1"
env_key = "OPENAI_API_KEY"
`},
	},
	{
		Command: "gemini", APIs: []string{"gemini"},
		Files: map[string]string{".gemini/settings.json": `{
 "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": false}, "toolSandboxing": false},
 "privacy": {"usageStatisticsEnabled": false},
 "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}}`},
	},
	{
		Command: "opencode", APIs: []string{"anthropic", "openai", "gemini"},
		Env: []string{"OPENCODE_DISABLE_MODELS_FETCH=1", "OPENCODE_DISABLE_AUTOUPDATE=1", "OPENCODE_DISABLE_LSP_DOWNLOAD=1"},
		Files: map[string]string{".config/opencode/opencode.json": `{"permission": "allow", "provider": {
 "anthropic": {"options": {"baseURL": "${anthropic}/v1"}},
 "openai": {"options": {"baseURL": "${openai}/v1"}},
 "google": {"options": {"baseURL": "${gemini}/v1beta", "apiKey": "` + Placeholder + `"}}}}`},
	},
}

// Usable returns the presets of all agents that can use an API in urls, with their
// variables expanded. It does not select by command, because the command may be a shell
// that starts any of them.
func Usable(urls map[string]string, dir string) []Preset {
	quoted, _ := json.Marshal(dir) // a JSON string is also a TOML string
	var usable []Preset
	for _, p := range presets {
		if !slices.ContainsFunc(p.APIs, func(api string) bool { return urls[api] != "" }) {
			continue
		}
		pairs := []string{"${dir}", string(quoted)}
		for _, api := range p.APIs {
			pairs = append(pairs, "${"+api+"}", cmp.Or(urls[api], "http://127.0.0.1:1"))
		}
		filled := map[string]string{}
		for name, content := range p.Files {
			filled[name] = strings.NewReplacer(pairs...).Replace(content)
		}
		p.Files = filled
		usable = append(usable, p)
	}
	return usable
}
