package config

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"qubicle/internal/syntax"
)

// A grant lives as long as its call, and the guest decides when that ends. So
// the serving side sets the longest life.
const defaultMaxCall = Duration(8 * time.Hour)

// Vault is [profile.NAME.vault].
type Vault struct {
	Agent        Path     `toml:"agent"`
	KnownHosts   Path     `toml:"known_hosts"`
	MaxCall      Duration `toml:"max_call"`
	MaxCalls     Count    `toml:"max_calls"`
	AllowNetwork bool     `toml:"allow_network"`
	Rules        []Rule   `toml:"rule"`
}

// Rule is one [[profile.NAME.vault.rule]].
type Rule struct {
	Key    Fingerprint `toml:"key"`
	Use    []Use       `toml:"use"`
	Host   []SSHHost   `toml:"host"`
	Action Action      `toml:"action"`
}

// check catches a rule that could not do what it seems to.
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

// Use is what a signature is for: name.Login, name.Commit and so on.
type Use string

// UnmarshalText implements encoding.TextUnmarshaler.
func (u *Use) UnmarshalText(text []byte) error {
	return oneOf(u, string(text), "a use", syntax.UseLogin, syntax.UseCommit, syntax.UseTag, syntax.UseFile, syntax.UseGitBlind)
}

// Fingerprint is "SHA256:..." for an SSH key, or upper-case hexadecimal for an OpenPGP key.
type Fingerprint string

// IsSSH tells the two kinds apart.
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

// SSHHost is a host as known_hosts spells it: "name" or "[name]:port". It may hold * and ?.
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

// Gateway is [profile.NAME.gateway]. The gateway checks Allow and API further,
// with libraries that the vault should not link.
type Gateway struct {
	Allow    []string       `toml:"allow"`
	Unlisted Unlisted       `toml:"unlisted"`
	MaxCall  Duration       `toml:"max_call"`
	MaxCalls Count          `toml:"max_calls"`
	Idle     Duration       `toml:"idle"`
	API      map[string]API `toml:"api"`
}

// Unlisted is Ask or Deny.
type Unlisted Action

// UnmarshalText implements encoding.TextUnmarshaler.
func (u *Unlisted) UnmarshalText(text []byte) error {
	return oneOf(u, string(text), "a choice for unlisted hosts", string(Ask), string(Deny))
}

// API is [profile.NAME.gateway.api.API].
type API struct {
	KeyFile  Path     `toml:"key_file"`
	Upstream string   `toml:"upstream"`
	Header   string   `toml:"header"`
	Paths    []string `toml:"paths"`
	URLEnv   Variable `toml:"url_env"`
	KeyEnv   Variable `toml:"key_env"`
}
