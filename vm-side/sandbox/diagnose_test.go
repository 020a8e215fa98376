package sandbox

import (
	"regexp"
	"strings"
	"testing"
)

func TestTheAppArmorProfileCoversOnlyOurPrograms(t *testing.T) {
	profile, err := AppArmorProfile("/usr/local/bin")
	if attached := regexp.MustCompile(`(?m)^profile \S+ (/\S+)`).FindAllStringSubmatch(profile, -1); err != nil || len(attached) != 1 || attached[0][1] != "/usr/local/bin/qubicle{,-guest}" {
		t.Errorf("got %q, %v", attached, err)
	}
	if _, err := AppArmorProfile("/opt/*"); err == nil || !strings.Contains(err.Error(), "as a pattern") {
		t.Errorf("got %v", err)
	}
}

func TestEachBlockGetsItsCure(t *testing.T) {
	for _, c := range []struct{ said, setting, cure string }{
		{"bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", "kernel.apparmor_restrict_unprivileged_userns=1", "apparmor_parser"},
		{"bwrap: setting up uid map: Permission denied", "kernel.apparmor_restrict_unprivileged_userns=1", "apparmor_parser"},
		{"bwrap: No permissions to create new namespace", "kernel.unprivileged_userns_clone=0", "unprivileged_userns_clone=1"},
		{"bwrap: Creating new namespace failed", "user.max_user_namespaces=0", "max_user_namespaces=15000"},
		{"bwrap: Can't mount proc on /proc: Operation not permitted", "", "unmask"},
		{"bwrap: Can't find source path /x", "user.max_user_namespaces=0", "sandbox: bwrap: Can't find"},
	} {
		err := diagnoseWith(c.said, func(name string) string { return strings.TrimPrefix(c.setting, name+"=") })
		if !strings.Contains(err.Error(), c.cure) {
			t.Errorf("%s with %s: %v", c.said, c.setting, err)
		}
	}
}
