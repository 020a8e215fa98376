package container

import (
	"encoding/csv"
	"slices"
	"strings"
	"testing"

	"qubicle/vm-side/git/gittest"
	"qubicle/vm-side/sandbox"
)

func TestMountOption(t *testing.T) {
	dir := gittest.Isolate(t)
	gittest.Shell(t, dir, "touch file")
	const odd = `/a",rw,"b`
	for mount, want := range map[sandbox.Mount][]string{
		{Kind: sandbox.ReadOnly, Source: odd, Target: "/t"}: {"type=bind", "dst=/t", "src=" + odd, "ro"},
		{Kind: sandbox.Writable, Source: "/s", Target: odd}: {"type=bind", "dst=" + odd, "src=/s"},
		{Kind: sandbox.Hidden, Target: dir + "/file"}:       {"type=bind", "dst=" + dir + "/file", "src=/dev/null", "ro"},
		{Kind: sandbox.Hidden, Target: dir}:                 {"type=tmpfs", "dst=" + dir, "tmpfs-mode=777", "notmpcopyup"},
		{Kind: sandbox.Scratch, Target: "/t"}:               {"type=tmpfs", "dst=/t", "tmpfs-mode=777", "notmpcopyup"},
	} {
		value, isMount := strings.CutPrefix(Engine{}.mountOption(mount), "--mount=")
		if got, err := csv.NewReader(strings.NewReader(value)).Read(); !isMount || err != nil || !slices.Equal(got, want) {
			t.Errorf("%+v: got %q, %v; want %q", mount, got, err, want)
		}
	}
}

func TestAnUnusableRootFolderNamesTheCause(t *testing.T) {
	dir := gittest.Isolate(t)
	gittest.Shell(t, dir, "touch image.tar")
	for name, want := range map[string]string{"/image.tar": "not a directory", "/absent": "no such file or directory"} {
		_, err := Engine{}.Find(t.Context(), dir+name)
		gittest.WantError(t, err, want)
	}
}
