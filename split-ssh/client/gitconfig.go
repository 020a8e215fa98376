package client

import (
	"encoding/base64"
	"fmt"
	"slices"

	"golang.org/x/crypto/ssh"

	"qubicle/internal/syntax"
	"qubicle/split-ssh/vault"
)

// GitSetup returns a git configuration and the matching allowed_signers file. They use the first
// of keys that may sign commits, or else one with another git use. The caller must write both into
// dir, beside the signing programs.
func GitSetup(keys []vault.Key, dir string) (gitconfig, allowedSigners string) {
	forCommits := slices.DeleteFunc(slices.Clone(keys), func(key vault.Key) bool { return !slices.Contains(key.Uses, syntax.UseCommit) })
	for _, key := range append(forCommits, keys...) {
		whole := slices.Contains(key.Uses, syntax.UseCommit) || slices.Contains(key.Uses, syntax.UseTag)
		if !whole && !slices.Contains(key.Uses, syntax.UseGitBlind) {
			continue
		}
		if !key.Fingerprint.IsSSH() {
			return fmt.Sprintf("[user]\nsigningKey = %q\n[gpg]\nformat = openpgp\nprogram = %s/%s\n", key.Fingerprint, dir, GPGProgram), ""
		}
		parsed, err := ssh.ParsePublicKey(key.Blob)
		if _, isCertificate := parsed.(*ssh.Certificate); err != nil || isCertificate {
			continue
		}
		public := parsed.Type() + " " + base64.StdEncoding.EncodeToString(key.Blob)
		gitconfig = fmt.Sprintf("[user]\nsigningKey = key::%s\n[gpg]\nformat = ssh\n[gpg \"ssh\"]\nallowedSignersFile = %s/allowed_signers\n", public, dir)
		if whole {
			gitconfig += fmt.Sprintf("program = %s/%s\n", dir, SSHProgram)
		}
		return gitconfig, "* " + public + "\n"
	}
	return "", ""
}
