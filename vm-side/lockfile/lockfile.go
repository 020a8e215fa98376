// Package lockfile asks a sandbox what a project's lock files hold. An agent may have written them, so
// only package lockfiles parses them, in that sandbox.
package lockfile

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"time"

	"qubicle/internal/frame"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/sandbox"
)

// ReadCommand is the argument that calls lockfiles.Serve.
const ReadCommand = "_lockfiles"

const (
	// MaxFile is the size of the largest lock file that is read.
	MaxFile = 32 << 20
	// MaxMessage bounds all the files of one call, and its reply.
	MaxMessage = 128 << 20

	readTimeout = 30 * time.Second
)

// File is a lock file, and what it has been found to hold.
type File struct {
	Path         string       `json:"path"`
	Content      []byte       `json:"content,omitempty"`
	Dependencies []Dependency `json:"dependencies,omitempty"`
	// Problem says why it cannot be read.
	Problem string `json:"problem,omitempty"`
}

// Dependency is one version of a package.
type Dependency struct {
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	// Source is empty for whichever registry the tool is set to use.
	Source string `json:"source,omitempty"`
	// Checksum stands for the hashes of the version's files, and for its commit.
	Checksum string `json:"checksum,omitempty"`
}

// Kinds has the kind of registry for each pattern of a lock file's name. go.mod counts for its replacements.
var Kinds = map[string]string{
	"package-lock.json": "npm", "npm-shrinkwrap.json": "npm", "pnpm-lock.yaml": "npm", "yarn.lock": "npm",
	"uv.lock": "pypi", "poetry.lock": "pypi", "pylock*.toml": "pypi", "Pipfile.lock": "pypi", "requirements*.txt": "pypi",
	"go.sum": "go", "go.work.sum": "go", "go.mod": "go", "Cargo.lock": "cargo", "*gradle.lockfile": "maven",
}

// KindOf returns "" for a file that is no lock file.
func KindOf(name string) string {
	for pattern, kind := range Kinds {
		if matches, _ := path.Match(pattern, path.Base(name)); matches {
			return kind
		}
	}
	return ""
}

// Read fills in the Dependencies or the Problem of each file. All their text stays untrusted.
func Read(ctx context.Context, files []File) ([]File, error) {
	if len(files) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, readTimeout, errors.New("reading them took too long"))
	defer cancel()
	var input bytes.Buffer
	if err := frame.Write(&input, files); err != nil {
		return nil, err
	}
	output, w := io.Pipe()
	go func() {
		w.CloseWithError(sandbox.View{NoGit: true}.RunTool(ctx, sandbox.Job{Argv: []string{sandbox.Guest, ReadCommand}}, &input, w))
	}()
	defer output.Close()
	var untrustedFiles []File
	if err := frame.Read(output, MaxMessage, &untrustedFiles); err != nil || len(untrustedFiles) != len(files) {
		return nil, cmp.Or(err, frame.ErrMalformed)
	}
	for i := range files {
		untrustedFiles[i].Path = files[i].Path
	}
	return untrustedFiles, nil
}

// Content returns at most MaxFile of a project's file. It follows no link, and returns nothing after an error.
func Content(project *snapshot.Folder, name string) (untrustedContent []byte) {
	fd, _, err := project.OpenRegular(name)
	if err != nil {
		return nil
	}
	f := os.NewFile(uintptr(fd), name)
	defer f.Close()
	untrustedContent, _ = io.ReadAll(io.LimitReader(f, MaxFile))
	return untrustedContent
}
