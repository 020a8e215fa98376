package folders

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qubicle/vm-side/git/snapshot"
)

func TestListPublic(t *testing.T) {
	dir := t.TempDir()
	for _, name := range strings.Fields("a/index.js a/.env .cache/build .ssh/config .ssh/other") {
		path := filepath.Join(dir, "deps", name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, nil, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	root, err := snapshot.OpenFolder(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	for _, c := range []struct{ named, files, leftOut string }{
		{"", "deps/a/index.js", "deps/.cache deps/.ssh deps/a/.env"},
		{"deps/a/.env", "deps/a/.env deps/a/index.js", "deps/.cache deps/.ssh"},
		// A file that is named in a private folder does not bring its neighbours.
		{"deps/.ssh/config", "deps/.ssh/config deps/a/index.js", "deps/.cache deps/.ssh/other deps/a/.env"},
	} {
		entries, leftOut, err := ListPublic(root, "deps", new(Unlimited), strings.Fields(c.named))
		var files []string
		for _, e := range entries {
			if !e.IsFolder() {
				files = append(files, e.Path)
			}
		}
		slices.Sort(files)
		slices.Sort(leftOut)
		if err != nil || strings.Join(files, " ") != c.files || strings.Join(leftOut, " ") != c.leftOut {
			t.Errorf("naming %q lists %q and leaves out %q: %v", c.named, files, leftOut, err)
		}
	}
}
