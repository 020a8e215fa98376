package trust

import (
	"os"
	"testing"

	"qubicle/internal/exact"
	"qubicle/vm-side/git/gittest"
)

func TestMarks(t *testing.T) {
	dir := gittest.Isolate(t)
	gittest.Shell(t, dir, "mkdir -p planted/sub own packages/p; ln -s planted link")
	gittest.Must(t, Mark(dir+"/planted"))
	gittest.Must(t, MarkContents(dir+"/packages"))
	for name, culprit := range map[string]string{"planted": "planted", "planted/sub": "planted", "link/sub": "planted", "packages/p": "packages/p"} {
		gittest.WantError(t, Check(dir+"/"+name), ErrPlanted.Error()+" "+dir+"/"+culprit+"\n")
	}
	for _, name := range []string{"own", "packages", "packages/absent"} {
		gittest.Must(t, Check(dir+"/"+name))
	}
}

func TestAGrantCoversAllButProtectedPaths(t *testing.T) {
	dir := gittest.Isolate(t)
	grant := &Grant{Root: exact.String(dir), Protected: exact.List{"sub/.git", ".git"}}
	gittest.Must(t, grant.Save())
	for _, name := range []string{"", "/.git", "/.git/config", "/sub", "/sub/.git/hooks", "-sibling/.git"} {
		gittest.Must(t, Check(dir+name))
	}
	for _, name := range []string{"/.github", "/sub/file", "/su", "/new/.git"} {
		gittest.WantError(t, Check(dir+name), "is still running or was killed")
	}
	gittest.Must(t, grant.Remove())
	gittest.Must(t, Check(dir+"/new/.git"))
}

func TestAGrantIsAbandonedWhenOwnerAndSandboxAreGone(t *testing.T) {
	for name, c := range map[string]struct {
		init      Process
		ownerGone bool
		want      int
	}{
		"owner runs":   {Process{}, false, 0},
		"sandbox runs": {FindProcess(os.Getpid()), true, 0},
		"reused ID":    {Process{os.Getpid(), "earlier"}, true, 1},
	} {
		t.Run(name, func(t *testing.T) {
			dir := gittest.Isolate(t)
			grant := &Grant{Root: exact.String(dir), Init: c.init}
			gittest.Must(t, grant.Save())
			defer grant.lock.Close()
			if c.ownerGone {
				grant.lock.Close()
			}
			if got, err := Abandoned(dir + "/sub"); err != nil || len(got) != c.want {
				t.Errorf("got %v, %v", got, err)
			}
		})
	}
}

func TestADamagedGrantIsARefusal(t *testing.T) {
	dir := gittest.Isolate(t)
	gittest.Must(t, os.MkdirAll(grantDir(), 0o700))
	gittest.Shell(t, grantDir(), "echo '{' >a.json")
	gittest.WantError(t, Check(dir), "a.json is damaged")
}

func TestAFormerGrantStillTaintsLinksAndPrograms(t *testing.T) {
	dir := gittest.Isolate(t)
	gittest.Shell(t, dir, "mkdir -p p/bin other; ln -s ../other p/out; ln -s bin p/in; ln -s p/bin alias")
	gittest.Must(t, CheckLinks(dir+"/p/out"))
	grant := &Grant{Root: exact.String(dir + "/p")}
	gittest.Must(t, grant.Save())
	gittest.Must(t, grant.Remove())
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
