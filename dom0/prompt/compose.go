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

// Compose checks every field of a question, and inserts the fields into a fixed text. The argument
// asker is the qube that sent the question.
func Compose(asker string, untrustedQuestion approve.Question) (Prompt, error) {
	switch q := untrustedQuestion.(type) {
	case *approve.Sign:
		return composeSign(asker, q)
	case *approve.Connect:
		b := newBuilder(asker, q.Client, q.Profile)
		b.fact("host", q.Host, approve.HostCharset, maxHost)
		return b.prompt("Reach "+shortHost(q.Host), "It can send that host anything that it holds.")
	}
	return Prompt{}, errNoSuchKind
}

var errNoSuchKind = errors.New("there is no such kind of question")

const (
	keyCharset = syntax.Alphanumeric + "+/:"
	// maxHost is the longest name, in brackets and with a port.
	maxHost = 261
)

func composeSign(asker string, q *approve.Sign) (Prompt, error) {
	b := newBuilder(asker, q.Client, q.Profile)
	b.fact("key", q.Key, keyCharset, 64)
	var action, caveat string
	switch q.Use {
	case syntax.UseLogin:
		action, caveat = "SSH to "+shortHost(q.Host), "The vault cannot tell the repository, or a push from a fetch."
		if q.Host == "" {
			action, b.facts = "SSH to an unknown host", b.facts+"\n  host: not in known_hosts"
		} else {
			b.fact("host", q.Host, approve.HostCharset, maxHost)
		}
		b.fact("host key", q.HostKey, keyCharset, 64)
		b.claim("user", q.User)
	case syntax.UseCommit:
		action, caveat = "Sign a commit", "The vault sees the tree's hash, not the diff."
		b.fact("tree", q.Object, syntax.Hex, 64)
		b.claim("author", q.Author)
		b.claim("subject", q.Subject)
	case syntax.UseTag:
		action, caveat = "Sign a tag", "The vault sees the target's hash, not its content."
		b.fact("target", q.Object, syntax.Hex, 64)
		b.claim("tag", q.Tag)
		b.claim("tagger", q.Author)
		b.claim("subject", q.Subject)
	case syntax.UseGitBlind:
		action, caveat = "Sign an unseen git object", "The vault sees only a hash: this could be any commit or tag."
		b.fact("hash", q.Object, syntax.Hex, 128)
	case syntax.UseFile:
		action, caveat = "Sign an unseen file", "The vault sees only a hash: this could be any file."
		b.fact("hash", q.Object, syntax.Hex, 128)
		b.claim("namespace", q.Namespace)
	default:
		b.reject("use")
	}
	return b.prompt(action, caveat)
}

// shortHost keeps the end of a long name, because that says who owns it.
func shortHost(host string) string {
	const longest = 22
	if len(host) <= longest {
		return host
	}
	return "…" + host[len(host)-longest:]
}

// builder collects the fields of a prompt. If any field is invalid, there is no prompt.
type builder struct {
	asker, client string
	facts, claims string
	err           error
}

func newBuilder(asker, untrustedClient, untrustedProfile string) *builder {
	b := &builder{asker: "qube " + asker, client: untrustedClient}
	switch {
	case asker == qrexec.Local:
		b.asker = "Qubicle on this machine"
		b.fact("client", untrustedClient, syntax.Alphanumeric+" ", 32)
	case !syntax.IsQube(asker) || !syntax.IsQube(untrustedClient):
		b.reject("client")
	default:
		b.facts += "\n  client qube: " + untrustedClient
	}
	b.fact("profile", untrustedProfile, syntax.Alphanumeric+"_-", 32)
	return b
}

func (b *builder) reject(label string) {
	b.err = errors.Join(b.err, fmt.Errorf("the question's %s is not valid", label))
}

func (b *builder) fact(label, untrustedValue string, charset syntax.Charset, limit int) {
	if len(untrustedValue) > limit || !charset.Matches(untrustedValue) {
		b.reject(label)
		return
	}
	b.facts += "\n  " + label + ": " + untrustedValue
}

func (b *builder) claim(label, untrustedValue string) {
	if utf8.RuneCountInString(untrustedValue) > approve.MaxClaim || untrusted.Line(untrustedValue) != untrustedValue {
		b.reject(label)
		return
	}
	b.claims += "\n  " + label + ": “" + untrustedValue + "”"
}

// prompt puts the claims last, where they cannot push a fact out of sight.
func (b *builder) prompt(action, caveat string) (Prompt, error) {
	if b.err != nil {
		return Prompt{}, b.err
	}
	body := "Verified by " + b.asker + ":" + b.facts + "\n" + caveat
	if b.claims != "" {
		body += "\n\nClaimed by the client, not verified:" + b.claims
	}
	// Some desktops show only the title, and Xfce only about 38 characters of it.
	return Prompt{Title: action + " for " + b.client + "? Asked by " + b.asker, Body: body, Lasting: true}, nil
}
