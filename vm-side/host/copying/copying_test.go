package copying

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/gittest"
)

var limits = runproto.Limits{Size: 1 << 20, Files: 10}

// inProject enters a new repository, and returns its path.
func inProject(t *testing.T, script string) string {
	dir := gittest.Isolate(t)
	t.Setenv("TMPDIR", t.TempDir())
	t.Chdir(dir)
	gittest.Shell(t, dir, "git init -q; "+script)
	return dir
}

// pack makes a tar. A name ends in / for a folder, and in @ for a link.
func pack(t *testing.T, names string) *bytes.Buffer {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for name := range strings.SplitSeq(names, " ") {
		header := tar.Header{Name: strings.TrimRight(name, "/@"), Typeflag: tar.TypeReg, Mode: 0o4755}
		switch name[len(name)-1] {
		case '/':
			header.Typeflag = tar.TypeDir
		case '@':
			header.Typeflag, header.Linkname = tar.TypeSymlink, ".."
		}
		gittest.Must(t, w.WriteHeader(&header))
	}
	gittest.Must(t, w.Close())
	return &packed
}

func TestRefusedDestinations(t *testing.T) {
	root := inProject(t, "mkdir node_modules; touch taken; ln -s .git innocent")
	for typed, want := range map[string]string{
		"taken":            "neither overwrites nor merges",
		"absent/new":       "there is no folder absent",
		"innocent/new":     "part of a git repository",
		".envrc":           "is a held name",
		".env.local":       "take their variables from it",
		"node_modules/new": "load their dependencies from there",
	} {
		_, err := FindDestination(t.Context(), typed, root)
		gittest.WantError(t, err, want)
	}
}

func TestReceiveTakesAllOrNothing(t *testing.T) {
	root := inProject(t, "")
	d, err := FindDestination(t.Context(), "out", root)
	gittest.Must(t, err)
	for names, want := range map[string]string{
		"other":                    "more than one file or folder",
		"./ ./":                    "more than one file or folder",
		"./ ../escaped":            "no valid path",
		"./ .git/":                 "is a git repository",
		"./ link@":                 "is a link or a special file",
		"./ a\u202eb":              "control character",
		"./ good .envrc":           "is a held name",
		"./ objects/ refs/ HEAD":   "bare git repository",
		"./ a b c d e f g h i j k": "more than 10 files",
	} {
		gittest.WantError(t, d.Receive(pack(t, names), limits), want)
	}
	gittest.WantError(t, d.Receive(io.LimitReader(pack(t, "./ a b"), 1024), limits), "cut short")
	gittest.Must(t, d.Receive(pack(t, "./ a/ a/tool"), limits))
	gittest.WantError(t, d.Receive(pack(t, "."), limits), "file exists")
	if got := gittest.Shell(t, root, "ls -A; find out -type f -perm -100 ! -perm -4000"); got != ".git\nout\nout/a/tool" {
		t.Errorf("the project holds\n%s", got)
	}
}

func TestSendLeavesPrivateFilesOutAndFollowsNoLink(t *testing.T) {
	root := inProject(t, "mkdir in; echo text >in/file; echo secret >in/key; chmod 755 in; chmod 644 in/file; chmod 600 in/key; ln -s key in/link; ln -s in typed")
	source, err := FindSource("typed")
	gittest.Must(t, err)
	var sent bytes.Buffer
	leftOut, err := source.Send(&sent, limits)
	gittest.Must(t, errors.Join(err, os.WriteFile("sent.tar", sent.Bytes(), 0o600)))
	if got := gittest.Shell(t, root, "tar tf sent.tar | grep /.; tar xOf sent.tar"); got != "typed/file\ntyped/link\ntext" || !slices.Equal(leftOut, []string{root + "/in/key"}) {
		t.Errorf("sent %q and left out %q", got, leftOut)
	}
	_, err = source.Send(io.Discard, runproto.Limits{Size: 1 << 20, Files: 1})
	gittest.WantError(t, err, "more than 1 files")
	gittest.Must(t, syscall.Mkfifo("in/pipe", 0o644))
	_, err = source.Send(io.Discard, limits)
	gittest.WantError(t, err, "is not a file, a folder or a link")
}
