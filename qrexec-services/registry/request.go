// Package registry knows the requests with which packages are installed, and the replies that list their versions.
package registry

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"qubicle/internal/pattern"
)

// Kind is an ecosystem.
type Kind string

// The kinds of registry.
const (
	Npm   Kind = "npm"
	PyPI  Kind = "pypi"
	Go    Kind = "go"
	Cargo Kind = "cargo"
	Maven Kind = "maven"
)

// Kinds lists them all.
var Kinds = []Kind{Npm, PyPI, Go, Cargo, Maven}

// HasDates reports whether its index says when each version was published, which min_age needs.
func (k Kind) HasDates() bool { return k == Npm || k == PyPI }

// Request is one that installing needs.
type Request struct {
	// Name is the package, if the request is about one.
	Name string
	// Version is set for npm and PyPI, if the request is about one version.
	Version string
	// File is the name of an archive. It is empty for a page about packages.
	File string
	// IsIndex is set for a page that lists versions, or says where the archives are.
	IsIndex bool
}

// maxPath bounds what a guest can say in one request.
const maxPath = 400

const (
	word    = `[A-Za-z0-9_][A-Za-z0-9._+!~-]*`
	npmName = `(?P<name>(?:@[A-Za-z0-9._~-]+/)?[A-Za-z0-9][A-Za-z0-9._~-]*)`
	version = `(?P<version>[0-9][A-Za-z0-9.+!_-]*)`
	module  = `(?P<name>[a-z0-9][a-z0-9-]*\.[a-z0-9.-]+(?:/[A-Za-z0-9_!~-][A-Za-z0-9._!~+-]*)*)`
	folders = `(?:[A-Za-z0-9_+][A-Za-z0-9._+!-]*/){0,8}`
)

// grammars has the paths below a registry's Base. The first that matches counts.
var grammars = sync.OnceValue(func() map[Kind][]*regexp.Regexp {
	compiled := map[Kind][]*regexp.Regexp{}
	for kind, paths := range map[Kind][]string{
		Npm: {
			`(?P<index>` + npmName + `)`,
			npmName + `/-/(?:@[A-Za-z0-9._~-]+/)?(?P<file>` + word + `\.tgz)`,
			npmName + `/(?P<version>` + word + `)`,
			`download/` + npmName + `/` + version + `/(?P<file>[0-9a-f]{40,64})`,
			`-/npm/v1/keys`,
		},
		PyPI: {
			folders + `(?P<file>(?P<name>[A-Za-z0-9][A-Za-z0-9._]*)-` + `(?P<version>[0-9][A-Za-z0-9.+!_]*)-` + word + `\.whl)(?:\.metadata)?`,
			folders + `(?P<file>(?P<name>` + word + `)-` + version + `\.(?:tar\.gz|tar\.bz2|tgz|zip))(?:\.metadata)?`,
			`(?:\+?simple/)?(?P<index>(?P<name>` + word + `))`,
			`pypi/(?P<name>` + word + `)/` + version + `/json`,
		},
		Go: {
			module + `/(?:@latest|@v/list|@v/` + word + `\.(?:info|mod))`,
			module + `/@v/(?P<file>` + word + `\.zip)`,
			`(?:sumdb/[a-z0-9.-]+/)?(?:supported|latest|lookup/` + module + `@` + word + `|tile/[0-9]{1,2}/[0-9]{1,2}(?:/x?[0-9]{3}){1,6}(?:\.p/[0-9]{1,3})?)`,
		},
		Cargo: {
			`(?:index/)?(?P<index>config\.json)`,
			`(?:index/)?(?:1|2|3/[a-z0-9_]|[a-z0-9_-]{2}/[a-z0-9_-]{2})/(?P<name>[a-z0-9_-]+)`,
			`(?:[a-z0-9_-]+/){0,5}crates/(?P<name>[A-Za-z0-9_-]+)/[0-9][A-Za-z0-9.+-]*/(?P<file>download)`,
			folders + `(?P<file>` + word + `\.crate)`,
		},
		Maven: {
			`(?:` + word + `/)+maven-metadata\.xml(?:\.(?:sha1|sha256|sha512|md5))?`,
			`(?:` + word + `/)+(?P<name>` + word + `)/` + word + `/(?P<file>` + word + `)`,
		},
	} {
		for _, path := range paths {
			compiled[kind] = append(compiled[kind], regexp.MustCompile(`^(?:`+path+`)$`))
		}
	}
	return compiled
})

// Base returns the segments of an upstream's path below which all of the registry lies. The
// address that people give a client names only its index, and the archives are beside that.
func (k Kind) Base(segments []string) []string {
	if last := len(segments) - 1; last >= 0 && slices.Contains(map[Kind][]string{PyPI: {"simple", "+simple"}, Cargo: {"index"}}[k], segments[last]) {
		return segments[:last]
	}
	return segments
}

// Parse reads the decoded segments of a path below the Base.
func (k Kind) Parse(untrustedSegments []string) (_ Request, isInstalling bool) {
	untrustedPath := strings.Join(untrustedSegments, "/")
	hasSlash := func(segment string) bool { return strings.Contains(segment, "/") }
	if i := slices.IndexFunc(untrustedSegments, hasSlash); len(untrustedPath) > maxPath || i >= 0 && (k != Npm || untrustedSegments[i][0] != '@') {
		return Request{}, false
	}
	for _, grammar := range grammars()[k] {
		if match := grammar.FindStringSubmatch(untrustedPath); match != nil {
			group := func(name string) string { return append([]string{""}, match...)[grammar.SubexpIndex(name)+1] }
			return k.complete(Request{Name: group("name"), Version: group("version"), File: group("file"), IsIndex: group("index") != ""})
		}
	}
	return Request{}, false
}

// complete checks what a regular expression cannot.
func (k Kind) complete(r Request) (_ Request, isValid bool) {
	isValid = true
	switch {
	case k == Npm && r.Version == "" && r.File != "":
		r.Version, isValid = strings.CutPrefix(strings.TrimSuffix(r.File, ".tgz"), path.Base(r.Name)+"-")
	case k == Maven && r.File != "":
		isValid = strings.HasPrefix(r.File, r.Name+"-")
	}
	r.Name = k.Normal(r.Name)
	return r, isValid
}

var (
	separators = pattern.Lazy(`[-_.]+`)
	goCapital  = pattern.Lazy(`![a-z]`)
)

// Normal returns the one spelling of a package's name.
func (k Kind) Normal(name string) string {
	switch k {
	case PyPI:
		return strings.ToLower(separators().ReplaceAllString(name, "-"))
	case Go:
		return goCapital().ReplaceAllStringFunc(name, func(escape string) string { return strings.ToUpper(escape[1:]) })
	}
	return name
}

var linkedHost = pattern.Lazy(`(?:"dl":\s*"https://([A-Za-z0-9.:-]+)[/"]|(?:href=|"url":\s*)"https://([A-Za-z0-9.:-]+)/[^"#]*\.(?:whl|tar\.gz|zip)["#?])`)

// Storage returns the hosts on which an index says that its archives are. npm's index repeats what
// publishers have written, and so names none.
func (k Kind) Storage(index []byte) (hosts []string) {
	for match := linkedHost().FindSubmatchIndex(index); k != Npm && match != nil && len(hosts) < 4; match = linkedHost().FindSubmatchIndex(index) {
		if host := string(linkedHost().Expand(nil, []byte("$1$2"), index, match)); !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
		index = index[match[1]:]
	}
	return hosts
}
