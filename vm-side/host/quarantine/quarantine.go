// Package quarantine is the one door through which a guest's work enters the
// caller. Packs are measured as they arrive, parsed by git in a sandbox that
// can write one folder, and then checked for paths and counts.
package quarantine

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/sandbox"
)

const (
	// maxHeader holds a Work with its few dozen paths.
	maxHeader = 1 << 20
	// maxCommits is far above what one run makes.
	maxCommits = 10_000
	maxLeftOut = 40
	maxLink    = 4095
	// checkTimeout ends a check that crafted objects have made slow.
	checkTimeout = 5 * time.Minute
)

// strictButForHeld leaves the content of two files to the review, which holds
// both. An odd line in one, even the user's own, must not cost the whole run.
const strictButForHeld = "--strict=gitmodulesName=ignore,gitmodulesPath=ignore,gitmodulesUpdate=ignore,gitmodulesUrl=ignore," +
	"gitmodulesLarge=ignore,gitattributesLineLength=ignore,gitattributesLarge=ignore,gitattributesBlob=ignore"

// Work is a guest's work that has passed.
type Work struct {
	Tree string `json:"tree"`
	// Head is the agent's HEAD if it has moved, and Commits counts the new commits.
	Head    string `json:"head,omitempty"`
	Commits int    `json:"commits,omitempty"`
	// Branch is the one that the agent ended on.
	Branch string `json:"branch,omitempty"`
	// Refs are the agent's other branches, its tags and its stash.
	Refs []runproto.Ref `json:"refs,omitempty"`
	// NoBranch says why the agent's commits cannot become a branch.
	NoBranch string `json:"no_branch,omitempty"`
	// LeftOut and Problem are the guest's own claims, escaped.
	LeftOut []string `json:"left_out,omitempty"`
	Problem string   `json:"problem,omitempty"`
}

// Receiver admits work into Store, which borrows the objects of Sent.
type Receiver struct {
	Store, Sent git.Store
	// Head is the user's commit. Start is the guest's first HEAD, which is
	// another if the run continues one that made commits.
	Head, Start string
	Limits      runproto.Limits
}

// Receive reads what workspace.Collection wrote. After an error, Store must be discarded.
func (d Receiver) Receive(ctx context.Context, untrustedStream io.Reader) (Work, error) {
	untrustedPacks := bufio.NewReaderSize(untrustedStream, 64<<10)
	var untrustedWork runproto.Work
	if err := frame.Read(untrustedPacks, maxHeader, &untrustedWork); err != nil {
		return Work{}, err
	}
	if !d.Store.Format.IsID(untrustedWork.Tree) || untrustedWork.Head != "" && !d.Store.Format.IsID(untrustedWork.Head) {
		return Work{}, errors.New("it names its tree or commit by something that is no object name")
	}
	if err := d.index(ctx, untrustedPacks, strictButForHeld); err != nil {
		return Work{}, err
	}
	if err := d.CheckTree(ctx, untrustedWork.Tree); err != nil {
		return Work{}, err
	}

	work := Work{Tree: untrustedWork.Tree, Problem: untrusted.Text(untrusted.Clip(untrustedWork.Problem, 2000))}
	for _, untrustedName := range untrustedWork.LeftOut[:min(len(untrustedWork.LeftOut), maxLeftOut)] {
		work.LeftOut = append(work.LeftOut, untrusted.Name(untrusted.Clip(untrustedName, 200)))
	}
	if runproto.PlainRef(untrustedWork.Branch) && strings.HasPrefix(untrustedWork.Branch, "refs/heads/") {
		work.Branch = untrustedWork.Branch
	}
	var err error
	if untrustedWork.HasCommits() {
		err = d.index(ctx, untrustedPacks, "--strict")
	}
	if err == nil && (untrustedWork.HasCommits() || d.Start != d.Head) {
		err = d.checkCommits(ctx, cmp.Or(untrustedWork.Head, d.Start), untrustedWork.Refs, &work)
	}
	if err != nil {
		work.NoBranch = "the agent's commits were refused: " + untrusted.Line(untrusted.Clip(err.Error(), 500))
	}
	return work, nil
}

