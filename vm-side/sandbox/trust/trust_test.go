package trust

import (
	"os"
	"testing"

	"qubicle/internal/fsutil"
	"qubicle/vm-side/git/gittest"
)

func TestMarks(t *testing.T) {
	dir := gittest.Isolate(t)
	gittest.Shell(t, dir, "mkdir -p planted/sub own packages/p; ln -s planted link")
	gittest.Must(t, fsutil.Touch(markFile(dir+"/planted")))
	gittest.Must(t, fsutil.Touch(markFile(dir+"/packages/")))
	for name, culprit := range map[string]string{"planted": "planted", "planted/sub": "planted", "link/sub": "planted", "packages/p": "packages/p"} {
		gittest.WantError(t, Check(dir+"/"+name), ErrPlanted.Error()+" "+dir+"/"+culprit+"\n")
	}
	for _, name := range []string{"own", "packages", "packages/absent"} {
		gittest.Must(t, Check(dir+"/"+name))
	}
}

func TestAGrantCoversAllButProtectedPaths(t *testing.T) {
	dir := gittest.Isolate(t)
	gittest.Shell(t, dir, "mkdir -p .git sub/.git/hooks .github su new/.git; touch .git/config sub/file")
	file := stateDir() + "/running/a.json"
	gittest.Must(t, fsutil.Touch(file))
	gittest.Must(t, os.WriteFile(file, []byte(`{"root": "`+dir+`", "protected": [".git", "sub/.git"]}`), 0o600))
	for _, name := range []string{"", "/.git", "/.git/config", "/sub", "/sub/.git/hooks", "-sibling/.git", "/absent"} {
		gittest.Must(t, Check(dir+name))
	}
	for _, name := range []string{"/.github", "/sub/file", "/su", "/new/.git"} {
		gittest.WantError(t, Check(dir+name), "run: rm "+file)
	}
	gittest.Must(t, os.Remove(file))
	gittest.Must(t, Check(dir+"/new/.git"))
}

func TestADamagedGrantIsARefusal(t *testing.T) {
	dir := gittest.Isolate(t)
	gittest.Must(t, os.MkdirAll(stateDir()+"/running", 0o700))
	gittest.Shell(t, stateDir()+"/running", "echo '{' >a.json")
	gittest.WantError(t, Check(dir), "a.json is damaged")
}

func TestAProjectThatCommandsChangeTaintsLinksAndPrograms(t *testing.T) {
	dir := gittest.Isolate(t)
	gittest.Shell(t, dir, "mkdir -p p/bin other; ln -s ../other p/out; ln -s bin p/in; ln -s p/bin alias")
	gittest.Must(t, CheckLinks(dir+"/p/out"))
	gittest.Must(t, MarkProject(dir+"/p"))
	gittest.Must(t, CheckLinks(dir+"/p/in"))
	gittest.WantError(t, CheckLinks(dir+"/p/out/file"), "leads out of the project")
	for path, want := range map[string]string{
		dir + "/p/bin:" + dir + "/alias:.::" + dir + "/other": dir + "/other",
		dir + "/next/bin": "/usr/bin:/bin",
	} {
		if got := SearchPath(path, dir+"/next"); got != want {
			t.Errorf("%s became %s, want %s", path, got, want)
		}
	}
}
