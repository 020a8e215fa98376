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
)

// Proxied has the settings that a program announces on its stderr, where they fail the tests that
// compare a child's output. Init makes them only if it has no silent way to the same end.
type Proxied struct {
	// Env and JavaOptions lead to the proxy, as redirection does.
	Env         []string `json:"env,omitempty"`
	JavaOptions []string `json:"java_options,omitempty"`
	// JavaTrust is the path of a trust store for the JVM, which a mount can put in place of its own.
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
	if p.JavaTrust != "" && (!redirected || !mayMount || !p.replaceJavaTrust()) {
		options = append(options, "-Djavax.net.ssl.trustStore="+p.JavaTrust)
	}
	if options != nil { // the JVM takes the last of an option's values
		env = append(env, javaVariable+"="+strings.TrimSpace(strings.Join(options, " ")+" "+os.Getenv(javaVariable)))
	}
	return setEnv(env)
}

// replaceJavaTrust reports whether there is a JVM, and all that javaStores finds now read JavaTrust.
func (p Proxied) replaceJavaTrust() bool {
	java, _ := exec.LookPath("java") // there may be none
	programs := []string{java}
	if home := os.Getenv("JAVA_HOME"); home != "" {
		programs = append(programs, home+"/bin/java")
	}
	targets := javaStores(programs...)
	inProject := func(path string) bool { return fsutil.Within(path, fsutil.Real(string(p.Project))) }
	fails := func(target string) bool { return unix.Mount(p.JavaTrust, target, "", unix.MS_BIND, "") != nil }
	return len(targets) > 0 && !slices.ContainsFunc(targets, inProject) && !slices.ContainsFunc(targets, fails)
}

// javaStores returns the trust stores of these programs, and of the versions that are installed beside them.
// It returns none if a program has no store near it, as a version manager's script has not. It also returns none
// if a version has jlink and no jmods, because that jlink copies the store into the runtimes that it builds.
func javaStores(programs ...string) (stores []string) {
	for _, java := range programs {
		if !fsutil.Exists(java) {
			continue
		}
		home, found := strings.TrimSuffix(filepath.Dir(filepath.Dir(fsutil.Real(java))), "/jre"), len(stores)
		versions, _ := os.ReadDir(filepath.Dir(home)) // none is then found
		for _, version := range versions {
			dir := filepath.Join(filepath.Dir(home), version.Name())
			if fsutil.Exists(dir+"/bin/jlink") && !fsutil.Exists(dir+"/jmods") {
				return nil
			}
			for _, name := range []string{"lib/security/cacerts", "lib/security/jssecacerts", "jre/lib/security/cacerts"} {
				if store := filepath.Join(dir, name); fsutil.Exists(store) {
					stores = append(stores, fsutil.Real(store))
				}
			}
		}
		if len(stores) == found {
			return nil
		}
	}
	slices.Sort(stores)
	return slices.Compact(stores)
}
