package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"qubicle/internal/failure"
	"qubicle/internal/process"
)

// RunTool runs a program of ours, or git, on hostile data. It sees the system,
// its own installation and the mounts of v. An error in reading stdin or writing
// stdout is returned in preference to the failure that it causes.
func (v View) RunTool(ctx context.Context, job Job, stdin io.Reader, stdout io.Writer) error {
	v.Mounts = slices.Clone(v.Mounts)
	if !slices.ContainsFunc(v.Mounts, func(m Mount) bool { return m.Target == "/tmp" }) {
		v.Add(Scratch, "", "/tmp")
	}
	if !v.NoGit && !v.Bare {
		if err := v.ExposeProgram("git", os.Getenv("PATH")); err != nil {
			return err
		}
	}
	job.Env = append(job.Env, "PATH="+os.Getenv("PATH"))
	job.Dir, job.Layered, job.ReadsAll = "/", v.Layered, v.ReadsAll
	if !v.Bare {
		job.Confinement = v.Confinement(false)
	}
	cmd, err := v.Command()
	if err != nil {
		return err
	}
	p, err := Start(cmd, job)
	if err != nil {
		return err
	}
	p.Resume()
	return p.Communicate(ctx, job.Argv[0], stdin, stdout)
}

// Communicate is the part of RunTool that follows the start. It closes p. Stdin may be nil.
func (p *Process) Communicate(ctx context.Context, name string, stdin io.Reader, stdout io.Writer) error {
	defer p.Close()
	defer context.AfterFunc(ctx, func() {
		p.Signal(syscall.SIGKILL)
		p.Close()
		closeAll([]*os.File{p.Stdin, p.Stdout.file, p.Stderr.file}) // another process may hold their far ends
	})()
	if stdin == nil {
		stdin = strings.NewReader("")
	}

	inputErr, stderr := make(chan error, 1), make(chan string, 1)
	go func() {
		defer p.Stdin.Close()
		_, err := io.Copy(ignoreWriteErrors{p.Stdin}, stdin)
		inputErr <- err
	}()
	go func() {
		defer p.Stderr.Close()
		var untrustedStderr process.Tail
		_, _ = io.Copy(&untrustedStderr, p.Stderr)
		stderr <- untrustedStderr.String()
	}()
	_, writeErr := io.Copy(stdout, p.Stdout)
	p.Stdout.Close()
	status, err := p.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	for _, err := range []error{<-inputErr, writeErr, err} {
		if err != nil {
			return err
		}
	}
	switch message := <-stderr; {
	case status == 0:
		return nil
	case status == failure.Internal && message != "": // a helper of ours, whose message is complete
		return errors.New(message)
	case status > 128:
		return process.Killed(name, syscall.Signal(status-128))
	default:
		return fmt.Errorf("%s (status %d)", message, status)
	}
}

// ignoreWriteErrors drops what a tool does not read. Its status says whether that matters.
type ignoreWriteErrors struct{ w io.Writer }

func (w ignoreWriteErrors) Write(p []byte) (int, error) {
	_, _ = w.w.Write(p)
	return len(p), nil
}

// Collect gives a program no input, copies both of its outputs to w, and waits for its end.
func (p *Process) Collect(w io.Writer) (status int, err error) {
	p.Stdin.Close()
	var copying sync.WaitGroup
	defer copying.Wait()
	for _, output := range []io.ReadCloser{p.Stdout, p.Stderr} {
		copying.Go(func() {
			defer output.Close()
			_, _ = io.Copy(w, output) // the status says more than a broken writer
		})
	}
	return p.Wait()
}
