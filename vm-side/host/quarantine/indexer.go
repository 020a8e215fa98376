package quarantine

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"qubicle/internal/exact"
	"qubicle/vm-side/git"
	"qubicle/vm-side/sandbox"
)

// indexer runs git index-pack in a sandbox, to add one pack to the store.
type indexer struct {
	Receiver
	ctx    context.Context
	strict string
	// input is nil unless git waits for the pack.
	input   *io.PipeWriter
	running errgroup.Group
}

func (r Receiver) newIndexer(ctx context.Context, strict string) *indexer {
	return &indexer{Receiver: r, ctx: ctx, strict: strict}
}

// start lets the sandbox start before the pack is there. add or close must follow.
func (x *indexer) start() {
	var view sandbox.View
	inside := func(s git.Store) string { return "/run/" + filepath.Base(s.Dir) }
	view.Add(sandbox.ReadOnly, x.Store.Dir, inside(x.Store))
	view.Add(sandbox.Writable, x.Store.PackDir(), inside(x.Store)+"/objects/pack")
	job := sandbox.Job{
		Argv: exact.List{"git", "-c", "core.fsync=objects,pack-metadata", "index-pack", "--stdin", x.strict},
		Env:  append(git.Sealed(), "GIT_DIR="+inside(x.Store)),
	}
	view.Add(sandbox.ReadOnly, x.Sent.Dir, inside(x.Sent))
	for _, dir := range x.Borrowed {
		view.Add(sandbox.ReadOnly, dir, dir)
	}
	pack, input := io.Pipe()
	x.input = input
	x.running.Go(func() error {
		defer pack.Close()
		return view.RunTool(x.ctx, job, pack, io.Discard)
	})
}

// add reads one pack. An empty one starts no sandbox.
func (x *indexer) add(untrustedPacks *bufio.Reader) error {
	files := int64(x.Limits.Files)
	allowed := budget{objects: 2*files + 2*maxCommits, bytes: x.Limits.Size + 128*files + maxCommit}
	if x.input == nil && isEmpty(untrustedPacks) {
		return copyPack(io.Discard, untrustedPacks, x.Store.Format, allowed)
	} else if x.input == nil {
		x.start()
	}
	input := x.input
	x.input = nil
	go func() { input.CloseWithError(copyPack(input, untrustedPacks, x.Store.Format, allowed)) }()
	err := x.running.Wait()
	if err != nil {
		err = indexError{err}
	}
	return errors.Join(err, x.keepOnlyPacks())
}

// close ends a sandbox that is to get no pack.
func (x *indexer) close() {
	if x.input != nil {
		x.input.Close()
		_ = x.running.Wait() // git says that it has no input
	}
}

func isEmpty(untrustedPack *bufio.Reader) bool {
	header, err := untrustedPack.Peek(packHeaderSize)
	return err != nil || binary.BigEndian.Uint32(header[8:]) == 0
}

// keepOnlyPacks removes everything but packs and their indexes from the folder that the
// sandbox could write.
func (r Receiver) keepOnlyPacks() error {
	entries, err := os.ReadDir(r.Store.PackDir())
	for _, entry := range entries {
		name, extension, _ := strings.Cut(strings.TrimPrefix(entry.Name(), "pack-"), ".")
		if !entry.Type().IsRegular() || !r.Store.Format.IsID(name) || extension != "pack" && extension != "idx" {
			err = errors.Join(err, os.RemoveAll(filepath.Join(r.Store.PackDir(), entry.Name())))
		}
	}
	return err
}
