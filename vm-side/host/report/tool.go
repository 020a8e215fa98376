package report

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/pathlist"
	"qubicle/internal/pattern"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/sandbox/scratch"
)

// ShowInTool shows the typed paths of a diff, or all, in the user's git difftool. An editor may load
// what lies beside a file, so it gets one pair of plain files at a time, and never a held one.
func ShowInTool(ctx context.Context, run *store.Run, diff review.Diff, typed []string, say Say) error {
	diff, changed, err := Narrow(diff, run, typed, say)
	if err != nil || !changed {
		return err
	}
	r, err := Of(ctx, run)
	if err == nil {
		err = run.RecordReading(func(*store.Reading) {}) // from now on apply takes only what was shown
	}
	if err != nil {
		return err
	}
	var held []string
	shown := map[string]bool{}
	for _, c := range diff.Changes() {
		switch {
		case err != nil || !diff.Covers(c.Path):
		case slices.ContainsFunc(r.Findings, func(f review.Finding) bool { return f.Level == review.Held && string(f.Path) == c.Path }):
			held = append(held, c.Path)
		default:
			say("%s%s", untrusted.Name(c.Path), describeModes(c))
			err = showPair(ctx, run, c)
			shown[c.Path] = err == nil
		}
	}
	if len(held) > 0 && err == nil {
		say("held files are not opened in a tool; qubicle diff %s -- PATH shows them:%s", run.ID, pathlist.Of(held))
	}
	return errors.Join(err, run.RecordReading(func(r *store.Reading) { r.Saw(diff.Changes(), func(path string) bool { return shown[path] }) }))
}

// describeModes says what the tool cannot show.
func describeModes(c git.Change) string {
	kinds := map[git.Mode]string{git.Absent: "nothing", git.File: "a file", git.Executable: "an executable file", git.Symlink: "a link"}
	if c.OldMode == c.NewMode && c.NewMode != git.Symlink {
		return ""
	}
	return fmt.Sprintf(" (was %s, is %s)", kinds[c.OldMode], kinds[c.NewMode])
}

func showPair(ctx context.Context, run *store.Run, c git.Change) error {
	folder, err := scratch.New()
	if err != nil {
		return err
	}
	defer folder.Remove()
	// The name keeps its extension, for the tool's colours, and loses all that could mean something to a shell or an editor.
	name := "file-" + unusual().ReplaceAllString(path.Base(c.Path), "_")
	name = name[max(0, len(name)-200):]
	files := []string{folder.Path("old/" + name), folder.Path("new/" + name)}
	for i, side := range []git.Entry{c.Old(), c.New()} {
		if err := writeSide(run.Store(ctx), side, files[i]); err != nil {
			return err
		}
	}
	cmd := exec.CommandContext(ctx, "git", "difftool", "--no-prompt", "--no-index", "--", files[0], files[1])
	cmd.Dir = folder.Path("")
	if run.Repository != "" && fsutil.Exists(string(run.Repository)) { // whose configuration may name the tool
		cmd.Env = append(os.Environ(), "GIT_DIR="+string(run.Repository))
	}
	if err := terminal.Run(cmd); err != nil && cmd.ProcessState.ExitCode() != 1 { // which says that the files differ
		return failure.Hint(fmt.Errorf("git difftool failed: %w", err), "git config diff.tool names the tool")
	}
	return nil
}

var unusual = pattern.Lazy(`[^\w.-]`)

// writeSide writes a file, or the target of a link, as a file that nobody can run.
func writeSide(objects git.Store, e git.Entry, to string) error {
	if err := os.Mkdir(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return err
	}
	if e.Mode != git.Absent {
		err = objects.Blobs([]string{e.ID}, func(_ int, content io.Reader) error {
			_, err := io.Copy(f, content)
			return err
		})
	}
	return errors.Join(err, f.Close())
}
