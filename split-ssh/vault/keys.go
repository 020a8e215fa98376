package vault

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"qubicle/internal/configfile"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/process"
	"qubicle/internal/syntax"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/approve"
	"qubicle/split-ssh/vaultconfig"
)

// backend is a connection to the user's own ssh-agent.
type backend struct{ io.ReadWriteCloser }

func dialBackend(ctx context.Context, settings vaultconfig.Table) (backend, error) {
	path := cmp.Or(xdg.Expand(string(settings.Agent)), os.Getenv("SSH_AUTH_SOCK"))
	conn, err := net.Dial("unix", path)
	if err != nil {
		return backend{}, failure.Hint(errors.New("the vault cannot reach its ssh-agent"), "start ssh-agent in the vault, and put its socket's path in agent in the profile's vault table")
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	return backend{conn}, nil
}

func (b backend) call(message []byte) ([]byte, error) {
	if err := frame.WriteBytes(b, message); err != nil {
		return nil, err
	}
	return frame.ReadBytes(b, MaxMessage)
}

func (b backend) keys() ([]Key, error) {
	reply, err := b.call([]byte{msgListKeys})
	if err != nil {
		return nil, err
	}
	var list keyList
	if err := ssh.Unmarshal(reply, &list); err != nil {
		return nil, errors.New("the vault's ssh-agent would not list its keys")
	}
	var keys []Key
	for rest := list.Keys; len(rest) > 0; {
		var entry keyEntry
		if err := ssh.Unmarshal(rest, &entry); err != nil {
			return nil, err
		}
		keys, rest = append(keys, Key{Fingerprint: fingerprint(entry.Blob), Blob: entry.Blob, Comment: entry.Comment}), entry.Rest
	}
	return keys, nil
}

// sign returns the agent's signature untouched: a security key's has trailing bytes.
func (b backend) sign(blob, data []byte, flags uint32) ([]byte, error) {
	reply, err := b.call(ssh.Marshal(signRequest{blob, data, flags}))
	var answer signResponse
	if err != nil || ssh.Unmarshal(reply, &answer) != nil {
		return nil, failure.Hint(errors.New("the vault's ssh-agent would not sign"),
			"check that it has the key and is unlocked, and that agent in the profile's vault table is not the socket of qubicle ssh-agent")
	}
	return answer.Signature, nil
}

// fingerprint is what ssh-add -l prints. It needs no knowledge of the key's type.
func fingerprint(blob []byte) vaultconfig.Fingerprint {
	if key, err := ssh.ParsePublicKey(blob); err == nil {
		if certificate, ok := key.(*ssh.Certificate); ok {
			blob = certificate.Key.Marshal()
		}
	}
	sum := sha256.Sum256(blob)
	return vaultconfig.Fingerprint("SHA256:" + base64.RawStdEncoding.EncodeToString(sum[:]))
}

func gpg(ctx context.Context, input []byte, args ...string) (stdout, stderr string, err error) {
	var out bytes.Buffer
	var errorOutput process.Tail
	cmd := exec.CommandContext(ctx, "gpg", append([]string{"--batch", "--no-tty"}, args...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = bytes.NewReader(input), &out, &errorOutput, time.Second
	err = cmd.Run()
	return out.String(), errorOutput.String(), err
}

// OpenPGPKeys lists the keys and subkeys that can sign. A subkey signs for itself.
// A primary key signs with its newest usable subkey, or with itself if it has none.
func OpenPGPKeys(ctx context.Context) ([]Key, error) {
	listing, _, err := gpg(ctx, nil, "--with-colons", "--list-secret-keys")
	if err != nil {
		return nil, fmt.Errorf("the vault's gpg would not list its keys: %w", err)
	}
	const validity, created, text, capabilities, secret = 1, 5, 9, 11, 14 // columns of the listing
	var keys []Key
	var record []string // the "sec" or "ssb" line that the next fingerprint belongs to
	var primary, newest int
	for line := range strings.Lines(listing) {
		switch fields := append(strings.Split(line, ":"), make([]string, secret)...); {
		case fields[0] == "sec" || fields[0] == "ssb":
			record = fields
		case fields[0] == "uid" && keys != nil:
			keys[primary].Comment = cmp.Or(keys[primary].Comment, fields[text])
		case fields[0] == "fpr" && record != nil:
			if record[0] == "sec" {
				primary, newest = len(keys), -1
			}
			keys = append(keys, Key{Fingerprint: vaultconfig.Fingerprint(fields[text])})
			// Skip a key that is expired, revoked, invalid or disabled, or whose secret part is absent.
			if !strings.Contains(record[capabilities], "s") || strings.ContainsAny(record[validity], "erid") || record[secret] == "#" {
				continue
			}
			keys[len(keys)-1].signingKey, keys[len(keys)-1].Comment = fields[text], keys[primary].Comment
			if date, _ := strconv.Atoi(record[created]); record[0] == "ssb" && date > newest {
				keys[primary].signingKey, newest = fields[text], date
			}
		}
	}
	return slices.DeleteFunc(keys, func(key Key) bool { return key.signingKey == "" }), nil
}

// SSHKeys lists the keys of the profile's ssh-agent.
func SSHKeys(ctx context.Context, settings vaultconfig.Table) ([]Key, error) {
	b, err := dialBackend(ctx, settings)
	if err != nil {
		return nil, err
	}
	defer b.Close()
	return b.keys()
}

// listTimeout keeps an unresponsive ssh-agent or gpg from blocking a whole run.
const listTimeout = 20 * time.Second

// offered returns the keys that rules name, in the order of the rules. It fails
// only if that leaves none.
func (v *Vault) offered(ctx context.Context) ([]Key, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	rules := v.Profile.Vault.Rules
	var sshKeys, pgpKeys []Key
	var sshErr, pgpErr error
	var listing sync.WaitGroup
	if slices.ContainsFunc(rules, func(r vaultconfig.Rule) bool { return r.Key.IsSSH() }) {
		listing.Go(func() { sshKeys, sshErr = SSHKeys(ctx, v.Profile.Vault) })
	}
	if slices.ContainsFunc(rules, func(r vaultconfig.Rule) bool { return !r.Key.IsSSH() }) {
		pgpKeys, pgpErr = OpenPGPKeys(ctx)
	}
	listing.Wait()
	keys := v.usableKeys(slices.Concat(sshKeys, pgpKeys))
	switch {
	case len(keys) > 0:
		return keys, nil
	case ctx.Err() != nil:
		return nil, failure.Hint(fmt.Errorf("the vault's ssh-agent or gpg did not list its keys within %s", listTimeout), "unlock it, or start it again")
	}
	return nil, errors.Join(sshErr, pgpErr)
}

// offeredOrError is like offered, but explains an empty list if the rules expect a key.
func (v *Vault) offeredOrError(ctx context.Context) ([]Key, error) {
	keys, err := v.offered(ctx)
	if len(keys) == 0 && err == nil && slices.ContainsFunc(v.Profile.Vault.Rules, func(r vaultconfig.Rule) bool { return r.Action != configfile.Deny }) {
		err = failure.Hint(errors.New("the vault has none of the keys that its rules name"), "add a key with ssh-add or gpg in the vault; qubicle-vault keys lists the keys that it has")
	}
	return keys, err
}

// usableKeys returns the keys that have an allow or ask rule, and fills in their uses.
func (v *Vault) usableKeys(all []Key) []Key {
	var keys []Key
	for _, rule := range v.Profile.Vault.Rules {
		for _, key := range all {
			if key.Fingerprint != rule.Key || rule.Action == configfile.Deny {
				continue
			}
			i := slices.IndexFunc(keys, func(k Key) bool { return k.Fingerprint == key.Fingerprint && bytes.Equal(k.Blob, key.Blob) })
			if i < 0 {
				i, keys = len(keys), append(keys, key)
			}
			for _, use := range rule.Use { // a login's rule depends on its host
				if first, _ := v.match(request{Sign: approve.Sign{Key: string(rule.Key), Use: string(use)}}); use == syntax.UseLogin || first.Action != configfile.Deny {
					keys[i].Uses = append(keys[i].Uses, use)
				}
			}
		}
	}
	return keys
}
