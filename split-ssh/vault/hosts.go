package vault

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"qubicle/internal/xdg"
	"qubicle/qrexec-services/approve"
)

// knownAs returns the names that known_hosts gives a host key. A hashed entry can only confirm a
// name, so the hosts in the rules are tried as candidates, and are listed first.
func (v *Vault) knownAs(hostKey ssh.PublicKey) []string {
	var candidates []string
	for _, rule := range v.Profile.Vault.Rules {
		for _, host := range rule.Host {
			candidates = append(candidates, string(host))
		}
	}
	file, _ := os.ReadFile(xdg.Expand(string(v.Profile.Vault.KnownHosts))) // without it, no host is known
	return knownAs(file, hostKey, candidates)
}

// knownAs skips lines that it cannot parse, as ssh does. Package knownhosts would reject the file.
func knownAs(knownHosts []byte, hostKey ssh.PublicKey, candidates []string) []string {
	own, certificate := hostKey.Marshal(), (*ssh.Certificate)(nil)
	if c, ok := hostKey.(*ssh.Certificate); ok {
		own, certificate = c.Key.Marshal(), c
		candidates = append(candidates, c.ValidPrincipals...)
	}
	var names []string
	for line := range bytes.Lines(bytes.TrimPrefix(knownHosts, []byte("\ufeff"))) {
		fields := bytes.Fields(line)
		count := 3 // the parser rejects a comment of several words
		if bytes.HasPrefix(bytes.TrimSpace(line), []byte("@")) {
			count++
		}
		marker, patterns, key, _, _, err := ssh.ParseKnownHosts(bytes.Join(fields[:min(count, len(fields))], []byte(" ")))
		if err != nil {
			continue
		}
		isOwn := bytes.Equal(key.Marshal(), own)
		isAuthority := certificate != nil && bytes.Equal(key.Marshal(), certificate.SignatureKey.Marshal())
		if marker == "revoked" && (isOwn || isAuthority) {
			return nil
		}
		if (marker != "" || !isOwn) && (marker != "cert-authority" || !isAuthority) {
			continue
		}
		for _, name := range slices.Concat(candidates, patterns) {
			name = strings.ToLower(name)
			if approve.HostCharset.Matches(name) && matchLine(patterns, name) && (marker == "" || certifies(certificate, name)) {
				names = append(names, name)
			}
		}
	}
	return names
}

func certifies(certificate *ssh.Certificate, name string) bool {
	if bracketed, ok := strings.CutPrefix(name, "["); ok {
		name, _, _ = strings.Cut(bracketed, "]")
	}
	return certificate.CertType == ssh.HostCert && len(certificate.ValidPrincipals) > 0 && (&ssh.CertChecker{}).CheckCert(name, certificate) == nil
}

func matchLine(patterns []string, name string) (matched bool) {
	for _, pattern := range patterns {
		if negated, ok := strings.CutPrefix(pattern, "!"); ok && matchHost(negated, name) {
			return false
		}
		matched = matched || matchHost(pattern, name)
	}
	return matched
}

func matchHost(pattern, name string) bool {
	if hashed, ok := strings.CutPrefix(pattern, "|1|"); ok {
		encodedSalt, sum, _ := strings.Cut(hashed, "|")
		salt, err := base64.StdEncoding.DecodeString(encodedSalt)
		mac := hmac.New(sha1.New, salt)
		mac.Write([]byte(name))
		return err == nil && base64.StdEncoding.EncodeToString(mac.Sum(nil)) == sum
	}
	matched, _ := path.Match(strings.NewReplacer("[", `\[`, "]", `\]`).Replace(strings.ToLower(pattern)), name)
	return matched
}
