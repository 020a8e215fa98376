// Package vaultconfig reads the vault's table from the configuration file. It ignores
// the other keys, so the vault does not change when the caller gains a key.
package vaultconfig

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"qubicle/internal/configfile"
	"qubicle/internal/failure"
)

// Profile is the part of a profile that the vault reads.
type Profile struct {
	Name  string `toml:"-"`
	Vault Table  `toml:"vault"`
}

// Load returns the named profile of the configuration file.
func Load(name string) (Profile, error) {
	f, err := configfile.Load()
	if err != nil {
		return Profile{}, err
	}
	return parse(f, name)
}

func parse(f configfile.File, name string) (Profile, error) {
	defaults := Profile{Vault: Defaults()}
	type file struct {
		Profiles map[string]Profile `toml:"profile"`
	}
	profiles, err := configfile.Profiles[file](f, defaults, func(key toml.Key) bool {
		return key[0] != "profile" || len(key) > 2 && key[2] != "vault"
	})
	if err != nil {
		return Profile{}, err
	}
	var tree map[string]any
	_, _ = toml.Decode(f.Text, &tree) // Profiles has decoded the same text
	if key := findMisplaced(nil, tree); key != nil {
		return Profile{}, f.ErrorAt(key, 1, failure.Hint(fmt.Errorf("%s looks like a vault setting, but is not in a vault table", key),
			"settings belong under [profile.NAME.vault], and each rule under [[profile.NAME.vault.rule]]"))
	}
	for _, other := range configfile.Names(profiles) {
		if err := profiles[other].Vault.Check(f, other); err != nil {
			return Profile{}, err
		}
	}
	profile, err := configfile.Select(f, profiles, name, defaults)
	profile.Name = name
	return profile, err
}

// findMisplaced returns a key, at or below key, that is outside every vault table but
// seems meant for one. Ignoring such a key could drop a deny rule and so allow too much.
func findMisplaced(key toml.Key, value any) toml.Key {
	if len(key) == 3 && (key[0] == "profile" && key[2] == "vault" || key[0] == "agent" && key[2] == "settings") {
		return nil
	}
	var items []any
	switch value := value.(type) {
	case []any:
		items = value
	case []map[string]any:
		for _, table := range value {
			items = append(items, table)
		}
	case map[string]any:
		if len(key) > 0 && resemblesVault(key) {
			return key
		}
		for _, name := range slices.Sorted(maps.Keys(value)) {
			child := append(slices.Clone(key), name)
			if isVaultKey(key, value, name) {
				return child
			}
			if found := findMisplaced(child, value[name]); found != nil {
				return found
			}
		}
	}
	for _, item := range items {
		if found := findMisplaced(key, item); found != nil {
			return found
		}
	}
	return nil
}

// resemblesVault reports whether a table is named "vault", give or take two letters.
// Users choose the names of profiles, APIs, projects and agents, so those may be anything.
func resemblesVault(table toml.Key) bool {
	userChosen := table[0] == "profile" && (len(table) == 2 || len(table) > 4) || len(table) == 2 && (table[0] == "project" || table[0] == "agent")
	return !userChosen && configfile.Distance(strings.ToLower(table[len(table)-1]), "vault") <= 2
}

// isVaultKey reports whether name, in the table at key, is part of a rule or is one of
// the vault's limits. Any table with two of a rule's three required keys counts as a rule.
func isVaultKey(key toml.Key, table map[string]any, name string) bool {
	required := []string{"key", "use", "action"}
	if _, isTable := table[name].(map[string]any); !isTable && slices.Contains(required, name) {
		return slices.ContainsFunc(required, func(other string) bool { return other != name && table[other] != nil })
	}
	// The gateway's table has max_call too, so only the top and the profile itself are checked.
	return (len(key) == 0 || len(key) == 2 && key[0] == "profile") &&
		slices.Contains([]string{"rule", "known_hosts", "max_call", "max_calls", "allow_network"}, name)
}