// index takes one pack into the store.
func (d Receiver) index(ctx context.Context, untrustedPacks *bufio.Reader, strict string) error {
	files := int64(d.Limits.Files)
	allowed := budget{objects: 2*files + 2*maxCommits, bytes: d.Limits.Size + 128*files + maxCommit}
	if header, err := untrustedPacks.Peek(packHeaderSize); err != nil || binary.BigEndian.Uint32(header[8:]) == 0 {
		return copyPack(io.Discard, untrustedPacks, d.Store.Format, allowed)
	}

	var view sandbox.View
	inside := func(s git.Store) string { return "/run/" + filepath.Base(s.Dir) }
	view.Add(sandbox.ReadOnly, d.Sent.Dir, inside(d.Sent))
	view.Add(sandbox.ReadOnly, d.Store.Dir, inside(d.Store))
	view.Add(sandbox.Writable, d.Store.PackDir(), inside(d.Store)+"/objects/pack")
	job := sandbox.Job{
		Argv: exact.List{"git", "-c", "core.fsync=objects,pack-metadata", "index-pack", "--stdin", strict},
		Env:  append(git.Sealed(), "GIT_DIR="+inside(d.Store)),
	}
	pack, measured := io.Pipe()
	defer pack.Close()
	go func() { measured.CloseWithError(copyPack(measured, untrustedPacks, d.Store.Format, allowed)) }()
	return errors.Join(view.RunTool(ctx, job, pack, io.Discard), d.keepOnlyPacks())
}

// keepOnlyPacks removes whatever else the sandbox has left.
func (d Receiver) keepOnlyPacks() error {
	entries, err := os.ReadDir(d.Store.PackDir())
	for _, entry := range entries {
		name, extension, _ := strings.Cut(strings.TrimPrefix(entry.Name(), "pack-"), ".")
		if !entry.Type().IsRegular() || !d.Store.Format.IsID(name) || extension != "pack" && extension != "idx" {
			err = errors.Join(err, os.RemoveAll(filepath.Join(d.Store.PackDir(), entry.Name())))
		}
	}
	return err
}

// limited returns the store under the time limit of a check.
func (d Receiver) limited(ctx context.Context) (git.Store, context.CancelFunc) {
	ctx, cancel := context.WithTimeoutCause(ctx, checkTimeout, errors.New("checking it takes too long"))
	return git.OpenStore(ctx, d.Store.Dir, d.Store.Format), cancel
}

func expectKind(store git.Store, untrustedID, kind string) error {
	if got, err := store.Output("cat-file", "-t", untrustedID); err != nil || got != kind {
		return fmt.Errorf("its %s is missing", kind)
	}
	return nil
}

// CheckTree walks the whole tree, and stops at the first entry past a limit: a
// few small objects can describe billions of files.
func (d Receiver) CheckTree(ctx context.Context, untrustedTree string) error {
	store, cancel := d.limited(ctx)
	defer cancel()
	if err := expectKind(store, untrustedTree, "tree"); err != nil {
		return err
	}
	var tally snapshot.Tally
	folders := 0
	return store.Walk(untrustedTree, func(e git.Entry, size int64) error {
		switch {
		case !git.SafePath(e.Path, e.Mode) || e.Mode == git.Submodule:
			return forbidden(e.Path)
		case e.Mode == git.Symlink && (size == 0 || size > maxLink):
			return fmt.Errorf("the link %s has a target of %d bytes", untrusted.Name(e.Path), size)
		case e.Mode != git.Folder:
			tally.Add(e.Path, size)
		default:
			folders++
			if folders > d.Limits.Files {
				return fmt.Errorf("it has more than %d folders", d.Limits.Files)
			}
		}
		return tally.Check("it", d.Limits)
	})
}

func forbidden(untrustedPath string) error {
	return fmt.Errorf("it holds the forbidden path %s", untrusted.Name(untrusted.Clip(untrustedPath, 200)))
}
