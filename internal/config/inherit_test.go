package config

import (
	"fmt"
	"strings"
	"testing"
)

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
