package sandbox

import (
	"strings"
	"testing"
)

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
