package prompt

import (
	"errors"
	"fmt"
	"unicode/utf8"

	"qubicle/internal/syntax"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/qrexec"
)

// Compose checks every field of a question, and puts them into fixed wording.
// Asker is the qube that asks.
func Compose(asker string, untrustedQuestion approve.Question) (Prompt, error) {
	switch q := untrustedQuestion.(type) {
	case *approve.Sign:
		return wordSign(asker, q)
	case *approve.Connect:
		w := newWording(asker, q.Client, q.Profile)
		w.fact("host", q.Host, approve.HostCharset, maxHost)
		return w.prompt("connect to an unlisted host", "It can send that host anything that it holds.")
	}
	return Prompt{}, errNoSuchKind
}

var errNoSuchKind = errors.New("there is no such kind of question")

const (
	keyAlphabet = syntax.Alphanumeric + "+/:"
	// maxHost is the longest name, in brackets and with a port.
	maxHost = 261
)

func wordSign(asker string, q *approve.Sign) (Prompt, error) {
	w := newWording(asker, q.Client, q.Profile)
	w.fact("key", q.Key, keyAlphabet, 64)
	var deed, caveat string
	switch q.Use {
	case syntax.UseLogin:
		deed, caveat = "log in over SSH", "The vault cannot tell the repository, or a push from a fetch."
		if q.Host == "" {
			w.facts += "\n  host: not in known_hosts"
		} else {
			w.fact("host", q.Host, approve.HostCharset, maxHost)
		}
		w.fact("host key", q.HostKey, keyAlphabet, 64)
		w.claim("user", q.User)
	case syntax.UseCommit:
		deed, caveat = "sign a commit", "The vault sees the tree's hash, not the diff."
		w.fact("tree", q.Object, syntax.Hex, 64)
		w.claim("author", q.Author)
		w.claim("subject", q.Subject)
	case syntax.UseTag:
		deed, caveat = "sign a tag", "The vault sees the target's hash, not its content."
		w.fact("target", q.Object, syntax.Hex, 64)
		w.claim("tag", q.Tag)
		w.claim("tagger", q.Author)
		w.claim("subject", q.Subject)
	case syntax.UseGitBlind:
		deed, caveat = "sign an unseen git object", "The vault sees only a hash: this could be any commit or tag."
		w.fact("hash", q.Object, syntax.Hex, 128)
	case syntax.UseFile:
		deed, caveat = "sign an unseen file", "The vault sees only a hash: this could be any file."
		w.fact("hash", q.Object, syntax.Hex, 128)
		w.claim("namespace", q.Namespace)
	default:
		w.reject("use")
	}
	return w.prompt(deed, caveat)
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
		w.fact("client", untrustedClient, syntax.Alphanumeric+" ", 32)
	case !syntax.IsQube(asker) || !syntax.IsQube(untrustedClient):
		w.reject("client")
	default:
		w.facts += "\n  client qube: " + untrustedClient
	}
	w.fact("profile", untrustedProfile, syntax.Alphanumeric+"_-", 32)
	return w
}

func (w *wording) reject(label string) {
	w.err = errors.Join(w.err, fmt.Errorf("the question's %s is not valid", label))
}

func (w *wording) fact(label, untrustedValue string, letters syntax.Charset, limit int) {
	if len(untrustedValue) > limit || !letters.Matches(untrustedValue) {
		w.reject(label)
		return
	}
	w.facts += "\n  " + label + ": " + untrustedValue
}

func (w *wording) claim(label, untrustedValue string) {
	if utf8.RuneCountInString(untrustedValue) > approve.MaxClaim || untrusted.Line(untrustedValue) != untrustedValue {
		w.reject(label)
		return
	}
	w.claims += "\n  " + label + ": “" + untrustedValue + "”"
}

// prompt puts the claims last, where they cannot push a fact out of sight.
func (w *wording) prompt(deed, caveat string) (Prompt, error) {
	if w.err != nil {
		return Prompt{}, w.err
	}
	body := "Verified by " + w.asker + ":" + w.facts + "\n" + caveat
	if w.claims != "" {
		body += "\n\nClaimed by the client, not verified:" + w.claims
	}
	return Prompt{Title: "Qubicle: " + deed + "? Asked by " + w.asker, Body: body, Lasting: true}, nil
}
