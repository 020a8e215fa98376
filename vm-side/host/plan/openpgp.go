package plan

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"strings"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/host/project"
)

// PublicKeys returns the public OpenPGP keys with which a guest's signatures can be
// verified: those that the vault's rules name, and the one that the user's git signs with.
// It returns nothing if the user's own gpg does not have them.
func PublicKeys(ctx context.Context, profile config.Profile, settings []project.Setting) []byte {
	var names []string
	for _, rule := range profile.Vault.Rules {
		if !rule.Key.IsSSH() {
			names = append(names, string(rule.Key))
		}
	}
	values := map[string]string{}
	for _, s := range settings {
		values[s.Key] = s.Value
	}
	key := values["user.signingkey"]
	if key == "" && values["user.email"] != "" && project.IsTrue(values["commit.gpgsign"]) {
		key = "<" + values["user.email"] + ">"
	}
	if key != "" && cmp.Or(values["gpg.format"], "openpgp") == "openpgp" {
		names = append(names, strings.TrimSuffix(key, "!"))
	}
	if len(names) == 0 || !fsutil.Exists(cmp.Or(os.Getenv("GNUPGHOME"), xdg.Expand("~/.gnupg"))) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, "gpg", append([]string{"--batch", "--no-armor", "--export-options=export-minimal", "--export", "--"}, names...)...)
	cmd.Dir, cmd.WaitDelay = "/", time.Second
	keys, err := cmd.Output()
	if err != nil || len(keys) > maxCopied {
		return nil
	}
	return keys
}
