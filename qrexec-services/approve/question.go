// Package approve is qubicle.Approve: typed questions, and the fixed wording
// that they are put into. This is the one place where dom0 parses another qube's
// bytes.
package approve

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"qubicle/dom0/prompt"
	"qubicle/internal/name"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/qrexec"
)

// Question is something to ask the person.
type Question interface {
	// Kind is the argument of qubicle.Approve, which policy decides on.
	Kind() string
	// Prompt checks every field and words the question. Asker is the qube that asks.
	Prompt(asker string) (prompt.Prompt, error)
}

// Asker puts a question to the person. It returns prompt.Once or prompt.ForRun,
// or else the reason for the refusal.
type Asker func(context.Context, Question) (prompt.Answer, error)

// The uses of a key, as config.Use spells them. dom0 does not link that package.
const (
	Login    = "login"
	Commit   = "commit"
	Tag      = "tag"
	File     = "file"
	GitBlind = "git-blind"
)

// MaxClaim is the length, in characters, of a field that the client wrote.
const MaxClaim = 100

// Claim makes text of the client's fit for a field.
func Claim(untrustedText string) string {
	return untrusted.Clip(untrusted.Line(strings.Join(strings.Fields(untrustedText), " ")), MaxClaim)
}

// Sign asks for one signature.
type Sign struct {
	Client  string `json:"client"`
	Profile string `json:"profile"`
	Use     string `json:"use"`
	Key     string `json:"key"`
	// HostKey has signed the session of a login. Host is its name in known_hosts, if any.
	HostKey string `json:"host_key,omitempty"`
	Host    string `json:"host,omitempty"`
	// Object is a commit's tree, a tag's target, or the hash of unseen data.
	Object string `json:"object,omitempty"`

	// The client wrote these. They are part of what is signed, and nothing more.
	User      string `json:"user,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Tag       string `json:"tag,omitempty"`
	Author    string `json:"author,omitempty"`
	Subject   string `json:"subject,omitempty"`
}

// Kind implements Question.
func (Sign) Kind() string { return "sign" }

const (
	hexDigits    = "0123456789abcdefABCDEF"
	alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	keyLetters   = alphanumeric + "+/:"
	hostLetters  = alphanumeric + "._-:[]"
)

// Prompt implements Question.
func (q Sign) Prompt(asker string) (prompt.Prompt, error) {
	w := newWording(asker, q.Client, q.Profile)
	w.fact("key", q.Key, keyLetters, 64)
	var deed, caveat string
	switch q.Use {
	case Login:
		deed, caveat = "log in over SSH", "The vault cannot tell the repository, or a push from a fetch."
		if q.Host == "" {
			w.facts += "\n  host: not in known_hosts"
		} else {
			w.fact("host", q.Host, hostLetters, 261)
		}
		w.fact("host key", q.HostKey, keyLetters, 64)
		w.claim("user", q.User)
	case Commit:
		deed, caveat = "sign a commit", "The vault sees the tree's hash, not the diff."
		w.fact("tree", q.Object, hexDigits, 64)
		w.claim("author", q.Author)
		w.claim("subject", q.Subject)
	case Tag:
		deed, caveat = "sign a tag", "The vault sees the target's hash, not its content."
		w.fact("target", q.Object, hexDigits, 64)
		w.claim("tag", q.Tag)
		w.claim("tagger", q.Author)
		w.claim("subject", q.Subject)
	case GitBlind:
		deed, caveat = "sign an unseen git object", "The vault sees only a hash: this could be any commit or tag."
		w.fact("hash", q.Object, hexDigits, 128)
	case File:
		deed, caveat = "sign an unseen file", "The vault sees only a hash: this could be any file."
		w.fact("hash", q.Object, hexDigits, 128)
		w.claim("namespace", q.Namespace)
	default:
		w.reject("use")
	}
	return w.prompt(deed, caveat)
}

// Connect asks for connections to a host that no rule names.
type Connect struct {
	Client  string `json:"client"`
	Profile string `json:"profile"`
	// Host has its port, and is in ASCII, so that no name can pass for another.
	Host string `json:"host"`
}

// Kind implements Question.
func (Connect) Kind() string { return "connect" }

// Prompt implements Question.
func (q Connect) Prompt(asker string) (prompt.Prompt, error) {
	w := newWording(asker, q.Client, q.Profile)
	w.fact("host", q.Host, hostLetters, 261)
	return w.prompt("connect to an unlisted host", "It can send that host anything that it holds.")
}

// wording collects checked fields. Any that fails its check fails the prompt.
type wording struct {
	asker         string
	facts, claims string
	err           error
}

func newWording(asker, untrustedClient, untrustedProfile string) *wording {
	w := &wording{asker: "qube " + asker}
	switch {
	case asker == qrexec.Local:
		w.asker = "Qubicle on this machine"
		w.fact("client", untrustedClient, alphanumeric+" ", 32)
	case !name.Qube(asker) || !name.Qube(untrustedClient):
		w.reject("client")
	default:
		w.facts += "\n  client qube: " + untrustedClient
	}
	w.fact("profile", untrustedProfile, alphanumeric+"_-", 32)
	return w
}

func (w *wording) reject(label string) {
	w.err = errors.Join(w.err, fmt.Errorf("the question's %s is not valid", label))
}

func (w *wording) fact(label, untrustedValue, letters string, limit int) {
	if untrustedValue == "" || len(untrustedValue) > limit || strings.Trim(untrustedValue, letters) != "" {
		w.reject(label)
		return
	}
	w.facts += "\n  " + label + ": " + untrustedValue
}

func (w *wording) claim(label, untrustedValue string) {
	if utf8.RuneCountInString(untrustedValue) > MaxClaim || untrusted.Line(untrustedValue) != untrustedValue {
		w.reject(label)
		return
	}
	w.claims += "\n  " + label + ": “" + untrustedValue + "”"
}

// prompt puts the claims last, where they cannot push a fact out of sight.
func (w *wording) prompt(deed, caveat string) (prompt.Prompt, error) {
	if w.err != nil {
		return prompt.Prompt{}, w.err
	}
	body := "Verified by " + w.asker + ":" + w.facts + "\n" + caveat
	if w.claims != "" {
		body += "\n\nClaimed by the client, not verified:" + w.claims
	}
	return prompt.Prompt{Title: "Qubicle: " + deed + "? Asked by " + w.asker, Body: body, Lasting: true}, nil
}
