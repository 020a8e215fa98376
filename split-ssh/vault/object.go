package vault

import (
	"bytes"
	"context"
	"crypto/sha512"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/qrexec"
	"qubicle/split-ssh/vaultconfig"
)

// serveObject signs one commit or tag. The vault parses and hashes the object itself, so the
// prompt describes exactly the bytes that are signed.
func (v *Vault) serveObject(ctx context.Context, conn io.ReadWriter) {
	var untrustedRequest ObjectRequest
	var reply ObjectReply
	err := frame.Read(conn, 2*MaxMessage, &untrustedRequest)
	if err != nil {
		err = v.Log.Decide("sign", err)
	} else {
		ctx, cancel := qrexec.UntilHangUp(ctx, conn)
		defer cancel()
		reply, err = v.signObject(ctx, untrustedRequest)
	}
	if err != nil {
		reply = ObjectReply{Refusal: err.Error()}
	}
	_ = frame.Write(conn, reply) // if this fails, the client has disconnected
}

func (v *Vault) signObject(ctx context.Context, untrustedRequest ObjectRequest) (reply ObjectReply, err error) {
	var r request
	err = r.readObject(untrustedRequest.Object)
	if err == nil {
		r.Key = string(fingerprint(untrustedRequest.Blob))
		if untrustedRequest.Blob == nil {
			r.requestedKey, r.Key, err = v.openPGPSigner(ctx, untrustedRequest.Signer)
		}
	}
	if err != nil {
		return reply, v.Log.Decide("sign", err)
	}
	if err := v.authorize(ctx, r); err != nil {
		return reply, err
	}
	if checked := untrustedRequest; checked.Blob == nil {
		reply, err = signOpenPGP(ctx, r.Key, checked.Object)
	} else {
		reply.Signature, err = v.signSSH(ctx, checked.Blob, checked.Object)
	}
	if err != nil {
		return reply, v.Log.Decide("sign", err, "key", r.Key)
	}
	return reply, nil
}

func (v *Vault) signSSH(ctx context.Context, blob, object []byte) (string, error) {
	b, err := dialBackend(ctx, v.Profile.Vault)
	if err != nil {
		return "", err
	}
	defer b.Close()
	hash := sha512.Sum512(object)
	data := sshsig{Namespace: gitNamespace, HashName: "sha512", Hash: hash[:]}
	var flags uint32
	if len(blob) > 4 && bytes.HasPrefix(blob[4:], []byte(ssh.KeyAlgoRSA)) { // a blob starts with its type
		flags = flagRSASHA512
	}
	signature, err := b.sign(blob, append([]byte(sshsigMagic), ssh.Marshal(data)...), flags)
	if err != nil {
		return "", err
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "SSH SIGNATURE", Bytes: append([]byte(sshsigMagic), ssh.Marshal(struct {
		Version                       uint32
		Blob                          []byte
		Namespace, Reserved, HashName string
		Signature                     []byte
	}{1, blob, data.Namespace, data.Reserved, data.HashName, signature})...)})), nil
}

// openPGPSigner finds, among the keys that rules name, the one that git means:
// by the end of its fingerprint, or by a part of its user ID. It also returns the
// key that will sign, which may be a subkey of the requested one.
func (v *Vault) openPGPSigner(ctx context.Context, untrustedSigner string) (requested, signing string, err error) {
	var all []Key
	if slices.ContainsFunc(v.Profile.Vault.Rules, func(r vaultconfig.Rule) bool { return !r.Key.IsSSH() }) {
		all, err = OpenPGPKeys(ctx)
	}
	if err != nil {
		return "", "", err
	}
	id := strings.TrimSuffix(strings.TrimPrefix(strings.ToUpper(untrustedSigner), "0X"), "!")
	for _, rule := range v.Profile.Vault.Rules {
		if rule.Key.IsSSH() || len(id) < 8 || !strings.HasSuffix(string(rule.Key), id) {
			continue
		}
		if i := slices.IndexFunc(all, func(key Key) bool { return key.Fingerprint == rule.Key }); i >= 0 {
			return string(rule.Key), all[i].signingKey, nil
		}
		return "", "", failure.Hint(fmt.Errorf("the key %s is expired, revoked, absent or not for signing", rule.Key), "qubicle-vault keys lists those that can sign")
	}
	if start := strings.IndexByte(untrustedSigner, '<'); start >= 0 {
		untrustedSigner = untrustedSigner[start:]
	}
	for _, key := range v.usableKeys(all) {
		if strings.Contains(strings.ToLower(key.Comment), strings.ToLower(untrustedSigner)) {
			return string(key.Fingerprint), key.signingKey, nil
		}
	}
	return "", "", errors.New("no rule names that OpenPGP key; set user.signingKey to the fingerprint in the rule")
}

// signaturesCreated returns the lines of gpg's status output that each report one signature.
func signaturesCreated(status string) []string {
	return slices.DeleteFunc(strings.Split(status, "\n"), func(line string) bool { return !strings.HasPrefix(line, "[GNUPG:] SIG_CREATED ") })
}

// signOpenPGP returns one signature, by exactly that key: the "!" stops gpg from
// choosing a subkey. A local-user line in gpg.conf adds a second signature, and no
// option cancels it, so such a result is discarded and gpg runs again without that file.
func signOpenPGP(ctx context.Context, key string, object []byte) (ObjectReply, error) {
	args := []string{"--status-fd=2", "--log-file", os.DevNull, "--detach-sign", "--armor", "--local-user", key + "!"}
	signature, status, err := gpg(ctx, object, args...)
	if len(signaturesCreated(status)) > 1 {
		signature, status, err = gpg(ctx, object, append(args, "--no-options")...)
	}
	created := signaturesCreated(status)
	if err != nil || len(created) != 1 || !strings.HasSuffix(created[0], " "+key) { // gpg's own messages are not for the client
		return ObjectReply{}, failure.Hint(errors.New("the vault's gpg would not sign"), "to see why, run there: echo | gpg --clearsign --local-user '%s!'", key)
	}
	return ObjectReply{Signature: signature, Status: created[0]}, nil
}
