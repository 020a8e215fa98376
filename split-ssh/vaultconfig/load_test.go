package vaultconfig

import (
	"reflect"
	"strings"
	"testing"

	"qubicle/internal/configfile"
)

const (
	fingerprint = "0123456789ABCDEF0123456789ABCDEF01234567"
	denyRule    = "key = '" + fingerprint + "'\nuse = ['tag']\naction = 'deny'\n"
)

func parseText(text, profile string) (Profile, error) {
	return parse(configfile.File{Path: "c.toml", Text: text}, profile)
}

func TestOtherKeysAreIgnored(t *testing.T) {
	want := Profile{Name: "work", Vault: Defaults()}
	want.Vault.Rules = []Rule{{Key: fingerprint, Use: []Use{"tag"}, Action: configfile.Deny}}
	for _, other := range []string{
		"", "version = 2", "[telemetry]\nenabled = false", "[profile.work]\nfuture = [1, {a = 2}]\nagent = 'x'",
		"[profile.work.gateway]\nmax_call = '1h'", "[[profile.work.gateway.rule]]\nhost = 'a'\naction = 'deny'",
		"[profile.work.gateway.api.vault]\nheader = 'X'", "[profile.vault]\nlayer = 'vm'", "[profile.key]\n[profile.use]",
	} {
		got, err := parseText(other+"\n[[profile.work.vault.rule]]\n"+denyRule, "work")
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: %+v, %v", other, got, err)
		}
	}
}

func TestProfilesWithoutAVaultTable(t *testing.T) {
	const text = "[profile.work]\nlayer = 'qubes'\n"
	for name, text := range map[string]string{"work": text, "default": ""} {
		if got, err := parseText(text, name); err != nil || !reflect.DeepEqual(got, Profile{name, Defaults()}) {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
	if _, err := parseText(text, "worq"); err == nil || err.Error() != "there is no profile \"worq\" in c.toml\nhint: did you mean \"work\"?" {
		t.Errorf("an unknown profile: %v", err)
	}
}

func TestMistakesAreRefused(t *testing.T) {
	const misplaced = " looks like a vault setting"
	for text, want := range map[string]string{
		"[[profile.default.valut.rule]]\n" + denyRule:   "c.toml:1: profile.default.valut" + misplaced,
		"[[profile.default.Vault.rule]]\n" + denyRule:   "c.toml:1: profile.default.Vault" + misplaced,
		"[[profil.default.vault.rule]]\n" + denyRule:    "c.toml:1: profil.default.vault" + misplaced,
		"[[Profile.default.vault.rule]]\n" + denyRule:   "c.toml:1: Profile.default.vault" + misplaced,
		"[[profile.vault.rule]]\n" + denyRule:           "c.toml:1: profile.vault.rule" + misplaced,
		"[[profile.default.signer.rules]]\n" + denyRule: "c.toml:4: profile.default.signer.rules.action" + misplaced,
		"[profile.default.gateway]\n" + denyRule:        "c.toml:4: profile.default.gateway.action" + misplaced,
		"x = [{use = ['tag'], action = 'deny'}]":        "c.toml:1: x.action" + misplaced,
		"[vault]":                                       "c.toml:1: vault" + misplaced,
		"[profile.default.gateway.vault]":               "c.toml:1: profile.default.gateway.vault" + misplaced,
		"[profile.default]\nmax_call = '1h'":            "c.toml:2: profile.default.max_call" + misplaced,
		"[[profile.default.vault.rules]]\n" + denyRule:  `c.toml:1: unknown key "profile.default.vault.rules"`,
		"[[profile.default.vault.rule]]\nhots = ['a']":  `c.toml:2: unknown key "profile.default.vault.rule.hots"`,
		"[profile.default.vault.rule]\n" + denyRule:     "c.toml:1: profile.default.vault.rule holds the wrong kind",
		"[[profile.other.vault.rule]]\nuse = ['tag']":   "c.toml:1: a rule needs key, use and action",
		"[[profile.default]]":                           "c.toml:1: profile.default holds the wrong kind",
		"[profile.default.vault]\nmax_calls = 0":        `c.toml:2: profile.default.vault.max_calls: "0" is not a count`,
	} {
		if _, err := parseText(text, "default"); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
