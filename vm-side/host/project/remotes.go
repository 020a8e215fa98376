package project

import (
	"strings"

	"qubicle/internal/syntax"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
)

// maxRemotes is how many remotes a guest hears of.
const maxRemotes = 20

// remotes names the project's remotes without giving their addresses, which may hold passwords.
func remotes(settings []Setting) (found []runproto.Remote) {
	for _, s := range settings {
		name, isRemote := strings.CutPrefix(s.Key, "remote.")
		name, isURL := strings.CutSuffix(name, ".url")
		if !isRemote || !isURL || !(syntax.Alphanumeric + "._-").Matches(name) || len(found) == maxRemotes {
			continue
		}
		if digest := git.RepositoryDigest(rewriteURL(s.Value, settings)); digest != "" {
			found = append(found, runproto.Remote{Name: name, Digest: digest})
		}
	}
	return found
}

// rewriteURL applies the longest url.BASE.insteadOf that matches, as git does.
func rewriteURL(address string, settings []Setting) string {
	rewritten, longest := address, 0
	for _, s := range settings {
		base, isURL := strings.CutPrefix(s.Key, "url.")
		base, isAlias := strings.CutSuffix(base, ".insteadof")
		if rest, matches := strings.CutPrefix(address, s.Value); isURL && isAlias && matches && len(s.Value) > longest {
			rewritten, longest = base+rest, len(s.Value)
		}
	}
	return rewritten
}
