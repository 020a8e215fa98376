// Package git runs git. A Repo is either one of Qubicle's stores, which ignores the user's
// configuration, or the user's own repository.
package git

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/process"
)

// maxRecord bounds one record of git's output. PATH_MAX is 4096.
const maxRecord = 64 << 10

// Repo has the folder, environment and options with which to run git. Its methods that
// return a Repo return a copy.
type Repo struct {
	ctx  context.Context
	dir  string
	env  []string
	args []string
	// workTree is set if the working tree may hold untrusted files. Run then watches it for
	// named pipes.
	workTree string
	gitDir   string
	// unreadable is set by OnUnreadable.
	unreadable func(folder string)
	// alternates has the quoted folders that Borrowing has added.
	alternates []string
	// memory is set by WithMemory.
	memory uint64
}

// User returns the repository that the user's git finds from dir. Hooks, the file system
// monitor and optional index refreshes are turned off.
func User(ctx context.Context, dir string) Repo {
	env := os.Environ()
	for _, name := range []string{"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"} { // they are relative to the user's current folder
		if value := os.Getenv(name); value != "" {
			absolute, _ := filepath.Abs(value)
			env = append(env, name+"="+absolute)
		}
	}
	return Repo{
		ctx: ctx, dir: dir,
		env:  append(env, "LC_ALL=C", "GIT_OPTIONAL_LOCKS=0", "GIT_TERMINAL_PROMPT=0", "GIT_NO_LAZY_FETCH=1"),
		args: []string{"--no-replace-objects", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"},
	}.Without("GIT_LITERAL_PATHSPECS", "GIT_GLOB_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS")
}

// UserAt is User for exactly this git folder and working tree.
func UserAt(ctx context.Context, gitDir, workTree string) Repo {
	r := User(ctx, workTree)
	r.workTree, r.gitDir = workTree, gitDir
	return r.
		Without("GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR").
		With("GIT_DIR="+gitDir, "GIT_WORK_TREE="+workTree)
}

// Sealed returns the variables that make git ignore all configuration except a
// repository's own.
func Sealed() []string {
	return []string{
		"LC_ALL=C", "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_ATTR_NOSYSTEM=1", "GIT_NO_REPLACE_OBJECTS=1",
		"GIT_AUTHOR_NAME=Qubicle", "GIT_AUTHOR_EMAIL=qubicle@localhost",
		"GIT_COMMITTER_NAME=Qubicle", "GIT_COMMITTER_EMAIL=qubicle@localhost",
	}
}

// With adds environment variables.
func (r Repo) With(env ...string) Repo {
	r.env = slices.Concat(r.env, env)
	return r
}

// Without removes environment variables.
func (r Repo) Without(names ...string) Repo {
	r.env = process.EnvWithout(r.env, names...)
	return r
}

// Configured sets one configuration key.
func (r Repo) Configured(key, value string) Repo {
	r.args = slices.Concat(r.args, []string{"-c", key + "=" + value})
	return r
}

// Borrowing adds alternate object folders, which git only reads.
func (r Repo) Borrowing(objectDirs ...string) Repo {
	for _, dir := range objectDirs { // a colon would split the name
		r.alternates = append(slices.Clip(r.alternates), `"`+strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(dir)+`"`)
	}
	return r.With("GIT_ALTERNATE_OBJECT_DIRECTORIES=" + strings.Join(r.alternates, ":"))
}

// AlsoBorrowing is Borrowing for the folders that other borrows.
func (r Repo) AlsoBorrowing(other Repo) Repo {
	r.alternates = slices.Concat(r.alternates, other.alternates)
	return r.Borrowing()
}

// InWorkTree gives the repository another working tree.
func (r Repo) InWorkTree(dir string) Repo {
	r.dir = dir
	return r.With("GIT_WORK_TREE=" + dir)
}

// WithIndex gives the repository another index file.
func (r Repo) WithIndex(path string) Repo { return r.With("GIT_INDEX_FILE=" + path) }

// WithMemory makes each git command fail when it allocates more than this many bytes.
func (r Repo) WithMemory(limit uint64) Repo {
	r.memory = limit
	return r
}

// OnUnreadable registers each to be called for every folder that git skips because it
// cannot open it. The calls come from another goroutine.
func (r Repo) OnUnreadable(each func(folder string)) Repo {
	r.unreadable = each
	return r
}

// Error is a git command that failed.
type Error struct {
	Command string
	Status  int
	Stderr  string // escaped
}

func (e *Error) Error() string {
	if e.Stderr == "" {
		return fmt.Sprintf("git %s ended with status %d", e.Command, e.Status)
	}
	return fmt.Sprintf("git %s: %s", e.Command, e.Stderr)
}

// No reports whether git exited with status 1, which many commands use for "false" or "not
// found".
func No(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Status == 1
}

// OutOfMemory reports whether git ended because it could not allocate.
func OutOfMemory(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && strings.Contains(strings.ToLower(e.Stderr), "out of memory")
}

// Run runs git to its end. Either stream may be nil.
func (r Repo) Run(stdin io.Reader, stdout io.Writer, args ...string) error {
	ctx, cancel := context.WithCancelCause(r.ctx)
	defer cancel(nil)
	if r.workTree != "" {
		go watchForPipes(ctx, r.workTree, cancel)
	}
	cmd := exec.CommandContext(ctx, "git", slices.Concat(r.args, args)...)
	var untrustedStderr process.Tail
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = r.dir, r.env, stdin, stdout, &untrustedStderr
	if r.unreadable != nil {
		cmd.Stderr = io.MultiWriter(&untrustedStderr, &warningParser{unreadable: r.unreadable})
	}
	// Git gets its own session so that Ctrl-C does not kill it. Qubicle handles Ctrl-C itself,
	// and often still needs git to fetch the work.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	err := cmd.Start()
	if err == nil {
		if r.memory > 0 { // this fails only if git has ended, or has a lower limit already
			_ = unix.Prlimit(cmd.Process.Pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: r.memory, Max: r.memory}, nil)
		}
		err = cmd.Wait()
	}
	switch exit, exited := errors.AsType[*exec.ExitError](err); {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, exec.ErrNotFound):
		return failure.Hint(errors.New("git is not installed"), "sudo apt install git, or sudo dnf install git")
	case exited && exit.Sys().(syscall.WaitStatus).Signaled():
		return process.Killed("git "+args[0], exit.Sys().(syscall.WaitStatus).Signal())
	case exited:
		return &Error{args[0], exit.ExitCode(), untrustedStderr.String()}
	}
	return err
}

