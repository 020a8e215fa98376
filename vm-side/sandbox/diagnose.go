package sandbox

import (
	_ "embed"
	"fmt"
	"os"
	"slices"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/syntax"
	"qubicle/internal/untrusted"
)

// Diagnose turns the error output of bubblewrap or Podman into a cause and a cure.
func Diagnose(stderr string) error {
	return diagnoseWith(stderr, func(name string) string {
		value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
		return strings.TrimSpace(string(value))
	})
}

func diagnoseWith(stderr string, sysctl func(name string) string) error {
	mentions := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(stderr, word) })
	}
	failed := fmt.Errorf("cannot start the sandbox: %s", stderr)
	if mentions("mount proc") {
		return failure.Hint(failed,
			"a container around qubicle masks parts of /proc; start it with --security-opt 'unmask=/proc/*', or systempaths=unconfined in Docker")
	}
	if mentions(cannotOverlay) && sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1" {
		return failure.Hint(failed, "%s", appArmorCure)
	}
	if mentions(cannotOverlay) || !mentions("namespace", "uid map", "gid map", "loopback") {
		return failed
	}
	blocked := fmt.Errorf("cannot start the sandbox, because user namespaces are blocked\n%s", stderr)
	switch {
	case sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
		return failure.Hint(blocked, "%s", appArmorCure)
	case sysctl("kernel.unprivileged_userns_clone") == "0":
		return failure.Hint(blocked, "sudo sysctl kernel.unprivileged_userns_clone=1")
	case sysctl("user.max_user_namespaces") == "0":
		return failure.Hint(blocked, "sudo sysctl user.max_user_namespaces=15000")
	}
	return failure.Hint(blocked, "a container or sandbox around qubicle forbids them; run qubicle outside it, or let it create user namespaces")
}

//go:embed apparmor.profile
var appArmorProfile string

// AppArmorProfile returns a profile that lets the programs in dir, and no others, start a sandbox.
func AppArmorProfile(dir string) (string, error) {
	bwrap, err := Bubblewrap()
	if err != nil {
		return "", err
	}
	bwrap = fsutil.Real(bwrap)
	if !(syntax.Alphanumeric + "/._-+").Matches(dir + bwrap) {
		return "", failure.Hint(fmt.Errorf("%s or %s has a character that AppArmor would read as a pattern", untrusted.Name(dir), untrusted.Name(bwrap)), "install into /usr/local/bin")
	}
	return strings.NewReplacer("@DIR@", dir, "@BWRAP@", bwrap).Replace(appArmorProfile), nil
}

const appArmorCure = `AppArmor limits them on this system; install a profile that covers only Qubicle:
  qubicle doctor --apparmor | sudo tee /etc/apparmor.d/qubicle
  sudo apparmor_parser -r /etc/apparmor.d/qubicle`
