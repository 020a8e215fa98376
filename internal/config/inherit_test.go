package config

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

const family = `
[profile.base]
env = ["CI", "NODE_ENV=test"]
borrow = ["...", "~/go/pkg/mod"]
setup = ["go", "build", "..."]
timeout = "1h"
nested = true
exec.allow = [["make"]]
gateway.allow = ["a.example.com"]
gateway.api.forge = { upstream = "https://example.com", paths = ["/a"] }
vault.max_calls = 3
vault.rule = [{ key = "0123456789012345678901234567890123456789", use = ["commit"], action = "allow" }]

[profile.web]
extends = "base"
env = ["...", "DEBUG=1"]
nested = false
exec.allow = [["ls"], "..."]
gateway.api.forge.paths = ["...", "/b"]

[profile.leaf]
extends = "web"
borrow = []
setup = ["nice", "..."]
gateway.allow = ["b.example.com"]
`

func TestTablesMergeAndOtherValuesReplace(t *testing.T) {
	c, err := Parse("c.toml", []byte(family))
	if err != nil {
		t.Fatal(err)
	}
	for name, wanted := range map[string][]string{
		"leaf": {
			"env = [CI NODE_ENV=test DEBUG=1] [web base]", "borrow = [] [leaf]", "setup = [nice go build ...] [leaf base]",
			"timeout = 1h [base]", "nested = false [web]", "exec.allow = [[ls] [make]] [web base]", "gateway.allow = [b.example.com] [leaf]",
			"gateway.api.forge.upstream = https://example.com [base]", "gateway.api.forge.paths = [/a /b] [web base]",
			"vault.max_calls = 16 []", "max_size = 4 GiB []",
		},
		"base":    {"env = [CI NODE_ENV=test] [base]", "borrow = [~/go/pkg/mod node_modules .venv venv] [base]", "setup = [go build ...] [base]", "vault.max_calls = 3 [base]"},
		"default": {"borrow = [node_modules .venv venv] []"},
	} {
		profile, err := c.Profile(name)
		if err != nil {
			t.Fatal(err)
		}
		got := "\n"
		for _, s := range profile.Settings() {
			got += fmt.Sprintf("%s = %v %v\n", s.Key, s.Value, s.From)
		}
		for _, line := range wanted {
			if !strings.Contains(got, "\n"+line+"\n") {
				t.Errorf("%s lacks %q:%s", name, line, got)
			}
		}
		if hasRules := len(profile.Vault.Rules) > 0; hasRules != (name == "base") {
			t.Errorf("%s has the vault rules %v", name, profile.Vault.Rules)
		}
	}
	leaf, _ := c.Profile("leaf")
	if got := leaf.ErrorAt(errors.New("x"), "timeout").Error(); got != "c.toml:6: x" {
		t.Errorf("an inherited key is placed at %s", got)
	}
}

func TestACycleNamesItsProfiles(t *testing.T) {
	_, err := Parse("c.toml", []byte("[profile.a]\nextends = 'b'\n[profile.b]\nextends = 'c'\n[profile.c]\nextends = 'b'\n"))
	if err == nil || !strings.HasPrefix(err.Error(), "c.toml:6: profile.c.extends: these profiles extend each other: a -> b -> c -> b") {
		t.Errorf("got %v", err)
	}
}

func TestTheBuiltinAgentsAreValidInAUsersFile(t *testing.T) {
	if _, err := Parse("agents.toml", []byte(strings.ReplaceAll(builtinText, "[agent.", "[agent.my-"))); err != nil {
		t.Error(err)
	}
}

func TestAUsersTableExtendsABuiltinAgent(t *testing.T) {
	c, err := Parse("c.toml", []byte(`[agent.claude]
keep = ["...", "~/x"]
settings."~/.claude/settings.json" = { permissions.deny = ["WebFetch"], sandbox = "off", when = 2020-01-02 }`))
	if err != nil {
		t.Fatal(err)
	}
	agent, _ := c.Agent("claude")
	settings := agent.Settings["~/.claude/settings.json"]
	got := fmt.Sprint(agent.Command, len(agent.Keep), settings["permissions"], settings["sandbox"], BuiltinAgents()["claude"].Settings["~/.claude/settings.json"]["permissions"])
	if want := "[claude] 4 map[defaultMode:bypassPermissions deny:[WebFetch]]offmap[defaultMode:bypassPermissions]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
