package runner

import (
	"context"
	"fmt"
	"io"
	"os"

	"qubicle/internal/exact"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/host/terminal"
)

// send writes all that the guest is to get but stdin. A guest that reads
// nothing blocks this goroutine alone.
func (c *call) send(ctx context.Context) {
	request := runproto.Request{
		Manifest: c.Project.Manifest, Root: exact.String(c.Root), Subfolder: exact.String(c.Subfolder), Limits: c.Limits, Plan: c.Plan,
		CallerServes: c.Serve != nil, Keep: c.Keep, Borrow: c.Borrow,
		Restore: fileSize(c.Restore), Images: len(c.Images),
	}
	if c.Setup != nil && c.Setup.result != nil {
		request.CachedSetup = runproto.SetupStored
	} else if c.Setup != nil {
		request.CachedSetup = runproto.SetupNeeded
	}
	if frame.Write(c.Control, request) != nil {
		return // listen reports a cut link
	}
	for _, image := range c.Images {
		if err := c.provideImage(ctx, image); err != nil {
			c.end(err)
			return
		}
	}
	if request.CachedSetup == runproto.SetupNeeded {
		c.inSetup <- true
		if err := c.runSetup(ctx); err != nil {
			c.end(fmt.Errorf("setup failed: %w", err))
			return
		}
		c.inSetup <- false
	}
	if err := c.sendBundle(); err != nil && !mux.Aborted(err) && !c.link.IsClosed() {
		c.end(fmt.Errorf("cannot send the project: %w", err))
	}
	_ = c.Bundle.CloseWrite()
	if c.Plan.Container {
		go c.showStart(ctx)
	}
	for {
		select {
		case o := <-c.controlMessages:
			_ = frame.Write(c.Control, o)
		case <-ctx.Done():
			return
		}
	}
}

// showStart explains the wait for a container.
func (c *call) showStart(ctx context.Context) {
	step := "starting the container; the first start of a large image copies it"
	if len(c.Plan.Sidecars) > 0 {
		step = "starting the container, and waiting for the sidecars"
	}
	meter := terminal.StartMeter(c.Console.Progress, step, 0)
	defer meter.Stop()
	select {
	case <-c.started:
	case <-ctx.Done():
	}
}

// sendBundle writes the parts of a runproto.StreamBundle.
func (c *call) sendBundle() error {
	var setupResult *os.File
	if c.Setup != nil {
		setupResult = c.Setup.result
		defer setupResult.Close()
	}
	borrowed := c.Borrowed
	c.Borrowed = nil // the list can be large, and the run can last for hours
	for _, part := range borrowed {
		defer part.Root.Close()
	}
	meter := terminal.StartMeter(c.Console.Progress, "sending the project",
		fileSize(c.Restore)+c.Project.Size()+folders.ArchiveSize(borrowed)+fileSize(setupResult))
	defer meter.Stop()
	w := io.MultiWriter(c.Bundle, meter)
	err := sendFile(w, c.Restore)
	if err == nil {
		err = c.Project.Send(w)
	}
	if err == nil && c.Borrow.Sent {
		err = folders.Pack(w, borrowed)
	}
	if err == nil {
		err = sendFile(w, setupResult)
	}
	return err
}

// fileSize returns 0 for no file.
func fileSize(f *os.File) int64 {
	size, _ := f.Seek(0, io.SeekEnd)
	return size
}

func sendFile(w io.Writer, f *os.File) error {
	_, err := io.CopyBuffer(w, io.NewSectionReader(f, 0, fileSize(f)), make([]byte, 256<<10))
	return err
}

func (c *call) sendControl(o runproto.ControlMessage) {
	select {
	case c.controlMessages <- o:
	default: // the guest has stopped reading, and the silence will end it
	}
}
