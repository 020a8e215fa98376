package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sync/errgroup"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/host/call"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// cargo is all that a guest is sent before its command starts.
type cargo struct {
	request runproto.Request
	project *project.Bundle
	// restore is the archive of kept state to start from, if any.
	restore *os.File
	// borrowed is the content of the borrowed folders, if that is sent.
	borrowed []folders.Part
	images   []*product
	// setup is nil unless the setup's result is stored.
	setup *product

	// onSent is told how many bytes have travelled to another machine.
	onSent func(bytes int64)

	plan    plan.Run
	scratch string
	console call.Console
}

// isProcess reports whether the guest is only a process of this machine, and so costs next to nothing.
func isProcess(p plan.Run) bool { return !p.Placement.SendsFolders && !p.Placement.Plan.Bare }

// load gathers the cargo. It calls start as soon as the project is known to fit the limits.
func load(ctx context.Context, p plan.Run, stored *store.Live, console call.Console, start func() error) (*cargo, error) {
	c := &cargo{plan: p, scratch: stored.Scratch(), console: console}
	var e environment
	var startErr, packErr error
	var finding errgroup.Group
	searching, stop := context.WithCancel(ctx)
	defer stop()
	finding.Go(func() error { return e.find(searching, p, c.scratch) })
	starting := sync.OnceFunc(func() { startErr = start() })
	if isProcess(p) {
		starting()
	}
	c.project, packErr = pack(ctx, p.Choice, stored, console, starting)
	if packErr != nil {
		stop()
	}
	findErr := finding.Wait()
	if err := cmp.Or(errors.Join(startErr, packErr), findErr); err != nil {
		return nil, err
	}
	c.request = runproto.Request{
		Manifest: c.project.Manifest, Subfolder: exact.String(p.Project.Subfolder), Limits: p.Limits(), Plan: p.Placement.Plan,
		CallerServes: p.Placement.CallerServes, Offline: p.IsCheck && !p.Placement.CallerServes, Keep: stored.Keep, Borrow: e.borrow,
		Compressed: p.Placement.IsFar,
	}
	if !p.Piped && p.Workspace != runproto.NoAccess {
		c.request.Root = exact.String(p.Project.Root)
	}
	if c.request.Root != "" && isProcess(p) {
		dir := filepath.Join(c.scratch, "lent")
		if isLent, err := c.project.Lend(dir, len(e.borrow.Folders()) > 0); err != nil {
			return nil, err
		} else if isLent {
			c.request.Packs = exact.String(dir)
		}
	}
	c.request.Personal = p.Personal.Request()
	if len(p.Personal.Memory) > 0 {
		if err := stored.SetSentMemory(p.Personal.Memory); err != nil {
			return nil, err
		}
	}
	if stored.InitialKept != "" {
		var err error
		c.restore, err = os.Open(stored.InitialKept)
		if err != nil {
			return nil, err
		}
		c.request.Restore = whole(c.restore).Size()
	}
	if err := c.findImages(ctx); err != nil {
		return nil, err
	}
	if err := c.findSetup(ctx); err != nil {
		return nil, err
	}
	if len(e.publicKeys) > 0 { // gpg reads a keyring of this name if it has no other
		files := &c.request.Plan.Command.Files
		*files = append([]runproto.File{{Path: ".gnupg/pubring.gpg", Content: e.publicKeys}}, *files...)
	}
	c.borrowed, stored.Borrowed = e.archive, e.announce(p.Caches, console.Say)
	return c, nil
}

// provide sends the cargo. A build and a setup come before the guest has the project.
func (c *cargo) provide(ctx context.Context, guest call.Provisions) error {
	for _, image := range c.images {
		if err := c.provideImage(ctx, guest, image); err != nil {
			return err
		}
	}
	var setupResult *os.File
	if c.setup != nil {
		if err := c.provideSetup(ctx, guest); err != nil {
			return fmt.Errorf("setup failed: %w", err)
		}
		setupResult = c.setup.result
		defer setupResult.Close()
	}
	borrowed := c.borrowed
	c.borrowed = nil // the list can be large, and the run can last for hours
	for _, part := range borrowed {
		defer part.Root.Close()
	}
	size := c.plan.Personal.Size + c.request.Restore + c.project.Size() + folders.ArchiveSize(borrowed) + whole(setupResult).Size()
	sent, err := guest.Bundle(size, c.request.Compressed, func(w io.Writer) error {
		if c.request.Personal != nil {
			if err := c.plan.Personal.Pack(w); err != nil {
				return err
			}
		}
		if err := call.Copy(w, whole(c.restore)); err != nil {
			return err
		}
		if err := c.project.Send(w); err != nil {
			return err
		}
		if c.request.Borrow.Sent {
			if err := folders.Pack(w, borrowed); err != nil {
				return err
			}
		}
		return call.Copy(w, whole(setupResult))
	})
	if c.plan.Placement.SendsFolders {
		c.onSent(sent)
	}
	return err
}

// whole reads a file from its start. It is empty for no file.
func whole(f *os.File) *io.SectionReader {
	size, _ := f.Seek(0, io.SeekEnd)
	return io.NewSectionReader(f, 0, size)
}
