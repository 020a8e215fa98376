// Package memory reads what an agent has saved for later runs, as changes to the user's own files.
package memory

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strconv"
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

// maxNotes and MaxNote bound what is offered. An agent's memory is far smaller.
const (
	maxNotes = 100
	MaxNote  = 256 << 10
)

// Note is a file of the user's, with the agent's changes to it.
type Note struct {
	// Path is where the user has it, and InGuest where the agent has, from its home folder.
	Path, InGuest string
	UntrustedText []byte
	old           []byte
}

// Notes returns what the agent has saved as memory in the run's Result, which must be held. It unpacks nothing.
func Notes(ctx context.Context, run *store.Run) (notes []Note, _ error) {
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
	sent := run.SentMemory()
	for count := 0; count < maxNotes; {
		untrustedHeader, err := untrustedArchive.Next()
		if err != nil {
			return notes, map[bool]error{false: err}[err == io.EOF]
		}
		note := Note{Path: notePath(run, untrustedHeader.Name), InGuest: untrustedHeader.Name}
		if note.Path == "" || untrustedHeader.Typeflag != archive.File || untrustedHeader.Size > MaxNote {
			continue
		}
		count++
		untrustedText, err := io.ReadAll(untrustedArchive)
		if err != nil || !utf8.Valid(untrustedText) || bytes.IndexByte(untrustedText, 0) >= 0 {
			continue
		}
		note.old, _ = os.ReadFile(note.Path) // most notes are new
		note.UntrustedText, err = merge(ctx, note.old, sent[note.InGuest], untrustedText)
		if err != nil {
			return notes, err
		} else if !bytes.Equal(note.old, note.UntrustedText) {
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

// merge makes the agent's changes to what it was sent in the user's file. Where both have changed a place, both stay.
func merge(ctx context.Context, users, sent, untrustedText []byte) ([]byte, error) {
	if bytes.Equal(users, sent) {
		return untrustedText, nil
	}
	return runGit(ctx, [][]byte{users, sent, untrustedText}, "merge-file", "--stdout", "--union")
}

// Diff returns the note's hunks, which are safe to show.
func (n Note) Diff(ctx context.Context) (string, error) {
	patch, err := runGit(ctx, [][]byte{n.old, n.UntrustedText}, "diff", "--no-index", "--no-ext-diff", "--no-textconv", "--no-color", "--text")
	if err != nil && !git.No(err) {
		return "", err
	}
	_, hunks, _ := strings.Cut(string(patch), "\n@@")
	return untrusted.Text("@@" + hunks), nil
}

// runGit gives a command a file for each of texts.
func runGit(ctx context.Context, texts [][]byte, args ...string) ([]byte, error) {
	folder, err := scratch.New()
	if err != nil {
		return nil, err
	}
	defer folder.Remove()
	for i, text := range texts {
		args = append(args, strconv.Itoa(i))
		if err := os.WriteFile(folder.Path(strconv.Itoa(i)), text, 0o600); err != nil {
			return nil, err
		}
	}
	var output bytes.Buffer
	err = git.User(ctx, folder.Path("")).Run(nil, &output, args...)
	return output.Bytes(), err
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
	return os.WriteFile(target, n.UntrustedText, 0o666)
}
