package vault

import (
	"bytes"
	"context"
	"crypto/sha512"
	"encoding/pem"
	"errors"
	"io"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"qubicle/internal/config"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/qrexec"
)

// serveObject signs one commit or tag. The vault reads and hashes it itself, so
// the prompt is about the very bytes that are signed.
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
	_ = frame.Write(conn, reply) // there is nobody else to tell
}

func (v *Vault) signObject(ctx context.Context, untrustedRequest ObjectRequest) (reply ObjectReply, err error) {
	var r request
	if err = r.readObject(untrustedRequest.Object); err == nil {
		if r.Key = string(fingerprint(untrustedRequest.Blob)); untrustedRequest.Blob == nil {
			r.Key, err = v.openPGPSigner(ctx, untrustedRequest.Signer)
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
// by the end of its fingerprint, or by a part of its user ID.
func (v *Vault) openPGPSigner(ctx context.Context, untrustedSigner string) (string, error) {
	id := strings.TrimSuffix(strings.TrimPrefix(strings.ToUpper(untrustedSigner), "0X"), "!")
	for _, rule := range v.Profile.Vault.Rules {
		if !rule.Key.IsSSH() && len(id) >= 8 && strings.HasSuffix(string(rule.Key), id) {
			return string(rule.Key), nil
		}
	}
	if start := strings.IndexByte(untrustedSigner, '<'); start >= 0 {
		untrustedSigner = untrustedSigner[start:]
	}
	if slices.ContainsFunc(v.Profile.Vault.Rules, func(r config.Rule) bool { return !r.Key.IsSSH() }) {
		all, _ := OpenPGPKeys(ctx)
		for _, key := range v.named(all) {
			if strings.Contains(strings.ToLower(key.Comment), strings.ToLower(untrustedSigner)) {
				return string(key.Fingerprint), nil
			}
		}
	}
	return "", errors.New("no rule names that OpenPGP key; set user.signingKey to the fingerprint in the rule")
}

func signOpenPGP(ctx context.Context, key string, object []byte) (ObjectReply, error) {
	signature, said, err := gpg(ctx, object, "--status-fd=2", "--detach-sign", "--armor", "--local-user", key)
	for line := range strings.Lines(said) {
		if err == nil && strings.HasPrefix(line, "[GNUPG:] SIG_CREATED ") {
			return ObjectReply{Signature: signature, Status: strings.TrimSpace(line)}, nil
		}
	}
	return ObjectReply{}, errors.New("the vault's gpg would not sign") // what it said is not the client's to read
}
