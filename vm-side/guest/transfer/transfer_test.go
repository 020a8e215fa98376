package transfer

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/archive"
	"qubicle/vm-side/git/gittest"
)

func write(t *testing.T, path, content string) {
	gittest.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	gittest.Must(t, os.WriteFile(path, []byte(content), 0o600))
}

func checkContent(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s has %q (%v), want %q", path, got, err, want)
	}
}

func checkError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

// sent returns the archive of a folder top that holds the file f and a link to it.
func sent(t *testing.T) *bytes.Buffer {
	var packed bytes.Buffer
	gittest.Must(t, archive.Write(&packed, func(out *archive.Writer) error {
		return errors.Join(
			out.Add(&archive.Header{Name: "top", Typeflag: archive.Folder}, nil),
			out.Add(&archive.Header{Name: "top/f", Typeflag: archive.File, Size: 3, Mode: 0o600}, strings.NewReader("new")),
			out.Add(&archive.Header{Name: "top/link", Typeflag: archive.Symlink, Linkname: "f"}, nil))
	}))
	return &packed
}

func TestCopyInPlacesAFolderAsCpDoes(t *testing.T) {
	for destination, want := range map[string]string{"": "top", "/renamed": "renamed", "/made/": "made/top"} {
		dir := t.TempDir()
		write(t, dir+"/top/f", "older")
		gittest.Must(t, CopyIn(dir+destination, []string{t.TempDir(), dir}, sent(t)))
		checkContent(t, dir+"/"+want+"/link", "new")
	}
}

func TestCopyInRefusals(t *testing.T) {
	dir, other := t.TempDir(), t.TempDir()
	gittest.Must(t, os.Symlink(other, dir+"/out"))
	checkError(t, CopyIn(dir+"/out", []string{dir}, sent(t)), "is outside the run's workspace")
	cut := sent(t)
	cut.Truncate(512)
	checkError(t, CopyIn(dir, []string{dir}, cut), "cut short")
}

func TestCopyOutOnlyDescribesLinksAndSpecialFiles(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/f", "abc")
	gittest.Must(t, errors.Join(os.Symlink("f", dir+"/l"), syscall.Mkfifo(dir+"/p", 0o600)))
	var packed bytes.Buffer
	gittest.Must(t, CopyOut(dir, &packed))
	reader := archive.NewReader(&packed, archive.Unlimited)
	for _, want := range []archive.Header{
		{Name: ".", Typeflag: archive.Folder}, {Name: "f", Typeflag: archive.File, Size: 3},
		{Name: "l", Typeflag: archive.Symlink}, {Name: "p", Typeflag: archive.Special},
	} {
		got, err := reader.Next()
		gittest.Must(t, err)
		if got.Name != want.Name || got.Typeflag != want.Typeflag || got.Size != want.Size {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func newKept(t *testing.T) Kept {
	return Kept{Home: t.TempDir(), Paths: exact.List{"notes", "missing"}, StampFile: t.TempDir() + "/stamp"}
}

func TestKeptFilesComeBackWithTheirTimes(t *testing.T) {
	from, to, modified := newKept(t), newKept(t), time.Unix(1_000_000_000, 500)
	write(t, from.Home+"/notes/deep/f", "kept")
	write(t, from.Home+"/other", "not kept")
	gittest.Must(t, errors.Join(os.Symlink("deep", from.Home+"/notes/link"), os.Chtimes(from.Home+"/notes/deep/f", modified, modified)))
	var saved, again bytes.Buffer
	gittest.Must(t, errors.Join(from.Save(&saved), from.Save(&again)))
	if again.Len() > 0 {
		t.Error("unchanged files were saved again")
	}
	gittest.Must(t, to.Restore(&saved))
	checkContent(t, to.Home+"/notes/deep/f", "kept")
	info, err := os.Stat(to.Home + "/notes/deep/f")
	gittest.Must(t, err)
	top, _ := filepath.Glob(to.Home + "/*")
	notes, _ := filepath.Glob(to.Home + "/notes/*")
	if !info.ModTime().Equal(modified) || len(top) != 1 || len(notes) != 1 {
		t.Errorf("got the time %v, and the paths %q and %q", info.ModTime(), top, notes)
	}
}

func TestRestoreRefusals(t *testing.T) {
	const notKept = "which is not a file below a path in keep"
	for _, c := range []struct {
		header archive.Header
		want   string
	}{
		{archive.Header{Name: "notes", Typeflag: archive.Symlink, Linkname: "/"}, notKept},
		{archive.Header{Name: "notes/../.bashrc"}, notKept},
		{archive.Header{Name: "notes/f", Size: runproto.MaxKept + 1}, "it holds more than 256 MiB"},
		{archive.Header{Name: "notes/f"}, "cut short"},
	} {
		var saved bytes.Buffer
		compressed := gzip.NewWriter(&saved)
		_ = archive.Write(compressed, func(out *archive.Writer) error { // the archive is meant to have no end
			return errors.Join(out.Add(&c.header, nil), errors.ErrUnsupported)
		})
		gittest.Must(t, compressed.Close())
		checkError(t, newKept(t).Restore(&saved), c.want)
	}
}
