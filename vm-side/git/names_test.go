package git

import (
	"encoding/hex"
	"path/filepath"
	"strings"
	"testing"
)

func TestSafePathAgreesWithFsck(t *testing.T) {
	for _, name := range []string{
		".git", ".GIT", "git~1", ".git.", ".git ", ".git::$INDEX_ALLOCATION", ".g\u200cit", `a\.git`, "..", ".", ".gitmodules", "GITMOD~1",
		".github", "git", "git~2", ".git2", "a b", `a\b`, "a:b", "...", "\xff",
	} {
		store, err := CreateStore(t.Context(), t.TempDir(), SHA1)
		if err != nil {
			t.Fatal(err)
		}
		blob, _ := store.Filter("target", "hash-object", "-w", "--stdin")
		id, _ := hex.DecodeString(blob)
		if _, err := store.Filter("120000 "+name+"\x00"+string(id), "hash-object", "-w", "--literally", "-t", "tree", "--stdin"); err != nil {
			t.Fatal(err)
		}
		if _, err := store.Output("fsck", "--strict"); SafePath(name, Symlink) != (err == nil) {
			t.Errorf("%q: SafePath says %t, and fsck: %v", name, SafePath(name, Symlink), err)
		}
	}
}

func FuzzSafePathsStayInside(f *testing.F) {
	for _, seed := range []string{"a/b", "a/../b", "/a", "a//b", "a/.Git/b", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, path string) {
		if SafePath(path, File) && (!filepath.IsLocal(path) || filepath.Clean(path) != path || strings.Contains(strings.ToLower("/"+path+"/"), "/.git/")) {
			t.Errorf("%q passed", path)
		}
	})
}
