package propose

import (
	"path/filepath"
	"slices"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/private"
)

// SourceFile is a file of the user's that names a mirror or a folder of packages, for a tool that takes those from no
// variable. It can hold a password, now or later, so only the user can decide to send it.
type SourceFile struct {
	// Name starts with ~/.
	Name    string
	folders []string
}

func (p *Proposal) offerSources(t tool, name string, content []byte) {
	folders := tool{address: t.folder}.addresses(content)
	if t.query == nil && len(folders)+len(t.addresses(content)) > 0 {
		p.Sources = append(p.Sources, SourceFile{"~/" + name, folders})
	}
}

// AcceptCopy copies a file, which need not be one of Sources, and brings the folders of packages that it names.
func (p *Proposal) AcceptCopy(typed string) error {
	var name config.HomePath
	if err := name.UnmarshalText([]byte(private.FromHome(typed))); err != nil {
		return err
	}
	add(&p.Copy, string(name))
	i := slices.IndexFunc(p.Sources, func(s SourceFile) bool { return s.Name == string(name) })
	if i < 0 {
		return nil
	}
	for _, folder := range p.Sources[i].folders {
		if !filepath.IsAbs(folder) {
			folder = filepath.Join(xdg.Home(), folder)
		}
		if fsutil.Within(folder, xdg.Home()) {
			p.addCache(folder)
		} else if !fsutil.Within(folder, "/usr") && fsutil.Exists(folder) {
			add(&p.ReadOnly, folder)
		}
	}
	p.Sources = slices.Delete(slices.Clone(p.Sources), i, i+1)
	return nil
}
