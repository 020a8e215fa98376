package propose

import (
	"archive/zip"
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/hosts"
	"qubicle/qrexec-services/registry"
	"qubicle/vm-side/host/settings"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/trust"
)

// minAge outlasts most hijacked versions, which are withdrawn within hours.
const minAge = "48h"

func (p *Proposal) addUpstream(kind registry.Kind, address string) {
	upstreams := p.Registries[kind]
	add(&upstreams, address)
	p.Registries[kind] = upstreams
}

// hasRegistry reports whether an entry of allow names the host of one of the registries.
func (p *Proposal) hasRegistry(entry string) bool {
	return slices.ContainsFunc(slices.Concat(slices.Collect(maps.Values(p.Registries))...), func(address string) bool { return p.allowEntry(address) == entry })
}

// plainUpstream returns the upstream for an address in the project, if that needs no more of the project's text than the host.
func plainUpstream(kind registry.Kind, untrustedURL string) string {
	untrustedURL, _, _ = strings.Cut(strings.Replace(untrustedURL, `\:`, ":", 1), "#")
	u, err := hosts.ParseUpstream(withoutCredentials(untrustedURL))
	if err != nil {
		return ""
	}
	segments := strings.FieldsFunc(u.Path, func(r rune) bool { return r == '/' })
	r, isInstalling := kind.Parse(segments)
	if len(kind.Base(segments)) > 0 && kind != registry.Maven && (!isInstalling || r.File == "") || kind == registry.Maven && strings.HasSuffix(u.Path, ".zip") && !isInstalling {
		return ""
	}
	return u.Scheme + "://" + u.Host
}

// settleRegistries leaves out what the default profile has, and points out where that undoes a registry's rule.
func (p *Proposal) settleRegistries(parent config.Gateway) {
	p.inherited = parent.Registry
	for _, entry := range p.allowedRegistries(parent.Allow) {
		p.note("the default profile allows %s, so the agent can still publish there; take it out of allow", entry)
	}
	if slices.ContainsFunc([]string{".npmrc", ".cargo/credentials.toml", ".m2/settings.xml"}, func(name string) bool {
		content, _ := os.ReadFile(filepath.Join(xdg.Home(), name)) // most users have none
		return regexp.MustCompile(`_auth|token|<password>`).Match(content)
	}) && len(p.Registries) > 0 {
		p.note("if a registry needs your token, put that in a file, and name the file in key_file and the registry in key_for")
	}
}

// allowedRegistries returns the entries of allow that cover the host of one of the registries.
func (p *Proposal) allowedRegistries(allow []string) (entries []string) {
	for _, entry := range allow {
		rule, err := hosts.ParseRule(entry)
		for _, address := range slices.Concat(slices.Collect(maps.Values(p.Registries))...) {
			u, _ := hosts.ParseUpstream(address) // it has been checked
			if d, _ := hosts.Parse(hosts.OfURL(u)); err == nil && (hosts.Rules{rule}).Allow(d) {
				add(&entries, entry)
			}
		}
	}
	return entries
}

// AllowedRegistries returns the entries of allow that the user's own tools name as a registry, each with the tables to write instead.
func AllowedRegistries(ctx context.Context, profile config.Profile) (entries []string, tables string) {
	if len(profile.Gateway.Allow) == 0 {
		return nil, ""
	}
	all := &Proposal{Name: profile.Name, Registries: map[registry.Kind][]string{}}
	for i, t := range tools {
		if !slices.ContainsFunc(tools[:i], func(other tool) bool { return other.kind == t.kind && t.query != nil }) {
			all.addUserSettings(ctx, t)
		}
	}
	maps.DeleteFunc(all.Registries, func(kind registry.Kind, upstreams []string) bool {
		return (&Proposal{Registries: map[registry.Kind][]string{kind: upstreams}}).allowedRegistries(profile.Gateway.Allow) == nil
	})
	return all.allowedRegistries(profile.Gateway.Allow), all.registryText()
}

func (p *Proposal) registryText() (text string) {
	for _, kind := range registry.Kinds {
		inherited, upstreams := p.inherited[string(kind)], slices.Clone(p.Registries[kind])
		upstreams = slices.DeleteFunc(upstreams, func(address string) bool { return slices.Contains(inherited.Upstream, address) })
		if len(upstreams) == 0 {
			continue
		} else if inherited.Upstream != nil {
			upstreams = inheriting(upstreams)
		}
		text += fmt.Sprintf("\n[profile.%s.gateway.registry.%s]\nupstream = %s\n", p.Name, kind, settings.Inline(upstreams))
		if kind.HasDates() && inherited.MinAge == 0 {
			text += fmt.Sprintf("min_age = %q\n", minAge)
		}
	}
	return text
}

// cargoIndexes reads the names of the folders in which Cargo keeps the indexes that it has used.
func cargoIndexes(string) (addresses []string) {
	dir := filepath.Join(cmp.Or(os.Getenv("CARGO_HOME"), xdg.Expand("~/.cargo")), "registry/index")
	for _, name := range present(dir, []string{"*-*/config.json"}) {
		if folder := filepath.Dir(name); !fsutil.Exists(filepath.Join(dir, folder, ".git")) {
			addresses = append(addresses, "https://"+folder[:strings.LastIndex(folder, "-")])
			settings, _ := os.ReadFile(filepath.Join(dir, name)) // with this file, Cargo does not ask the index where the archives are
			for _, host := range registry.Cargo.Storage(settings) {
				addresses = append(addresses, "https://"+host)
			}
		}
	}
	return addresses
}

// mavenCentral reads the POM from which all inherit, in the user's Maven.
func mavenCentral(project string) (addresses []string) {
	program := sandbox.LookPath("mvn", trust.SearchPath(sandbox.UserPath, project))
	dir := filepath.Join(fsutil.Real(program), "../..")
	for _, name := range present(dir, []string{"lib/maven-model-builder*.jar"}) {
		if jar, err := zip.OpenReader(filepath.Join(dir, name)); err == nil {
			pom, _ := fs.ReadFile(jar, "org/apache/maven/model/pom-4.0.0.xml") // a later Maven may have none
			addresses = append(addresses, tool{address: `<url>\s*` + urlGroup}.addresses(pom)...)
			jar.Close()
		}
	}
	return addresses
}