// Output runs git and returns its output without the final newline.
func (r Repo) Output(args ...string) (string, error) { return r.Filter("", args...) }

// Filter is Output with input.
func (r Repo) Filter(input string, args ...string) (string, error) {
	var out strings.Builder
	err := r.Run(strings.NewReader(input), &out, args...)
	return strings.TrimSuffix(out.String(), "\n"), err
}

// Stream calls read with git's output while git runs. If read fails, git is killed.
func (r Repo) Stream(stdin io.Reader, read func(*bufio.Reader) error, args ...string) error {
	ctx, stop := context.WithCancelCause(r.ctx)
	defer stop(nil)
	r.ctx = ctx
	from, to := io.Pipe()
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { to.CloseWithError(r.Run(stdin, to, args...)) })
	if err := read(bufio.NewReaderSize(from, maxRecord)); err != nil {
		stop(err)
		from.Close()
		return err
	}
	_, err := io.Copy(io.Discard, from)
	return err
}

// Records calls each for every record of git's output that ends in separator.
func (r Repo) Records(stdin io.Reader, separator byte, each func(string) error, args ...string) error {
	return r.Stream(stdin, func(out *bufio.Reader) error {
		for {
			record, err := out.ReadSlice(separator)
			switch {
			case err == io.EOF:
				return nil
			case errors.Is(err, bufio.ErrBufferFull):
				return fmt.Errorf("git %s: a name is longer than %d bytes", args[0], maxRecord)
			case err != nil:
				return err
			}
			if err := each(string(record[:len(record)-1])); err != nil {
				return err
			}
		}
	}, args...)
}

// List returns the NUL-terminated records of git's output.
func (r Repo) List(stdin io.Reader, args ...string) ([]string, error) {
	var records []string
	err := r.Records(stdin, 0, func(record string) error {
		records = append(records, record)
		return nil
	}, args...)
	return records, err
}

// Terminated returns items as input for git, each followed by terminator.
func Terminated(items []string, terminator byte) io.Reader {
	var b bytes.Buffer
	for _, item := range items {
		b.WriteString(item)
		b.WriteByte(terminator)
	}
	return &b
}

// CheckVersion returns git's version, and an error if it is too old to merge trees.
func CheckVersion(ctx context.Context) (string, error) {
	version, err := User(ctx, "/").Output("version")
	var major, minor int
	if _, scanErr := fmt.Sscanf(version, "git version %d.%d", &major, &minor); scanErr == nil && 100*major+minor < 239 {
		err = failure.Hint(fmt.Errorf("%s is too old", version), "install git 2.39 or later")
	}
	return version, err
}
