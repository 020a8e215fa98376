package live

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/host/runner"
	"qubicle/vm-side/private"
)

// CopyIn copies a file or folder of this machine into the run, as cp would. It leaves the private
// files in a folder out, and returns their paths.
func (c Client) CopyIn(ctx context.Context, source, destination string) (leftOut []string, err error) {
	absolute, err := filepath.Abs(source)
	if err != nil {
		return nil, err
	}
	resolved, err := filepath.EvalSymlinks(absolute)
	if err != nil {
		return nil, err
	}
	err = c.transfer(ctx, runproto.OperationCopyIn, destination, func(stream runner.Watched, limits runproto.Limits) error {
		var files []string
		files, leftOut, err = listCopied(resolved, limits)
		if err != nil {
			return err
		}
		if err := writeArchive(stream, files, filepath.Base(absolute)); err != nil {
			return err
		}
		if err := stream.Conn.(*net.UnixConn).CloseWrite(); err != nil {
			return err
		}
		_, err := stream.ReadReply()
		return err
	})
	return leftOut, err
}

// listCopied returns source and all below it, apart from the private paths.
func listCopied(source string, limits runproto.Limits) (files, leftOut []string, err error) {
	var tally snapshot.Tally
	rule, judges := private.Below(source), map[string]private.Folder{}
	err = filepath.WalkDir(source, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		switch {
		case err != nil:
			return err
		case info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0:
			return fmt.Errorf("%s is not a file, a folder or a link", untrusted.Name(file))
		case info.Mode().Type() != fs.ModeSymlink && unix.Access(file, unix.R_OK) != nil: // before the run gets a part of the copy
			return fmt.Errorf("nothing was copied, because %s cannot be read", untrusted.Name(file))
		case file != source && judges[filepath.Dir(file)].IsPrivate(entry.Name(), info.Mode()):
			leftOut = append(leftOut, file)
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		case entry.IsDir():
			judges[file] = rule.In(file)
		}
		files = append(files, file)
		tally.Add(file, info.Size())
		return tally.Check("the copy", limits)
	})
	return files, leftOut, err
}

// writeArchive writes a tar of files, the first of which holds the others and gets the name top. Links stay links.
func writeArchive(w io.Writer, files []string, top string) error {
	archive := tar.NewWriter(w)
	for _, file := range files {
		if err := addToArchive(archive, file, top+file[len(files[0]):]); err != nil {
			return err
		}
	}
	return archive.Close()
}

func addToArchive(archive *tar.Writer, file, name string) error {
	info, err := os.Lstat(file)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	if target, err := os.Readlink(file); err == nil {
		header.Typeflag, header.Linkname = tar.TypeSymlink, target
	}
	if !info.Mode().IsRegular() {
		return archive.WriteHeader(header)
	}
	f, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(archive, f, info.Size())
	return err
}

// CopyOut copies a file or folder of the run to destination, which must not exist.
func (c Client) CopyOut(ctx context.Context, source, destination string) error {
	to, err := findDestination(ctx, destination, string(c.Run.Project))
	if err != nil {
		return err
	}
	return c.transfer(ctx, runproto.OperationCopyOut, source, func(stream runner.Watched, limits runproto.Limits) error {
		if _, err := stream.ReadReply(); err != nil {
			return err
		}
		return extract(stream, to, limits)
	})
}

// transferTimeout ends a copy that the guest keeps going with a trickle.
const transferTimeout = 30 * time.Minute

func (c Client) transfer(ctx context.Context, kind, path string, use func(runner.Watched, runproto.Limits) error) error {
	conn, answer, err := c.call(request{Kind: requestOperation, Operation: runproto.Operation{Kind: kind, Path: exact.String(path)}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, transferTimeout, errors.New("the copy took too long"))
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	if err := use(runner.Watched{Conn: conn, Timeout: answer.Timeout}, answer.Limits); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}
