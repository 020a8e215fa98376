package git

import (
	"encoding/hex"
	"path/filepath"
	"strings"
	"testing"
)

func TestSafePathAgreesWithFsck(t *testing.T) {
	const dotGit, link = "hasDotgit:", "gitmodulesSymlink:"
	for name, fsckID := range map[string]string{
		".git": dotGit, ".GIT": dotGit, "git~1": dotGit, ".git.": dotGit, ".git ": dotGit,
		".git::$INDEX_ALLOCATION": dotGit, ".g\u200cit": dotGit, `a\.git`: dotGit,
		"..": "hasDotdot:", ".": "hasDot:", ".gitmodules": link, "GITMOD~1": link,
		".github": "", "git": "", "git~2": "", ".git2": "", "a b": "", `a\b`: "", "a:b": "", "...": "", "\xff": "",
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
		safe := fsckID == ""
		_, err = store.Output("fsck", "--strict")
		if (err == nil) != safe || err != nil && !strings.Contains(err.Error(), fsckID) {
			t.Errorf("%q: fsck says %v, want %q", name, err, fsckID)
		}
		if SafePath(name, Symlink) != safe {
			t.Errorf("%q: SafePath says %t", name, !safe)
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
