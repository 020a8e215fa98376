package xdg

import "testing"

func TestFolders(t *testing.T) {
	t.Setenv("HOME", "/home/u/")
	t.Setenv("XDG_CONFIG_HOME", "relative")
	t.Setenv("XDG_STATE_HOME", "/state")
	t.Setenv("XDG_CACHE_HOME", "")
	for _, c := range [][2]string{
		{ConfigHome(), "/home/u/.config"},
		{Locks(), "/state/qubicle/locks"},
		{Cache(), "/home/u/.cache/qubicle"},
		{Expand("~"), "/home/u"},
		{Expand("~/a"), "/home/u/a"},
		{Expand("~other/a"), "~other/a"},
		{Expand("/a/~"), "/a/~"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}
