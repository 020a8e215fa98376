package personal

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/pattern"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/agentfile"
	"qubicle/vm-side/host/memory"
	"qubicle/vm-side/private"
	"qubicle/vm-side/sandbox/trust"
)

const (
	// maxImportDepth is as far as the agents follow imports.
	maxImportDepth = 5
	// maxText is the largest file that is searched for imports.
	maxText = 4 << 20
)

// collector gathers the files of a Setup.
type collector struct {
	Search
	Setup
	guard
	home    string
	leftOut []string
	// open has the real paths of the folders that are being read.
	open []string
}

func newCollector(s Search) *collector {
	return &collector{Search: s, Setup: Setup{files: map[string]string{}, Places: map[string]exact.String{}, Memory: map[string][]byte{}}, guard: newGuard(s), home: fsutil.Real(xdg.Home())}
}

func (c *collector) count() int { return len(c.files) + len(c.Settings) }

func (c *collector) reportLeftOut() { private.Report(c.Say, c.leftOut, "copy") }

func (c *collector) addEntry(entry string) error {
	keys, isFiltered := c.Agent.PersonalKeys[entry]
	switch {
	case isFiltered:
		c.addSettings(entry, keys)
		return nil
	case strings.HasPrefix(entry, "~/"):
		source := c.onHost(c.Agent, entry)
		return c.add(place{name: inGuest(entry, c.Project), source: source, rule: private.Below(source), folder: fsutil.Real(filepath.Dir(source))})
	}
	for dir := range fsutil.SelfAndParents(filepath.Join(c.Project, c.Subfolder)) {
		source := filepath.Join(dir, entry)
		name, inProject := strings.CutPrefix(source, c.Project+"/")
		fromHome, inHome := strings.CutPrefix(source, c.home+"/")
		var err error
		switch {
		case !fsutil.Exists(source) || !fsutil.Within(dir, c.Project) && strings.Contains(entry, "/"):
		case inProject:
			err = c.addInProject(name, source)
		case inHome:
			err = c.add(place{name: fromHome, source: source})
		default:
			c.Say(fmt.Sprintf("%s lies outside your home folder; to bring it along, name it in read_only", untrusted.Name(source)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addSettings takes the listed keys of a file, except any whose value holds a secret.
func (c *collector) addSettings(entry string, keys []string) {
	own, err := c.readSettings(entry)
	if err != nil {
		c.Say(fmt.Sprintf("%v; the agent starts without it", err))
		return
	}
	var kept agentfile.Table
	for _, key := range keys {
		value := agentfile.Get(own, strings.Split(key, ".")...)
		if text, err := agentfile.Encode("", agentfile.Table{key: value}); value != nil && err == nil && !c.holdsSecret(".json", text) {
			kept = agentfile.Set(kept, value, strings.Split(key, ".")...)
		}
	}
	if content, err := agentfile.Encode(entry, kept); kept != nil && err == nil {
		c.Settings = append(c.Settings, runproto.File{Path: exact.String(inGuest(entry, c.Project)), Content: content})
	}
}

// addInProject takes a path that git ignores. It lies in the guest's home folder, so no commit can have its text. The workspace gets a link.
func (c *collector) addInProject(name, source string) error {
	if !c.IsIgnored(name) {
		return nil
	}
	before, inHome := len(c.files), runproto.PersonalFolder+"/"+name
	c.Places[inHome] = exact.String(source)
	err := c.add(place{name: inHome, source: source, rule: private.Below(source)})
	if len(c.files) > before {
		c.personal.InProject = append(c.personal.InProject, name)
	} else {
		delete(c.Places, inHome)
	}
	return err
}

// place is a path of the user's, with its name in the guest's home folder.
type place struct {
	name, source string
	rule         private.Rule
	// depth is one of the constants, or else counts the imports that have led here.
	depth int
	// folder is the agent's own, which has the entry that has led here. part is the skill or the plugin, and inPart the path in that.
	folder, part, inPart string
}

const (
	named    = 0
	inFolder = -1
)

func (c *collector) add(p place) error {
	info, err := os.Stat(p.source)
	if err != nil || c.files[p.name] != "" || path.Base(p.name) == ".git" {
		return nil //nolint:nilerr // most users have few of these files, and a link may lead nowhere
	}
	resolved, isAllowed := c.resolve(p, info.Mode())
	switch {
	case !isAllowed:
		c.leftOut = append(c.leftOut, p.source)
	case info.IsDir() && p.depth <= named && !slices.Contains(c.open, resolved):
		return c.addFolder(p, resolved)
	case info.Mode().IsRegular():
		return c.addFile(p, resolved, info.Size())
	}
	return nil
}

func (c *collector) addFolder(p place, resolved string) error {
	c.open = append(c.open, resolved)
	defer func() { c.open = c.open[:len(c.open)-1] }()
	entries, _ := os.ReadDir(resolved) // the user's own agent cannot read it either
	for _, entry := range entries {
		next := p
		next.name, next.source, next.depth = p.name+"/"+entry.Name(), resolved+"/"+entry.Name(), inFolder
		next.inPart = path.Join(p.inPart, entry.Name())
		if p.depth == inFolder {
			next.part = cmp.Or(p.part, resolved)
		}
		if err := c.add(next); err != nil {
			return err
		}
	}
	return nil
}

func (c *collector) addFile(p place, resolved string, size int64) error {
	if c.Size+size > int64(c.Profile.MaxSize) {
		return failure.Hint(fmt.Errorf("your own files for %s pass max_size, at %s", c.Agent.Name, untrusted.Name(p.source)),
			"name fewer in personal under [agent.%s]", c.Agent.Name)
	}
	content, isSecret := c.read(resolved)
	if isSecret {
		c.leftOut = append(c.leftOut, p.source)
		return nil
	}
	c.files[p.name], c.Size = resolved, c.Size+size
	if size <= memory.MaxNote && path.Ext(p.name) == ".md" && isWithin(p.name, slices.Collect(maps.Keys(c.Places))) {
		c.Memory[p.name] = content
	}
	if extension := path.Ext(p.name); (extension == ".md" || extension == ".json") && bytes.Contains(content, []byte(c.home+"/")) {
		c.personal.MentionsHome = append(c.personal.MentionsHome, p.name)
	}
	if path.Ext(p.name) != ".md" || p.depth == maxImportDepth || !bytes.Contains(content, []byte("@")) || trust.Writable(resolved, c.Project) {
		return nil
	}
	return c.addImports(p, resolved, content)
}

// read returns the start of a file, and whether any part of it holds a secret.
func (c *collector) read(name string) (start []byte, isSecret bool) {
	f, err := os.Open(name)
	if err != nil {
		return nil, true
	}
	defer f.Close()
	const overlap = 16 << 10 // more than a key has
	for offset := int64(0); ; offset += maxText - overlap {
		part, err := io.ReadAll(io.NewSectionReader(f, offset, maxText))
		if offset == 0 {
			start = part
		}
		if isSecret := err != nil || c.holdsSecret(name, part); isSecret || len(part) < maxText {
			return start, isSecret
		}
	}
}

var (
	codeInMarkdown = pattern.Lazy("(?s)```.*?```|`[^`\n]*`")
	imported       = pattern.Lazy(`(?:^|\s)@((?:\\ |[^\s\\#])+)`)
)

// addImports follows the @PATH of instructions. A skill or a plugin may be a stranger's, so a file in a folder imports only instructions of the agent's own folder.
func (c *collector) addImports(p place, resolved string, content []byte) error {
	for _, match := range imported().FindAllSubmatch(codeInMarkdown().ReplaceAll(content, nil), -1) {
		target := strings.ReplaceAll(string(match[1]), `\ `, " ")
		next := place{name: path.Join(path.Dir(p.name), target), source: filepath.Join(filepath.Dir(resolved), target), depth: max(p.depth, 0) + 1}
		if target := xdg.Expand(target); filepath.IsAbs(target) {
			next.source = filepath.Clean(target)
			next.name = strings.TrimPrefix(strings.TrimPrefix(next.source, xdg.Home()+"/"), c.home+"/")
		} else if !fsutil.Exists(next.source) { // beside the link, and not beside the file that it leads to
			next.source = filepath.Join(filepath.Dir(p.source), target)
		}
		if p.depth == inFolder {
			next.depth, next.folder, next.part = inFolder, p.folder, p.part
			if path.Ext(next.name) != ".md" || !isWithin(fsutil.Real(next.source), []string{p.folder, cmp.Or(p.part, p.folder)}) {
				continue
			}
		}
		if info, err := os.Stat(next.source); err != nil || !info.Mode().IsRegular() || fsutil.Within(fsutil.Real(next.source), c.Project) {
			continue
		}
		next.rule = private.Below(filepath.Dir(fsutil.Real(next.source)))
		if !filepath.IsLocal(next.name) {
			c.Say(fmt.Sprintf("the import %s lies outside your home folder; name it in read_only", untrusted.Name(next.source)))
		} else if err := c.add(next); err != nil {
			return err
		}
	}
	return nil
}
