package private

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"qubicle/internal/pattern"
)

// secretFolders hold nothing but keys and logins.
var secretFolders = []string{".ssh", ".gnupg", ".aws", ".azure", ".kube", ".password-store", ".secrets"}

// kind is what the name of a file says about it.
type kind int

const (
	ordinary kind = iota
	// suggestive is a name with a word such as "token". Packages use those for code too.
	suggestive
	// secret is a file of keys, passwords, tokens or variables.
	secret
	// settings is a package manager's configuration or receipt, which has a private registry's password.
	settings
	// buildSettings is like settings, but packages also have such a file, and need it.
	buildSettings
	// pem may hold either a private key or a certificate.
	pem
)

// kinds has names in lower case, without a leading dot. Some include the folder that they are in.
var kinds = map[string]kind{
	"envrc": secret, "dev.vars": secret, "netrc": secret, "pgpass": secret, "my.cnf": secret, "htpasswd": secret, "s3cfg": secret,
	"kubeconfig": secret, ".git/config": secret, ".docker/config.json": secret, "containers/auth.json": secret, "gh/hosts.yml": secret,
	"activate.d/env_vars.sh": secret, "conda-meta/state": secret,
	"claude.json": secret, ".codex/auth.json": secret, "opencode/auth.json": secret, "agent/auth.json": secret,

	"npmrc": settings, "yarnrc": settings, "yarnrc.yml": settings, "bunfig.toml": settings,
	"pip.conf": settings, "pypirc": settings, "uv.toml": settings, "uv-receipt.toml": settings, "pipx_metadata.json": settings, "condarc": settings,
	"gemrc": settings, ".bundle/config": settings, "composer/auth.json": settings, ".composer/auth.json": settings, "nuget.config": settings,
	"conf/settings.xml": settings, ".m2/settings.xml": settings, "maven/settings.xml": settings, "settings-security.xml": settings,
	"gradle.properties": buildSettings,
}

var extensions = map[string]kind{
	"keystore": secret, "jks": secret, "p12": secret, "pfx": secret, "p8": secret, "ppk": secret, "kdbx": secret, "keytab": secret,
	"pem": pem, "key": pem, "env": secret, "token": secret, "tfstate": secret,
}

// endings are the last names of the paths in kinds, so that most names need only one look.
var endings = func() map[string]bool {
	last := map[string]bool{}
	for name := range kinds {
		last[filepath.Base(name)] = true
	}
	return last
}()

func kindOf(dir, name string, mode fs.FileMode) kind {
	name, hidden := strings.CutPrefix(withoutBackupSuffix(strings.ToLower(name)), ".")
	if endings[name] {
		if k := max(kinds[name], kinds[strings.ToLower(filepath.Base(dir))+"/"+name]); k != ordinary {
			return k
		}
	}
	stem, extension := name, ""
	if i := strings.LastIndexByte(name, '.'); i >= 0 {
		stem, extension = name[:i], name[i+1:]
	}
	isData := slices.Contains([]string{"json", "toml", "yaml", "yml", "ini", "txt", "conf", "properties"}, extension)
	isBare := extension == "" && (hidden || mode&0o111 == 0) // and no program, such as git-secrets
	switch {
	case name == "go.env", slices.Contains([]string{"example", "sample", "template", "pub"}, extension):
		return ordinary
	case startsWithWord(name, "env") && hidden && slices.Contains([]string{"js", "cjs", "mjs", "ts"}, extension):
		return suggestive
	case hidden && startsWithWord(name, "env"), extension == "" && isSSHKey(name):
		return secret
	case (isData || isBare) && hasSecretWord(stem) && hidden:
		return secret
	case (isData || isBare) && hasSecretWord(stem), extension == "sh" && (stem == "secrets" || stem == "credentials"):
		return suggestive
	}
	return extensions[extension]
}

func startsWithWord(name, word string) bool {
	rest, found := strings.CutPrefix(name, word)
	return found && (rest == "" || isSeparator(rune(rest[0])))
}

func isSeparator(r rune) bool { return r == '.' || r == '-' || r == '_' }

func isSSHKey(name string) bool {
	return slices.ContainsFunc([]string{"id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"}, func(key string) bool { return startsWithWord(name, key) })
}

func hasSecretWord(stem string) bool {
	for word := range strings.FieldsFuncSeq(stem, isSeparator) {
		switch word {
		case "credentials", "creds", "secret", "secrets", "token", "tokens", "password", "passwords", "key", "keys", "apikey", "keystore", "account":
			return true
		}
	}
	return false
}

// withoutBackupSuffix returns the name of the file of which name is a copy.
func withoutBackupSuffix(name string) string {
	name, _, _ = strings.Cut(strings.TrimSuffix(name, "~"), ".backup")
	for _, suffix := range []string{".bak", ".old", ".orig", ".save"} {
		name = strings.TrimSuffix(name, suffix)
	}
	return name
}

func (f Folder) hasSecretName(name string, mode fs.FileMode) bool {
	k := kindOf(f.dir, name, mode)
	if k == ordinary {
		return false
	}
	path := f.dir + "/" + name
	// The administrator has given such a file to every user, and programs may need it. It takes more than a likeness to hide it.
	isShared := f.system && !isOwn(path)
	switch {
	case k == suggestive:
		return !installedPackage().MatchString(path) && (!isShared || strings.Contains(name, "credentials") || strings.Contains(name, "secret"))
	case k == settings && isShared, k == buildSettings && (isShared || installedPackage().MatchString(path)):
		content, whole := read(path)
		return !whole || password().Match(xmlComment().ReplaceAll(content, nil))
	case (k == secret || k == pem) && isTestData(path):
		return false
	case k == pem:
		content, whole := read(path)
		return !whole || bytes.Contains(content, []byte("PRIVATE KEY")) || !isShared && !bytes.Contains(content, []byte("-----BEGIN "))
	}
	return true
}

var (
	password   = pattern.Lazy(`(?i)auth|passw|token|secret|://[^/\s]*@`)
	xmlComment = pattern.Lazy(`(?s)<!--.*?-->`)
	// installedPackage matches up to the folder below which files come from a published package.
	installedPackage = pattern.Lazy(`/(node_modules|site-packages|dist-packages|gems|include|lib/python[0-9.]+|go[0-9.]*/src)/|^/usr/(lib|share)` +
		`|/(registry|repository|caches|install/cache|archive-v[0-9]+)/|@v[0-9]`) // the caches of Cargo, Maven, Gradle, Bun, uv and Go
	testFolder = pattern.Lazy(`/(tests?|test_?data|fixtures|examples)/`)
)

// isTestData reports whether path belongs to the tests of a published package, whose keys are no secret.
func isTestData(path string) bool {
	match := installedPackage().FindStringIndex(path)
	return match != nil && testFolder().MatchString(path[match[1]-1:])
}

func isOwn(path string) bool {
	var stat syscall.Stat_t
	return syscall.Lstat(path, &stat) == nil && int(stat.Uid) == os.Getuid() && stat.Uid != 0
}

// read returns the start of a file, and whether that is all of it.
func read(path string) (content []byte, whole bool) {
	const limit = 1 << 20 // a system's bundle of certificates has a quarter of that
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, false
	}
	defer f.Close()
	content, err = io.ReadAll(io.LimitReader(f, limit))
	return content, err == nil && len(content) < limit
}
