// Package propose makes a profile for a project, from the kinds of files that the project
// has and from the settings of the user's own tools. An agent can write the project, so no
// text from it enters a profile, except a host or a file that the user has accepted.
package propose

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"qubicle/qrexec-services/registry"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/plaintext"
	"qubicle/internal/process"
	"qubicle/internal/syntax"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/hosts"
	"qubicle/qrexec-services/provider"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/personal"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/settings"
	"qubicle/vm-side/lockfile"
	"qubicle/vm-side/private"
	"qubicle/vm-side/sandbox"
)

// Proposal is a profile that has not been written yet.
type Proposal struct {
	Name string
	// Root is the project's top folder.
	Root string
	// Found names the files that the proposal is based on.
	Found []string

	Borrow, Copy, ReadOnly, Env, Allow, Include []string
	// Sources has the files that the user has not accepted for Copy.
	Sources []SourceFile
	// Ignored has the ignored files that look like source, and that the user has not accepted for Include.
	Ignored []string
	// Registries has the upstreams of each kind.
	Registries         map[registry.Kind][]string
	Setup, SetupInputs []string
	// NoSetup, if set, says why the setup is only suggested.
	NoSetup string
	// WholeHistory is set if the project has more commits than a run is sent, and they are quick to send.
	WholeHistory bool
	// ProjectHosts are the hosts that only the project names.
	ProjectHosts []ProjectHost
	// Notes are for the user to read before they agree.
	Notes []string

	// DispVM is set if the profile's other parts belong in other qubes.
	DispVM string

	// inherited has the default profile's registries.
	inherited map[string]config.Registry
	// apis are the default profile's.
	apis map[string]config.API
}

// ProjectHost is an entry for allow, and the file that suggests it.
type ProjectHost struct {
	Entry, File string
	// kind is set if all that the project wants of the host is to install from upstream.
	kind     registry.Kind
	upstream string
}

// These bound the questions that a project can cause.
const maxProjectHosts, maxIgnored = 20, 10

// New looks at the project at root.
func New(ctx context.Context, c *config.Config, root, name string) (*Proposal, error) {
	if err := checkNew(c, root, name); err != nil {
		return nil, err
	}
	folder, err := snapshot.OpenFolder(root)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	parent, err := c.Profile(config.DefaultProfile)
	if err != nil {
		return nil, err
	}
	p := &Proposal{Name: cmp.Or(name, freeName(c, root)), Root: root, apis: parent.Gateway.API, Registries: map[registry.Kind][]string{}}
	var used []tool
	for _, t := range tools {
		marks := present(root, t.marks)
		if len(marks) > 0 && !slices.ContainsFunc(used, func(other tool) bool { return t.installed != "" && other.installed == t.installed }) {
			used, p.Found = append(used, t), append(p.Found, marks[0])
			p.addUserSettings(ctx, t)
		}
	}
	inOtherQubes := backend.Choose(parent).OtherQubes
	p.addSetup(used, !inOtherQubes && parent.Image == "")
	if here, err := project.At(ctx, root); err == nil {
		p.WholeHistory = hasSmallHistory(ctx, here, parent.History)
		p.offerIgnored(ctx, here, config.Strings(parent.Include))
	}
	if inOtherQubes { // where nothing is inherited
		parent.Gateway = config.Gateway{}
	}
	p.Allow = slices.DeleteFunc(p.Allow, func(entry string) bool { return slices.Contains(parent.Gateway.Allow, entry) })
	for _, t := range used {
		p.addProjectHosts(folder, t, parent.Gateway.Allow)
		p.addDownloads(folder, t)
	}
	p.settleRegistries(parent.Gateway)
	p.offerServers(c)
	if len(parent.Vault.Rules) > 0 {
		p.note("the vault's rules are never inherited; to sign and log in from this project, copy them to [profile.%s.vault]", p.Name)
	}
	if inOtherQubes {
		p.DispVM = "agent-dvm-" + p.Name
	}
	if inOtherQubes && !syntax.IsQube(p.DispVM) {
		return nil, failure.Hint(fmt.Errorf("%s is too long for the name of a qube", p.DispVM), "give --profile a name of up to 21 characters")
	}
	return p, nil
}

