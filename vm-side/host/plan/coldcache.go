package plan

import (
	"slices"
	"strconv"
	"strings"

	"qubicle/internal/cache"
	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
)

// unlentCaches returns the known caches that the user has, that the profile does not borrow, and
// of which the user has not yet heard for this project.
func unlentCaches(project string, borrowed []string, profile config.Profile) []string {
	if len(profile.Borrow) == 0 { // the user wants a cold build
		return nil
	}
	return slices.DeleteFunc(config.Caches(), func(name string) bool {
		return !fsutil.Exists(xdg.Expand(name)) || slices.ContainsFunc(borrowed, func(outer string) bool { return fsutil.Within(name, outer) }) ||
			fsutil.Exists(hinted(project, name).Path)
	})
}

func hinted(project, name string) cache.Entry { return cache.Policy{}.For("hinted", project, name) }

// HintAtCaches tells the user, once for each project, which of their caches would have saved the command work.
func HintAtCaches(say func(format string, args ...any), project string, command runproto.Command, untrustedFilled []string) {
	var quoted []string
	for _, name := range command.Caches {
		if entry := hinted(project, name); slices.Contains(untrustedFilled, name) && !fsutil.Exists(entry.Path) {
			quoted = append(quoted, strconv.Quote(name))
			_ = entry.Save(nil) // or else it is said again
		}
	}
	if len(quoted) > 0 {
		say(`the command began with empty caches; to lend it yours, run qubicle init, or put borrow = ["...", %s] in the profile`, strings.Join(quoted, ", "))
	}
}

// hintAtYarn speaks before the command does, because Plug'n'Play fails without its cache and does not fill it.
func hintAtYarn(say func(string), project string, unlent []string) {
	const name = "~/.yarn/berry/cache"
	if say != nil && slices.Contains(unlent, name) && fsutil.Exists(project+"/.pnp.cjs") && !fsutil.Exists(project+"/.yarn/cache") {
		say(`Yarn has this project's packages in your own cache; to lend it, run qubicle init, or put borrow = ["...", "` + name + `"] in the profile`)
	}
}
