package personal

import (
	"bytes"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/pattern"
	"qubicle/internal/xdg"
	"qubicle/vm-side/private"
	"qubicle/vm-side/sandbox/trust"
)

// guard knows the places to which no link and no import may lead. All its paths are real ones.
type guard struct {
	// locked has the places of logins, among them each agent's folder. shared has what is personal in those for any agent.
	locked, shared []string
	// conversations has what the agents keep of all projects.
	conversations []string
}

func newGuard(s Search) (g guard) {
	for _, name := range config.Credentials() {
		g.locked = append(g.locked, fsutil.Real(filepath.Join(xdg.Home(), name)))
	}
	g.locked = append(g.locked, fsutil.Real(xdg.State()), fsutil.Real(xdg.Cache()))
	for _, name := range s.Profile.File().AgentNames() {
		agent, _ := s.Profile.File().Agent(name) // it exists
		for _, entry := range agent.Personal {
			source := s.onHost(agent, string(entry))
			if _, isFiltered := agent.PersonalKeys[string(entry)]; isFiltered {
				g.conversations = append(g.conversations, fsutil.Real(source))
			} else if strings.HasPrefix(string(entry), "~/") { // if it is a link, where that leads is not vouched for
				g.shared = append(g.shared, filepath.Join(fsutil.Real(filepath.Dir(source)), filepath.Base(source)))
			}
		}
		for _, entry := range agent.Keep {
			g.conversations = append(g.conversations, fsutil.Real(s.onHost(agent, string(entry))))
		}
		for folder := range agent.MovedBy {
			if folder != "~/.config" {
				g.locked = append(g.locked, fsutil.Real(s.onHost(agent, folder+"/")))
			}
		}
	}
	return g
}

func isWithin(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return dir != "" && fsutil.Within(path, dir) })
}

// isLocked makes an exception for instructions in an agent's own folder, which people import from there.
func (g guard) isLocked(path string) bool {
	return !isWithin(path, g.shared) && (isWithin(path, g.conversations) || slices.ContainsFunc(g.locked, func(dir string) bool {
		isAgents := slices.ContainsFunc(g.shared, func(shared string) bool { return fsutil.Within(shared, dir) })
		return fsutil.Within(path, dir) && (!isAgents || filepath.Ext(path) != ".md")
	}))
}

// resolve returns the real path of a place, and whether it may come along.
func (c *collector) resolve(p place, mode fs.FileMode) (resolved string, isAllowed bool) {
	resolved = p.source
	if info, err := os.Lstat(p.source); p.depth != inFolder || err != nil || info.Mode()&fs.ModeSymlink != 0 || !slices.Contains(c.open, filepath.Dir(p.source)) {
		isPlanted := trust.CheckLinks(p.source) != nil
		resolved = fsutil.Resolve(p.source, func(step string) {
			_, err := os.Readlink(step)
			isPlanted = isPlanted || err == nil && fsutil.Within(step, c.Project)
		})
		for dir := range fsutil.SelfAndParents(filepath.Dir(resolved)) {
			isPlanted = isPlanted || private.Rule{}.In(filepath.Dir(dir)).IsPrivate(filepath.Base(dir), fs.ModeDir|0o755)
		}
		// A skill or a plugin may be a stranger's. So a link in one stays in it, or leads to the same name in a folder of dotfiles.
		strays := p.part != "" && !isWithin(resolved, append([]string{p.part, p.folder}, c.shared...)) && (mode.IsDir() || !strings.HasSuffix(resolved, "/"+path.Base(strings.TrimSuffix(p.name, "/"+p.inPart))+"/"+p.inPart))
		if isPlanted || strays || fsutil.Within(c.home, resolved) {
			return resolved, false
		}
	}
	if p.depth == named && isWithin(resolved, c.shared) { // which is meant, whatever its name and mode
		return resolved, !slices.Contains(c.Secrets, resolved)
	}
	rule := p.rule
	if p.depth == named {
		rule = private.Rule{}
	}
	return resolved, !slices.Contains(c.Secrets, resolved) && !c.isLocked(resolved) && !slices.ContainsFunc([]string{p.source, resolved}, func(path string) bool {
		return rule.In(filepath.Dir(path)).IsPrivate(filepath.Base(path), mode)
	})
}

var (
	// secretSetting matches a long value for a name with a word for a secret, and an address with a password.
	secretSetting = pattern.Lazy(`(?i)(token|secret|password|[_-]pat|api[_-]?key|authorization)(_\w+)?["']?[ \t]*[:=][ \t]*["']?(bearer )?[\w+/=.-]*\d[\w+/=.-]{10}|://[^/\s:@"$]+:[^/\s@"$]{4,}@`)
	// tokenPrefixes start the tokens of common services. What follows one in an example has no mixture of digits and letters.
	tokenPrefixes = []string{"ghp_", "gho_", "github_pat_", "glpat-", "sk_live_", "xoxb-", "xoxp-", "npm_"}
	tokenRest     = pattern.Lazy(`^[A-Za-z0-9-]{20}`)
)

// holdsSecret looks for keys and well-known tokens in any file, and for other secrets in settings, scripts and front matter.
func (s *Search) holdsSecret(name string, content []byte) bool {
	settings := content
	if front, hasFront := bytes.CutPrefix(content, []byte("---")); hasFront && filepath.Ext(name) == ".md" {
		settings, _, _ = bytes.Cut(front, []byte("\n---"))
	} else if isScript := bytes.HasPrefix(content, []byte("#!")); strings.Contains(name, "/node_modules/") ||
		!isScript && !slices.Contains([]string{".json", ".jsonc", ".toml", ".yaml", ".yml", ".ini", ".conf", ".sh"}, filepath.Ext(name)) {
		name, settings = ".md", nil // so that only a known key counts
	}
	return s.HoldsKey(name, content) || secretSetting().Match(settings) || slices.ContainsFunc(tokenPrefixes, func(prefix string) bool {
		return slices.ContainsFunc(bytes.Split(content, []byte(prefix))[1:], func(rest []byte) bool {
			token := tokenRest().Find(rest)
			return bytes.ContainsAny(token, "0123456789") && !bytes.Equal(token, bytes.ToLower(token))
		})
	})
}
