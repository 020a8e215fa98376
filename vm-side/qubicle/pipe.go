package main

import (
	"cmp"
	"errors"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/links"
	"qubicle/vm-side/outing"
	"qubicle/vm-side/review"
	"qubicle/vm-side/scratch"
	"qubicle/vm-side/terminal"
	"qubicle/vm-side/workspace"
)

func pipeCommand() *cobra.Command {
	var profileName string
	var timeout config.Duration
	cmd := &cobra.Command{
		Use:   "pipe [flags] -- CMD...",
		Short: "Run a command on a tar from stdin, and print its work as a patch",
		Long: `Unpack a tar from stdin, run CMD on it in the sandbox, and print only the patch on
stdout. CMD's own output goes to stderr. This is the form for qvm-run --dispvm,
where it runs in the disposable itself. The exit statuses are those of qubicle run.`,
		Example:     "  git archive HEAD | qubicle pipe -- gofmt -w . | qubicle import",
		Args:        needsCommand,
		Annotations: map[string]string{passesStatus: "yes"},
		RunE: func(_ *cobra.Command, argv []string) error {
			var layer config.Layer
			if os.Getenv("QREXEC_REMOTE_DOMAIN") != "" { // started by qvm-run, whatever this looks like
				layer = config.Qubes
			}
			profile, err := profileForCalls(profileName, layer)
			if err != nil {
				return err
			}
			profile.Timeout = cmp.Or(timeout, profile.Timeout)
			return pipe(profile, argv)
		},
	}
	cmd.Flags().SetInterspersed(false)
	addProfileFlag(cmd, &profileName)
	cmd.Flags().Var(&timeout, "timeout", "stop the command after this long, and print its work")
	return cmd
}

func pipe(profile config.Profile, argv []string) error {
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
	o := outing.Outing{Profile: profile, Argv: argv, Whole: true, CallsQubes: links.InOtherQubes(profile), Console: terminal.Open()}
	if o.CallsQubes { // this qube is the guest's place
		o.Profile.Layer = config.Sandbox
		if profile.Image != "" {
			o.Profile.Layer = config.Container
		}
	}
	if err := workspace.Untar(os.Stdin, folder.Path("project"), o.Limits()); err != nil {
		return err
	}

	o.Signals = catchSignals()
	ctx, release := untilSignal(o.Signals)
	o.Project, err = workspace.At(ctx, fsutil.Real(folder.Path("project")))
	if err == nil {
		err = o.Prepare(ctx)
	}
	release()
	if err != nil {
		return err
	}
	defer o.Close()
	made, ended := o.Go(ctx)
	if made == nil {
		return ended
	}
	sayDenied(made.Denied, profile.Name)
	if len(made.Result.LeftOut) > 0 {
		say("ignored, special or past a limit, so not in the patch: %s", strings.Join(made.Result.LeftOut, ", "))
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
