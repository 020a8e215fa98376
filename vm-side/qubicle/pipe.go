package main

import (
	"cmp"
	"context"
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
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/broker"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/runner"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/sandbox/scratch"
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
				layer = backend.Qubes
			}
			profile, err := broker.ProfileForCalls(profileName, layer)
			if err != nil {
				return err
			}
			profile.Timeout = cmp.Or(timeout, profile.Timeout)
			return pipe(plan.Choice{Options: plan.Options{Argv: argv, Piped: true}, Settings: profile})
		},
	}
	cmd.Flags().SetInterspersed(false)
	addProfileFlag(cmd, &profileName)
	cmd.Flags().Var(&timeout, "timeout", "stop the command after this long, and print its work")
	return cmd
}

// pipe runs a command on the tar on stdin, and writes its work to stdout as a patch.
func pipe(choice plan.Choice) error {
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
	folder, err := scratch.New()
	if err != nil {
		return err
	}
	defer folder.Remove()
	if err := project.Untar(os.Stdin, folder.Path("project"), choice.Limits()); err != nil {
		return err
	}
	run, stored, err := provisionPiped(choice, fsutil.Real(folder.Path("project")))
	if err != nil {
		return err
	}
	defer run.Close()
	kept, ended := run.Wait(func() bool { return false })
	if !kept {
		return ended
	}
	return cmp.Or(errors.Join(printPatch(os.NewFile(uintptr(fd), "stdout"), stored.Run), stored.Drop()), ended)
}

func provisionPiped(choice plan.Choice, dir string) (run *runner.Run, stored *store.Live, err error) {
	signals := terminal.CatchSignals()
	err = terminal.Interruptible(signals, func(ctx context.Context) error {
		run, stored, err = provisionIn(ctx, choice, dir, signals)
		return err
	})
	return run, stored, err
}

func provisionIn(ctx context.Context, choice plan.Choice, dir string, signals chan os.Signal) (_ *runner.Run, _ *store.Live, err error) {
	console := terminal.Open()
	choice.Terminal = console.Mode
	choice.Project, err = project.At(ctx, dir)
	if err != nil {
		return nil, nil, err
	}
	p, err := plan.Describe(choice, console.Say)
	if err != nil {
		return nil, nil, err
	}
	stored, err := store.Create(p.Record)
	if err != nil {
		return nil, nil, err
	}
	run, err := runner.Provision(ctx, p, stored, runner.Frontend{
		Console: console, Person: ask.AtTerminal(console.Say), Signals: signals,
		OnUnstored: func(err error) {
			if err != nil {
				console.Say("%v", failure.Hint(err, "make room; this tries again every 30 seconds"))
			}
		},
	})
	if err != nil {
		return nil, nil, errors.Join(err, stored.Drop())
	}
	return run, stored, nil
}

func printPatch(to *os.File, run *store.Run) error {
	broker.SayDenied(terminal.Say, run.Denied, run.Profile)
	if len(run.Result.LeftOut) > 0 {
		terminal.Say("ignored, special or past a limit, so not in the patch: %s", strings.Join(run.Result.LeftOut, ", "))
	}
	var out io.Writer = to
	if terminal.Is(to) {
		out = terminal.NewFilter(to, func(terminal.Query) {})
	}
	diff, err := review.TreeDiff(run.Store(context.Background()), run.Sent.Tree, run.Result.Tree, false)
	if err != nil {
		return err
	}
	return diff.WriteExact(out, false)
}
