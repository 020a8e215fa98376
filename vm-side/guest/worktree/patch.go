package worktree

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"qubicle/internal/frame"
	"qubicle/qrexec-services/runproto"
)

// patch applies a patch to the tree that was sent, and writes the resulting Work to w. The
// patch's paths are relative to subfolder. Git parses the patch, so this must run in a
// sandbox.
func (c Collection) patch(ctx context.Context, untrustedPatch io.Reader, subfolder string, w io.Writer) error {
	store, err := c.createStore(ctx, filepath.Join(c.Scratch, "git"))
	if err != nil {
		return err
	}
	saved, err := os.Create(filepath.Join(store.Dir, "patch"))
	if err != nil {
		return err
	}
	defer saved.Close()
	if n, err := io.Copy(saved, io.LimitReader(untrustedPatch, c.Limits.Size+1)); err != nil {
		return err
	} else if n > c.Limits.Size {
		return errors.New("it is longer than max_size")
	}
	args := []string{"apply", "--cached", "--whitespace=nowarn", saved.Name()}
	if subfolder != "." {
		args = append(args, "--directory="+subfolder)
	}
	// A binary patch of a few bytes can claim any size.
	repo := store.With(fmt.Sprintf("GIT_ALLOC_LIMIT=%d", max(c.Limits.Size, 256<<20)))
	if err := repo.Run(nil, nil, "read-tree", c.Manifest.Tree); err != nil {
		return err
	}
	// The project may have changed since the patch's base was sent.
	if err := repo.Run(nil, nil, args...); err != nil && repo.Run(nil, nil, append(args, "--3way")...) != nil {
		if strings.Contains(err.Error(), "No valid patches") {
			return errors.New("it is not a patch")
		}
		return err
	}
	tree, err := repo.Output("write-tree")
	if err != nil {
		return err
	}
	return c.send(store, runproto.Work{Tree: tree}, w)
}

// ServePatch runs in a sandbox. It reads a PatchRequest and then a patch on stdin, and
// writes the work to stdout, as a guest would.
func ServePatch() error {
	var request runproto.PatchRequest
	if err := frame.Read(os.Stdin, runproto.MaxRequest, &request); err != nil {
		return err
	}
	c := Collection{Manifest: request.Manifest, Limits: request.Limits, Store: request.Store, Scratch: "/tmp"}
	return c.patch(context.Background(), os.Stdin, string(request.Subfolder), os.Stdout)
}
