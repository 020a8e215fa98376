package report

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/archive"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/sandbox/scratch"
)

// maxNotes and maxNote bound what is offered. An agent's memory is far smaller.
const maxNotes, maxNote = 100, 256 << 10

// Note is a file of the agent's memory that differs from the user's.
type Note struct {
	// Path is where the user's agent would read it.
	Path               string
	old, untrustedText []byte
}

// Notes returns what the agent has saved as memory in the run's Result, which must be held. It unpacks nothing.
func Notes(run *store.Run) (notes []Note, _ error) {
	if len(run.Memory) == 0 || run.KeptFile() == "" {
		return nil, nil
	}
	f, err := os.Open(run.KeptFile())
	if err != nil {
		return nil, err
	}
	defer f.Close()
	uncompressed, err := gzip.NewReader(f)
	if err != nil {
		return nil, err
	}
	untrustedArchive := archive.NewReader(io.LimitReader(uncompressed, 2*runproto.MaxKept), archive.Unlimited)
	for len(notes) < maxNotes {
		untrustedHeader, err := untrustedArchive.Next()
		if err != nil {
			return notes, map[bool]error{false: err}[err == io.EOF]
		}
		note := Note{Path: notePath(run, untrustedHeader.Name)}
		if note.Path == "" || untrustedHeader.Typeflag != archive.File || untrustedHeader.Size > maxNote {
			continue
		}
		note.untrustedText, err = io.ReadAll(untrustedArchive)
		note.old, _ = os.ReadFile(note.Path) // most notes are new
		if err == nil && utf8.Valid(note.untrustedText) && bytes.IndexByte(note.untrustedText, 0) < 0 && !bytes.Equal(note.old, note.untrustedText) {
			notes = append(notes, note)
		}
	}
	return notes, nil
}

// notePath returns "" for anything but a Markdown file with a plain name, in a place of memory.
func notePath(run *store.Run, untrustedName string) string {
	if path.Clean(untrustedName) != untrustedName || path.Ext(untrustedName) != ".md" || untrusted.Name(untrustedName) != untrustedName {
		return ""
	}
	for inGuest, own := range run.Memory {
		if rest := strings.TrimPrefix(untrustedName, inGuest); fsutil.Within(untrustedName, inGuest) && !strings.Contains(rest, "/.") {
			return filepath.Join(string(own), rest)
		}
	}
	return ""
}

// Diff returns the note's hunks, which are safe to show.
func (n Note) Diff(ctx context.Context) (string, error) {
	folder, err := scratch.New()
	if err != nil {
		return "", err
	}
	defer folder.Remove()
	if err := errors.Join(os.WriteFile(folder.Path("a"), n.old, 0o600), os.WriteFile(folder.Path("b"), n.untrustedText, 0o600)); err != nil {
		return "", err
	}
	var patch strings.Builder
	if err := git.User(ctx, folder.Path("")).Run(nil, &patch, "diff", "--no-index", "--no-ext-diff", "--no-textconv", "--no-color", "--text", "a", "b"); err != nil && !git.No(err) {
		return "", err
	}
	_, hunks, _ := strings.Cut(patch.String(), "\n@@")
	return untrusted.Text("@@" + hunks), nil
}

// Save writes the note, unless the user's file has changed since it was read.
func (n Note) Save() error {
	if now, _ := os.ReadFile(n.Path); !bytes.Equal(now, n.old) {
		return errors.New(untrusted.Name(n.Path) + " has just been changed, so it was left alone")
	}
	target := fsutil.Real(n.Path) // dotfiles are often links
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	return os.WriteFile(target, n.untrustedText, 0o666)
}
