package propose

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"qubicle/internal/xdg"
)

// addSourceFile deals with one of the userFiles of a tool that takes its sources from no variable. Without the file, a
// run would not find the user's mirror or folder of packages. It is sent only if all of it is understood to be no secret.
func (p *Proposal) addSourceFile(t tool, name string, content []byte) {
	var folders []string
	isPlain := false
	if t.plainSources != nil {
		folders, isPlain = t.plainSources(string(content))
	}
	for _, folder := range folders {
		if !filepath.IsAbs(folder) {
			folder = filepath.Join(xdg.Home(), folder)
		}
		p.addCache(folder)
	}
	if isPlain {
		add(&p.Copy, "~/"+name)
	} else if len(folders) > 0 || len(t.addresses(content)) > 0 {
		p.note("~/%s says where packages come from, and a run lacks it; if it holds no secret, name it in copy", name)
	}
}

func cargoSources(text string) (folders []string, isPlain bool) {
	var settings struct {
		Source map[string]struct {
			ReplaceWith   string `toml:"replace-with"`
			LocalRegistry string `toml:"local-registry"`
			Directory     string
			Registry      string
		}
	}
	keys, err := toml.Decode(text, &settings)
	for _, source := range settings.Source {
		folders = append(folders, source.Directory, source.LocalRegistry)
	}
	slices.Sort(folders)
	// A comment, and the user and the query of a URL, can hold a password. A backslash can spell their signs.
	isPlain = err == nil && len(settings.Source) > 0 && len(keys.Undecoded()) == 0 && !strings.ContainsAny(text, `#@?\`)
	return slices.DeleteFunc(folders, func(folder string) bool { return folder == "" }), isPlain
}
