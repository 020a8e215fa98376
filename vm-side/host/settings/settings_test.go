package settings

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"qubicle/internal/config"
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
	c, err := config.Parse("c.toml", []byte(family))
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
		for _, s := range Of(profile) {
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
