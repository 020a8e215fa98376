package client

import (
	"encoding/base64"
	"fmt"
	"slices"

	"golang.org/x/crypto/ssh"

	"qubicle/internal/syntax"
	"qubicle/split-ssh/vault"
	"qubicle/split-ssh/vaultconfig"
)

// GitKey returns the first of keys that may sign commits, or else one with another git use,
// or else the zero Key.
func GitKey(keys []vault.Key) vault.Key {
	for _, uses := range [][]vaultconfig.Use{{syntax.UseCommit}, {syntax.UseTag, syntax.UseGitBlind}} {
		for _, key := range keys {
			parsed, err := ssh.ParsePublicKey(key.Blob)
			_, isCertificate := parsed.(*ssh.Certificate)
			usable := !key.Fingerprint.IsSSH() || err == nil && !isCertificate
			if usable && slices.ContainsFunc(uses, func(use vaultconfig.Use) bool { return slices.Contains(key.Uses, use) }) {
				return key
			}
		}
	}
	return vault.Key{}
}

// GitSetup returns a git configuration and the matching allowed_signers file for GitKey.
// The caller must write both into dir, beside the signing programs.
func GitSetup(keys []vault.Key, dir string) (gitconfig, allowedSigners string) {
	key := GitKey(keys)
	if key.Fingerprint == "" {
		return "", ""
	} else if !key.Fingerprint.IsSSH() {
		return fmt.Sprintf("[user]\nsigningKey = %q\n[gpg]\nformat = openpgp\nprogram = %s/%s\n", key.Fingerprint, dir, GPGProgram), ""
	}
	parsed, _ := ssh.ParsePublicKey(key.Blob) // GitKey has parsed it
	public := parsed.Type() + " " + base64.StdEncoding.EncodeToString(key.Blob)
	gitconfig = fmt.Sprintf("[user]\nsigningKey = key::%s\n[gpg]\nformat = ssh\n[gpg \"ssh\"]\nallowedSignersFile = %s/allowed_signers\n", public, dir)
	if slices.Contains(key.Uses, syntax.UseCommit) || slices.Contains(key.Uses, syntax.UseTag) {
		gitconfig += fmt.Sprintf("program = %s/%s\n", dir, SSHProgram)
	}
	return gitconfig, "* " + public + "\n"
}