// hasSmallHistory reports whether a repository has more than sent commits, in at most maxHistory bytes.
// Where the history stops, git blame gives every older line to the last commit.
func hasSmallHistory(ctx context.Context, p project.Project, sent config.History) bool {
	const maxCommits, maxHistory = 20_000, 50 << 20
	if p.GitDir == "" {
		return false
	}
	number := func(args ...string) int {
		out, _ := p.Repo(ctx).Output(append([]string{"rev-list", "HEAD"}, args...)...) // it may have no commit, or be a partial clone
		n, _ := strconv.Atoi(out)
		return n
	}
	if commits := number("--count", fmt.Sprintf("--max-count=%d", maxCommits)); commits <= int(sent) || commits == maxCommits {
		return false
	}
	size := number("--objects", "--disk-usage", "--missing=error")
	return size > 0 && size <= maxHistory
}

// offerIgnored leaves out a name that include would take for a pattern, which could match any file.
func (p *Proposal) offerIgnored(ctx context.Context, here project.Project, included []string) {
	names, _ := here.IgnoredSources(ctx) // a run reports a repository that cannot be read
	p.Ignored = slices.DeleteFunc(names, func(name string) bool {
		return strings.ContainsAny(name, `*?[\`) || untrusted.Line(name) != name || slices.Contains(included, name)
	})
	if len(p.Ignored) > maxIgnored {
		p.note("%d ignored files lie among the source, and only the first %d are offered; include takes patterns", len(p.Ignored), maxIgnored)
		p.Ignored = p.Ignored[:maxIgnored]
	}
}

// AcceptFile sends a file, which need not be one of Ignored.
func (p *Proposal) AcceptFile(name string) {
	add(&p.Include, name)
	p.Ignored = slices.DeleteFunc(slices.Clone(p.Ignored), func(other string) bool { return other == name })
}

func checkNew(c *config.Config, root, name string) error {
	for typed, project := range c.Projects {
		if fsutil.Real(xdg.Expand(typed)) == root {
			return failure.Hint(fmt.Errorf("this project has the profile %s already", project.Profile),
				"qubicle config shows it, and you can edit it; to start again, take [project.%q] and that profile out of %s", typed, c.Path)
		}
	}
	switch {
	case name == "":
	case !syntax.IsProfile(name):
		return failure.Hint(fmt.Errorf("%q cannot name a profile", name), "use up to 32 letters, digits, _ and -")
	case slices.Contains(c.Names(), name):
		return failure.Hint(fmt.Errorf("there is a profile %s already", name), "give --profile another name, or edit %s", c.Path)
	}
	return nil
}

// freeName makes a name from the project's folder. It is short enough to be part of a qube's name.
func freeName(c *config.Config, root string) string {
	words := regexp.MustCompile(`[A-Za-z0-9]+`).FindAllString(filepath.Base(root), -1)
	base := strings.TrimRight(fmt.Sprintf("%.18s", cmp.Or(strings.Join(words, "-"), "project")), "-")
	name := base
	for n := 2; slices.Contains(c.Names(), name); n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	return name
}

// present returns the paths below root that the patterns match.
func present(root string, patterns []string) (names []string) {
	for _, pattern := range patterns {
		matches, _ := fs.Glob(os.DirFS(root), pattern) // the patterns are valid
		names = append(names, matches...)
	}
	return names
}

func (p *Proposal) note(format string, args ...any) { add(&p.Notes, fmt.Sprintf(format, args...)) }

func add(list *[]string, items ...string) {
	for _, item := range items {
		if !slices.Contains(*list, item) {
			*list = append(*list, item)
		}
	}
}

// addUserSettings adds the tool's caches and hosts, and the settings that the user has changed.
func (p *Proposal) addUserSettings(ctx context.Context, t tool) {
	for _, name := range t.caches {
		p.addCache(xdg.Expand(name))
	}
	anyURL := regexp.MustCompile(`https?://[^\s,|]+`)
	settings := t.ask(ctx, p.Root, os.Environ())
	plain := t.ask(ctx, p.Root, append(process.EnvOnly(os.Environ(), "HOME"), t.plainEnv...))
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		value := settings[name]
		switch {
		case filepath.IsAbs(value) && !p.addCache(value):
			continue
		case name == "GOSUMDB" && value != "off": // NAME[+KEY] [URL]
			host, _, _ := strings.Cut(value, "+")
			p.addHosts(t.kind, "https://"+cmp.Or(strings.TrimPrefix(anyURL.FindString(value), "https://"), host))
		default:
			p.addHosts(t.kind, anyURL.FindAllString(value, -1)...)
			value = anyURL.ReplaceAllStringFunc(value, withoutCredentials)
		}
		if value != settings[name] {
			p.note("your %s has a password in it, which is left out because the agent could read it", name)
		}
		if settings[name] != plain[name] {
			add(&p.Env, name+"="+value)
		}
	}
	for _, name := range t.userFiles {
		content, _ := os.ReadFile(filepath.Join(xdg.Home(), name)) // most users have none
		p.addHosts(t.kind, t.addresses(content)...)
		p.offerSources(t, name, content)
	}
	if t.usual != nil {
		p.addHosts(t.kind, t.usual(p.Root)...)
	}
}

func withoutCredentials(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	u.User, u.RawQuery = nil, ""
	return u.String()
}

// addCache reports whether the folder can be borrowed.
func (p *Proposal) addCache(dir string) bool {
	var entry config.Borrowed
	if !fsutil.Within(dir, xdg.Home()) || entry.UnmarshalText([]byte(dir)) != nil || p.Root != "" && fsutil.Overlap(fsutil.Real(dir), p.Root) {
		return false
	}
	if fsutil.Exists(dir) {
		add(&p.Borrow, string(entry))
	}
	return true
}

// addHosts adds addresses from the user's own settings. One that cannot be an upstream, such as plain HTTP to a name, is allowed.
func (p *Proposal) addHosts(kind registry.Kind, addresses ...string) {
	for _, address := range addresses {
		entry := p.allowEntry(address)
		if upstream, err := hosts.ParseUpstream(withoutCredentials(address)); entry != "" && err == nil {
			p.addUpstream(kind, upstream.String())
		} else if entry != "" {
			add(&p.Allow, entry)
		}
	}
}

// allowEntry returns the entry of allow for a URL, or "" if there is none to propose.
func (p *Proposal) allowEntry(untrustedURL string) string {
	u, err := url.Parse(strings.Replace(untrustedURL, `\:`, ":", 1)) // as Java's properties files have it
	if err != nil {
		return ""
	}
	port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	destination, err := hosts.Parse(net.JoinHostPort(u.Hostname(), port))
	if err != nil {
		return ""
	}
	if api := provider.At(destination, p.apis); api != "" {
		p.note("%s is left out: %s", destination.Rule(), provider.Advice(api))
		return ""
	}
	return destination.Rule()
}

func (t tool) addresses(content []byte) (found []string) {
	if t.address == "" {
		return nil
	}
	for _, match := range regexp.MustCompile(t.address).FindAllStringSubmatch(plaintext.Clean(content), -1) {
		found = append(found, match[1])
	}
	return found
}

func (p *Proposal) addProjectHosts(project *snapshot.Folder, t tool, allowed []string) {
	for _, name := range present(p.Root, t.projectFiles) {
		for _, untrustedURL := range t.addresses(lockfile.Content(project, name)) {
			entry := p.allowEntry(untrustedURL)
			host := ProjectHost{Entry: entry, File: name, kind: t.kind, upstream: plainUpstream(t.kind, untrustedURL)}
			switch i := slices.IndexFunc(p.ProjectHosts, func(h ProjectHost) bool { return h.Entry == entry }); {
			case entry == "" || slices.Contains(p.Allow, entry) || slices.Contains(allowed, entry) || p.hasRegistry(entry):
			case i >= 0 && host.upstream == "":
				p.ProjectHosts[i].upstream = ""
			case i >= 0:
			case len(p.ProjectHosts) == maxProjectHosts:
				p.note("the project names more than %d hosts, and the rest are left out", maxProjectHosts)
				return
			default:
				p.ProjectHosts = append(p.ProjectHosts, host)
			}
		}
	}
}

// addSetup joins the setups of the tools. isHere is set if the guest has this machine's programs.
func (p *Proposal) addSetup(used []tool, isHere bool) {
	var lines, installed []string
	for _, t := range used {
		if t.setup == nil {
			continue
		}
		line := untrusted.Shell(t.setup...)
		if t.setup[0] == "sh" {
			line = t.setup[2]
		}
		p.Setup, lines = t.setup, append(lines, line)
		if program, _, _ := strings.Cut(line, " "); isHere && !filepath.IsAbs(sandbox.LookPath(program, sandbox.UserPath)) {
			p.NoSetup = fmt.Sprintf("You do not have %s. For a guest that does:", program)
		} else if isHere && t.installed == ".venv" && hasPythonEnvironment() {
			p.NoSetup = "A run has the Python environment that is on your PATH. To install in the guest instead:"
		}
		for _, pattern := range t.inputs {
			if slices.ContainsFunc(present(p.Root, []string{pattern}), func(name string) bool { return !fsutil.Within(name, t.installed) }) {
				add(&p.SetupInputs, pattern)
			}
		}
		installed = append(installed, present(p.Root, []string{t.installed})...)
		if t.installed == "node_modules" {
			installed = append(installed, present(p.Root, []string{".pnp.cjs"})...)
		}
	}
	if len(installed) > 0 {
		p.NoSetup = fmt.Sprintf("A run borrows %s from the project. To install in the guest instead:", strings.Join(installed, " and "))
	}
	if len(lines) > 1 {
		p.Setup = []string{"sh", "-c", strings.Join(lines, " && ")}
	}
}

// hasPythonEnvironment reports whether the user's Python is that of a virtualenv or of conda.
func hasPythonEnvironment() bool {
	top := filepath.Dir(filepath.Dir(sandbox.LookPath("python3", sandbox.UserPath)))
	return filepath.IsAbs(top) && (private.IsVirtualenv(top) || fsutil.Exists(top+"/conda-meta"))
}

// Accept allows a host, which need not be one of ProjectHosts.
func (p *Proposal) Accept(entry string) {
	if i := slices.IndexFunc(p.ProjectHosts, func(h ProjectHost) bool { return h.Entry == entry }); i >= 0 && p.ProjectHosts[i].upstream != "" {
		p.addUpstream(p.ProjectHosts[i].kind, p.ProjectHosts[i].upstream)
	} else {
		add(&p.Allow, entry)
	}
	p.ProjectHosts = slices.DeleteFunc(slices.Clone(p.ProjectHosts), func(h ProjectHost) bool { return h.Entry == entry })
}

// offerServers names the MCP servers that the user has for each agent, and that runs lack.
func (p *Proposal) offerServers(c *config.Config) {
	for _, name := range c.AgentNames() {
		agent, _ := c.Agent(name)                                                    // it exists
		servers, _ := (&personal.Search{Agent: agent, Project: p.Root}).OwnServers() // a run reports a file that cannot be read
		if names := slices.Sorted(maps.Keys(servers)); slices.ContainsFunc(names, func(server string) bool { return !slices.Contains(agent.MCPServers, server) }) {
			p.note("%s has MCP servers that runs lack; to bring them along, put those that you want under [agent.%[1]s]:\nmcp_servers = %s", name, settings.Inline(names))
		}
	}
}
