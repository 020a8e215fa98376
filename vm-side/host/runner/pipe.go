package runner

import (
	"cmp"
	"errors"
	"io"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/broker"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/sandbox/scratch"
)

// Pipe runs a command on the tar on stdin, and writes its work to stdout as a patch.
func Pipe(profile config.Profile, argv []string) error {
	if terminal.Is(os.Stdin) {
		return failure.Hint(errors.New("stdin is a terminal, not a tar"), "git archive HEAD | qubicle pipe -- CMD")
	}
	// From here on, whatever is written to stdout goes to stderr.
	fd, err := unix.FcntlInt(os.Stdout.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = syscall.Dup3(syscall.Stderr, syscall.Stdout, 0)
	}
	if err != nil {
		return err
	}
	patch := os.NewFile(uintptr(fd), "stdout")
	folder, err := scratch.New()
	if err != nil {
		return err
	}
	defer folder.Remove()
	console := terminal.Open()
	r := Runner{Profile: profile, Argv: argv, IncludeIgnored: true, CallsQubes: backend.Choose(profile).OtherQubes, Announce: ask.AtTerminal(nil).Announce, Console: console, Terminal: console.Mode}
	if r.CallsQubes { // this qube is the disposable, so the guest starts here
		r.Profile.Layer = backend.Local(profile)
	}
	if err := project.Untar(os.Stdin, folder.Path("project"), r.Limits()); err != nil {
		return err
	}

	r.Signals = terminal.CatchSignals()
	ctx, release := terminal.UntilSignal(r.Signals)
	r.Project, err = project.At(ctx, fsutil.Real(folder.Path("project")))
	if err == nil {
		err = r.Prepare(ctx)
	}
	release()
	if err != nil {
		return err
	}
	defer r.Close()
	made, ended := r.Run(ctx)
	if made == nil {
		return ended
	}
	broker.SayDenied(terminal.Say, made.Denied, profile.Name)
	if len(made.Result.LeftOut) > 0 {
		terminal.Say("ignored, special or past a limit, so not in the patch: %s", strings.Join(made.Result.LeftOut, ", "))
	}
	var out io.Writer = patch
	if terminal.Is(patch) {
		out = terminal.NewFilter(patch, func(terminal.Query) {})
	}
	diff, err := review.TreeDiff(made.Store(ctx), made.Sent.Tree, made.Result.Tree, false)
	if err == nil {
		err = diff.WriteExact(out, false)
	}
	return cmp.Or(errors.Join(err, made.Drop()), ended)
}
