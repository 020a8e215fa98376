package vaultconfig

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"qubicle/internal/configfile"
	"qubicle/internal/syntax"
)

// Table is [profile.NAME.vault].
type Table struct {
	Agent        configfile.Path     `toml:"agent"`
	KnownHosts   configfile.Path     `toml:"known_hosts"`
	MaxCall      configfile.Duration `toml:"max_call"`
	MaxCalls     configfile.Count    `toml:"max_calls"`
	AllowNetwork bool                `toml:"allow_network"`
	Rules        []Rule              `toml:"rule"`
}

// Defaults returns the table of a profile that sets nothing.
func Defaults() Table {
	return Table{KnownHosts: "~/.ssh/known_hosts", MaxCall: configfile.DefaultMaxCall, MaxCalls: 16}
}

// Check returns an error for the first invalid rule of t, which f defines for the named profile.
func (t Table) Check(f configfile.File, profile string) error {
	for i, rule := range t.Rules {
		if err := rule.check(); err != nil {
			return f.ErrorAt([]string{"profile", profile, "vault", "rule"}, i+1, err)
		}
	}
	return nil
}

// Rule is one [[profile.NAME.vault.rule]].
type Rule struct {
	Key    Fingerprint       `toml:"key"`
	Use    []Use             `toml:"use"`
	Host   []SSHHost         `toml:"host"`
	Action configfile.Action `toml:"action"`
}

// check returns an error for a rule that is incomplete or could never match.
func (r Rule) check() error {
	switch {
	case r.Key == "" || len(r.Use) == 0 || r.Action == "":
		return errors.New(`a rule needs key, use and action, like use = ["commit"] and action = "ask"`)
	case r.Host != nil && (len(r.Host) == 0 || !slices.Contains(r.Use, syntax.UseLogin)):
		return errors.New(`host needs at least one name, and "login" in use`)
	case !r.Key.IsSSH() && slices.ContainsFunc(r.Use, func(u Use) bool { return u != syntax.UseCommit && u != syntax.UseTag }):
		return errors.New(`an OpenPGP key can be used for "commit" and "tag" only`)
	}
	return nil
}

// Use is what a signature is for: syntax.UseLogin, syntax.UseCommit and so on.
type Use string

// UnmarshalText implements encoding.TextUnmarshaler.
func (u *Use) UnmarshalText(text []byte) error {
	return configfile.OneOf(u, string(text), "a use", syntax.UseLogin, syntax.UseCommit, syntax.UseTag, syntax.UseFile, syntax.UseGitBlind)
}

// Fingerprint is "SHA256:..." for an SSH key, or upper-case hexadecimal for an OpenPGP key.
type Fingerprint string

// IsSSH reports whether f names an SSH key.
func (f Fingerprint) IsSSH() bool { return strings.HasPrefix(string(f), "SHA256:") }

// UnmarshalText implements encoding.TextUnmarshaler. It takes fingerprints as
// ssh-add and gpg print them.
func (f *Fingerprint) UnmarshalText(text []byte) error {
	typed := strings.Join(strings.Fields(string(text)), "")
	if kind, encoded, _ := strings.Cut(strings.TrimRight(typed, "="), ":"); strings.EqualFold(kind, "SHA256") {
		if sum, err := base64.RawStdEncoding.Strict().DecodeString(encoded); err == nil && len(sum) == 32 {
			*f = Fingerprint("SHA256:" + encoded)
			return nil
		}
	}
	digits := strings.TrimPrefix(strings.ToUpper(typed), "0X")
	if len(digits) != 40 && len(digits) != 64 || !syntax.Hex.Matches(digits) {
		return errors.New("this is not a whole fingerprint: qubicle-vault keys prints them")
	}
	*f = Fingerprint(digits)
	return nil
}

// SSHHost is a host in the form that known_hosts uses: "name" or "[name]:port". It may hold * and ?.
type SSHHost string

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *SSHHost) UnmarshalText(text []byte) error {
	host, port := strings.ToLower(strings.TrimSpace(string(text))), "22"
	if before, after, err := net.SplitHostPort(host); err == nil {
		host, port = before, after
	}
	host = strings.TrimSuffix(host, ".")
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || !(syntax.Alphanumeric + "._-:*?").Matches(host) {
		return fmt.Errorf(`%q is not a host: write it like "git.example.com" or "git.example.com:2222", with no user or path`, text)
	}
	*h = SSHHost(host)
	if port != "22" {
		*h = SSHHost("[" + host + "]:" + port)
	}
	return nil
}
