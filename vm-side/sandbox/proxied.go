package sandbox

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/folders"
)

// Proxied has the settings that a program announces on its stderr, where they fail the tests that
// compare a child's output. Init makes them only if it has no silent way to the same end.
type Proxied struct {
	// Env and JavaOptions lead to the proxy, as redirection does.
	Env         []string `json:"env,omitempty"`
	JavaOptions []string `json:"java_options,omitempty"`
	// JavaTrust is the path of a trust store for the JVM, which a mount can put beside its own.
	JavaTrust string `json:"java_trust,omitempty"`
	// Project is the workspace, in which git would take such a mount for a change.
	Project exact.String `json:"project,omitempty"`
}

const javaVariable = "JAVA_TOOL_OPTIONS"

// apply makes the settings. The job's own variables win. mayMount is false for root, whose package
// manager replaces the files.
func (p Proxied) apply(redirected, mayMount bool) error {
	var env, options []string
	if !redirected {
		env = slices.DeleteFunc(p.Env, func(entry string) bool {
			name, _, _ := strings.Cut(entry, "=")
			_, isSet := os.LookupEnv(name)
			return isSet
		})
		options = p.JavaOptions
	}
	if p.JavaTrust != "" && (!redirected || !mayMount || !p.addJavaTrust()) {
		options = append(options, "-Djavax.net.ssl.trustStore="+p.JavaTrust)
	}
	if options != nil { // the JVM takes the last of an option's values
		env = append(env, javaVariable+"="+strings.TrimSpace(strings.Join(options, " ")+" "+os.Getenv(javaVariable)))
	}
	return setEnv(env)
}

// addJavaTrust reports whether there is a JVM, and all that javaFolders finds now read JavaTrust.
func (p Proxied) addJavaTrust() bool {
	java, _ := exec.LookPath("java") // there may be none
	programs := []string{java}
	if home := os.Getenv("JAVA_HOME"); home != "" {
		programs = append(programs, home+"/bin/java")
	}
	dirs := javaFolders(programs...)
	inProject := func(dir string) bool { return fsutil.Within(dir, fsutil.Real(string(p.Project))) }
	fails := func(dir string) bool { // jssecacerts comes before cacerts, which jlink would copy into what it builds
		own := ownFolder + "/java" + dir
		return os.MkdirAll(own, 0o755) != nil || os.Symlink(p.JavaTrust, own+"/jssecacerts") != nil ||
			folders.CopyAll(dir, own) != nil || unix.Mount(own, dir, "", unix.MS_BIND, "") != nil
	}
	return len(dirs) > 0 && !slices.ContainsFunc(dirs, inProject) && !slices.ContainsFunc(dirs, fails)
}

// javaFolders returns the folders with the trust stores of these programs, and of the versions that are installed
// beside them. It returns none if a program has no store near it, as a version manager's script has not.
func javaFolders(programs ...string) (dirs []string) {
	for _, java := range programs {
		if !fsutil.Exists(java) {
			continue
		}
		home, found := strings.TrimSuffix(filepath.Dir(filepath.Dir(fsutil.Real(java))), "/jre"), len(dirs)
		versions, _ := os.ReadDir(filepath.Dir(home)) // none is then found
		for _, version := range versions {
			for _, name := range []string{"lib/security", "jre/lib/security"} {
				if dir := filepath.Join(filepath.Dir(home), version.Name(), name); fsutil.Exists(dir + "/cacerts") {
					dirs = append(dirs, fsutil.Real(dir))
				}
			}
		}
		if len(dirs) == found {
			return nil
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}
