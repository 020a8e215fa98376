package propose

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/configfile"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/host/settings"
)

// Text returns the tables for the user's file. A host or a file that the user has not accepted is a comment.
func (p *Proposal) Text() string {
	var b strings.Builder
	list := func(key string, items []string) {
		if len(items) > 0 {
			fmt.Fprintf(&b, "%s = %s\n", key, settings.Inline(items))
		}
	}
	root := p.Root
	if name, inHome := strings.CutPrefix(root, fsutil.Real(xdg.Home())+"/"); inHome {
		root = "~/" + name
	}
	fmt.Fprintf(&b, "[project.%s]\nprofile = %q\n\n[profile.%s]\nextends = %q\n", settings.Inline(root), p.Name, p.Name, config.DefaultProfile)
	if p.DispVM != "" {
		fmt.Fprintf(&b, "dispvm = %q\n", p.DispVM)
	}
	if p.WholeHistory {
		b.WriteString("history = \"all\"\n")
	}
	list("borrow", inheriting(p.Borrow))
	list("copy", inheriting(p.Copy))
	list("read_only", inheriting(p.ReadOnly))
	list("env", inheriting(p.Env))
	list("include", inheriting(p.Include))
	for _, name := range p.Ignored {
		fmt.Fprintf(&b, "# %s is ignored, so a run lacks it unless include names it.\n", settings.Inline(name))
	}
	for _, file := range p.Sources {
		fmt.Fprintf(&b, "# %q says where packages come from, and a run lacks it unless copy names it.\n", file.Name)
	}
	comment := ""
	if p.NoSetup != "" {
		comment = "# "
		b.WriteString(comment + p.NoSetup + "\n")
	}
	list(comment+"setup", p.Setup)
	list(comment+"setup_inputs", p.SetupInputs)
	if p.DispVM == "" {
		b.WriteString("\n" + p.gatewayText())
	}
	return b.String()
}

func inheriting(items []string) []string {
	if len(items) == 0 {
		return nil
	}
	return append([]string{config.Inherited}, items...)
}

func (p *Proposal) gatewayText() string {
	text := fmt.Sprintf("[profile.%s.gateway]\nallow = [\n  %q,\n", p.Name, config.Inherited)
	for _, entry := range p.Allow {
		text += fmt.Sprintf("  %q,\n", entry)
	}
	for _, host := range p.ProjectHosts {
		text += fmt.Sprintf("  # %q, is named only by the project\n", host.Entry)
	}
	return text + "]\n" + p.registryText()
}

// StepsElsewhere returns what the user has to do in other qubes before the profile works, if anything.
func (p *Proposal) StepsElsewhere() string {
	if p.DispVM == "" {
		return ""
	}
	qube, _ := os.Hostname() // which is the qube's name
	text := fmt.Sprintf(`Runs in this project will fail until the other qubes know the profile. In dom0, add this
under profiles in the Salt pillar, copy vault and the rest of gateway from default, and apply the formula:

    %q:
      clients: [%q]
      gateway:
        allow: %s
`, p.Name, qube, settings.Inline(append([]string{}, p.Allow...)))
	if len(p.Registries) > 0 {
		text += "        registry:\n"
	}
	for _, kind := range slices.Sorted(maps.Keys(p.Registries)) {
		text += fmt.Sprintf("          %s:\n            upstream: %s\n", kind, settings.Inline(p.Registries[kind]))
		if kind.HasDates() {
			text += "            min_age: " + minAge + "\n"
		}
	}
	return text
}

// Write adds the proposal to the user's own file, and returns that file's path. That file
// hides the system's, so a new one starts as a copy of it.
func (p *Proposal) Write() (path string, err error) {
	path = configfile.Paths()[0]
	current, err := configfile.Load()
	if err != nil {
		return path, err
	}
	data, err := os.ReadFile(current.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return path, err
	}
	text := strings.TrimRight(configfile.AsUTF8(data), "\r\n")
	if text != "" {
		text += "\n\n"
	}
	text += p.Text()
	if _, err := config.Parse(path, []byte(text)); err != nil {
		return path, failure.Hint(fmt.Errorf("the profile does not fit into the file: %w", err), "nothing was written; add it by hand")
	}
	target := fsutil.Real(path) // dotfiles are often links
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return path, err
	}
	if err := fsutil.WriteAtomic(target, []byte(text)); err != nil {
		return path, failure.Hint(err, "nothing was written; add the profile by hand")
	}
	return path, nil
}
