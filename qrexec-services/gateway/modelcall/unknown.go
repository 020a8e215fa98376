package modelcall

import (
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"qubicle/internal/pattern"
)

const (
	toolWords    = `mcp|plugins?|connectors?|containers?|skills?|fetch|brows(?:e|er|ing)|web|internet|search|grounding|retrieval|interpreter`
	addressWords = `ur[il]s?|href|links?|hosts?|hostname|domains?|servers?|endpoints?|address(?:es)?|proxy|webhooks?|callbacks?|api_base`
	accountWords = `api_?key|authorization|credentials?|account|workspace|organization|project|profile|tenant`
)

var (
	wordStart = pattern.Lazy(`[A-Z]+`)
	riskyKey  = pattern.Lazy(`(?:^|[^a-z])(?:(?:` + toolWords + `|` + addressWords + `|` + accountWords + `)(?:$|[^a-z])|tools?$)|^_?type$`)
	toolName  = pattern.Lazy(`^(?:\w+_)?(?:` + toolWords + `|code_execution|url_context)(?:_\w+)?$`)
	// address is text that holds a URL, or that is a host.
	address = pattern.Lazy(`(?i):[/\\]{2}|^\s*(?:[/\\]{2}|https?:|(?:[^\s/]+\.\pL{2,}|\d+(?:\.\d+){3}|localhost|\[[\w:.]+\])\.?(?:[:/?#]\S*)?\s*$)`)
)

// These are far above what a long conversation has, and bound the time that a request can take.
const maxUnknownKeys, maxUnknownTexts = 1000, 100_000

// unknowns judges the scalars of one request that no grammar lists.
type unknowns struct {
	isRisky map[string]bool
	texts   int
}

// isHarmless reports whether such a scalar may pass, as most options of a newer agent can. It may
// not if its key or its text could name a tool, an address or an account.
func (u *unknowns) isHarmless(untrustedKey string, untrustedScalar jsontext.Value) bool {
	if kind := untrustedScalar.Kind(); kind == 'f' || kind == '0' || string(untrustedScalar) == `""` {
		return true
	}
	u.texts++
	if u.texts > maxUnknownTexts || len(u.isRisky) > maxUnknownKeys {
		return false
	}
	risky, judged := u.isRisky[untrustedKey]
	if !judged {
		risky = riskyKey().MatchString(strings.ToLower(wordStart().ReplaceAllString(untrustedKey, "_$0")))
		u.isRisky[untrustedKey] = risky
	}
	untrustedText := textOf(untrustedScalar, len(untrustedScalar))
	return !risky && !toolName().MatchString(untrustedText) && !address().MatchString(untrustedText)
}
