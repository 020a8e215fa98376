package vault

import (
	"bytes"
	"encoding/hex"
	"errors"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"qubicle/internal/syntax"
	"qubicle/qrexec-services/approve"
)

// This file parses the data that a client wants signed. The vault signs nothing that it cannot
// parse.

const (
	sshsigMagic  = "SSHSIG"
	gitNamespace = "git"
)

// sshsig is the data of a file signature, after the magic (OpenSSH's PROTOCOL.sshsig).
type sshsig struct {
	Namespace, Reserved, HashName string
	Hash                          []byte
}

// userAuth is the data of a login (RFC 4252, section 7).
type userAuth struct {
	SessionID             []byte
	Message               byte
	User, Service, Method string
	Signed                bool
	Algorithm             string
	Blob                  []byte
	Rest                  []byte `ssh:"rest"`
}

var errUnknownData = errors.New("the data to sign is neither a login nor a file signature")

func parseSignRequest(untrustedRequest signRequest, bound *session) (request, error) {
	r := request{Sign: approve.Sign{Key: string(fingerprint(untrustedRequest.Blob))}}
	if untrustedData, ok := bytes.CutPrefix(untrustedRequest.Data, []byte(sshsigMagic)); ok {
		return r, r.readSignature(untrustedData)
	}
	return r, r.readLogin(untrustedRequest, bound)
}

func (r *request) readSignature(untrustedData []byte) error {
	var untrustedSig sshsig
	if ssh.Unmarshal(untrustedData, &untrustedSig) != nil || untrustedSig.Reserved != "" || len(untrustedSig.Hash) == 0 ||
		len(untrustedSig.Hash) != map[string]int{"sha256": 32, "sha512": 64}[untrustedSig.HashName] ||
		untrustedSig.Namespace == "" || approve.Claim(untrustedSig.Namespace) != untrustedSig.Namespace {
		return errUnknownData
	}
	r.Use, r.Object, r.Namespace = syntax.UseFile, hex.EncodeToString(untrustedSig.Hash), untrustedSig.Namespace
	if r.Namespace == gitNamespace {
		r.Use, r.Namespace = syntax.UseGitBlind, ""
	}
	return nil
}

func (r *request) readLogin(untrustedRequest signRequest, bound *session) error {
	const userAuthRequest = 50
	var untrustedAuth userAuth
	if ssh.Unmarshal(untrustedRequest.Data, &untrustedAuth) != nil || untrustedAuth.Message != userAuthRequest ||
		untrustedAuth.Service != "ssh-connection" || !untrustedAuth.Signed || !bytes.Equal(untrustedAuth.Blob, untrustedRequest.Blob) {
		return errUnknownData
	}
	if bound == nil || !bytes.Equal(untrustedAuth.SessionID, bound.id) {
		return errors.New("the login is not bound to a host; the client needs OpenSSH 8.9 or later")
	}
	ending, known := map[string][]byte{
		"publickey":                           nil,
		"publickey-hostbound-v00@openssh.com": ssh.Marshal(struct{ HostKey []byte }{bound.hostKey.Marshal()}),
	}[untrustedAuth.Method]
	if !known || !bytes.Equal(untrustedAuth.Rest, ending) {
		return errUnknownData
	}
	r.Use, r.User, r.HostKey = syntax.UseLogin, approve.Claim(untrustedAuth.User), string(fingerprint(bound.hostKey.Marshal()))
	return nil
}

// readObject parses a commit or a tag in the form that git passes to a signing program.
func (r *request) readObject(untrustedObject []byte) error {
	errObject := errors.New("the data to sign is neither a commit nor a tag")
	untrustedHead, untrustedMessage, whole := strings.Cut(string(untrustedObject), "\n\n")
	if !whole || bytes.IndexByte(untrustedObject, 0) >= 0 {
		return errObject
	}
	var order []string
	values := map[string]string{}
	for line := range strings.SplitSeq(untrustedHead, "\n") {
		key, value, ok := strings.Cut(line, " ")
		_, repeated := values[key]
		switch {
		case !ok:
			return errObject
		case key == "" && len(order) > 0 && order[len(order)-1] == "mergetag": // the merged tag, indented
		case repeated && (key == "parent" || key == "mergetag") && order[len(order)-1] == key:
		case repeated || key == "":
			return errObject
		default:
			order, values[key] = append(order, key), value
		}
		if key == "parent" && !isObjectID(value) {
			return errObject
		}
	}
	required := slices.DeleteFunc(slices.Clone(order), func(key string) bool {
		return key == "parent" || key == "encoding" || key == "mergetag" || key == "change-id"
	})
	switch {
	case slices.Equal(required, []string{"tree", "author", "committer"}) && order[0] == "tree" && isObjectID(values["tree"]):
		r.Use, r.Object, r.Author = syntax.UseCommit, values["tree"], identity(values["author"])
	case slices.Equal(order, []string{"object", "type", "tag", "tagger"}) && isObjectID(values["object"]):
		r.Use, r.Object, r.Author, r.Tag = syntax.UseTag, values["object"], identity(values["tagger"]), approve.Claim(values["tag"])
	default:
		return errObject
	}
	subject, _, _ := strings.Cut(strings.TrimSpace(untrustedMessage), "\n")
	r.Subject = approve.Claim(subject)
	return nil
}

func isObjectID(s string) bool {
	return (len(s) == 40 || len(s) == 64) && syntax.LowerHex.Matches(s)
}

// identity drops the date from "Name <address> date".
func identity(untrustedIdent string) string {
	if end := strings.LastIndexByte(untrustedIdent, '>'); end >= 0 {
		untrustedIdent = untrustedIdent[:end+1]
	}
	return approve.Claim(untrustedIdent)
}
