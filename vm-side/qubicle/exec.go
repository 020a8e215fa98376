package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/inplace"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/sessions"
	"qubicle/vm-side/host/terminal"
)

func execCommand() *cobra.Command {
	var spec live.SessionSpec
	var bypass, review bool
	cmd := &cobra.Command{
		Use:   "exec [flags] -- CMD... | exec --review [PATH...]",
		Short: "Run one command in the sandbox, as if on the project itself",
		Long: `Run one command in the sandbox, at the project's own path. This is the form for
an agent's tool runner. The command works on a private copy without your secrets.
Its changes and commits are in the project when it returns, and qubicle undo takes
them back. Held changes become a run to review. Changes to ignored paths stay with
your later commands, and --review makes a run of them.

With --session, the sandbox stays for later commands, with its /tmp, home and
background processes. qubicle stop NAME ends it.

With --bypass the command runs outside the sandbox, if a rule or a person
allows it. The exit statuses are those of qubicle run.`,
		Example: "  qubicle exec -- go test ./...\n  qubicle exec --session dev -- git commit -am Fix\n  qubicle exec --review node_modules\n  qubicle exec --bypass -- git fetch",
		Args: func(cmd *cobra.Command, args []string) error {
			if review {
				return nil
			}
			return needsCommand(cmd, args)
		},
		Annotations: map[string]string{passesStatus: "yes"},
		RunE: func(cmd *cobra.Command, argv []string) error {
			if spec.Name != "" {
				spec.Profile = cmp.Or(spec.Profile, os.Getenv(plan.ProfileVariable))
				return sessions.Exec(spec, argv, nil, terminal.Open(), prepareSession(cmd.Context(), spec.Workspace))
			}
			profile, err := plan.LoadProfile(spec.Profile)
			if err != nil {
				return err
			}
			project, err := find.ProjectFor(cmd.Context(), spec.Workspace)
			switch {
			case err != nil:
				return err
			case review:
				return reviewPrivate(cmd.Context(), profile, project, argv)
			case bypass:
				return inplace.ExecOutside(cmd.Context(), profile, project, argv, terminal.Open())
			}
			debug.SetGCPercent(400) // most of its memory is the layer's state, which it keeps
			os.Setenv("PATH", inplace.SearchPath(project, spec.Workspace))
			return inplace.Exec(cmd.Context(), inplace.Options{Profile: profile, Project: project, Workspace: spec.Workspace, Argv: argv}, terminal.Open())
		},
	}
	cmd.Flags().SetInterspersed(false)
	addProfileFlag(cmd, &spec.Profile)
	addWorkspaceFlag(cmd, &spec.Workspace)
	cmd.Flags().StringVar(&spec.Name, "session", "", "run in the project's sandbox of this `NAME`, which starts on first use")
	cmd.Flags().BoolVar(&bypass, "bypass", false, "run outside the sandbox, after approval")
	cmd.Flags().BoolVar(&review, "review", false, "make a run of what commands have changed in ignored paths")
	cmd.MarkFlagsMutuallyExclusive("bypass", "review", "session")
	cmd.MarkFlagsMutuallyExclusive("bypass", "review", "workspace")
	return cmd
}

// prepareSession returns what has to happen before a session starts.
func prepareSession(ctx context.Context, access runproto.Access) func() error {
	return func() error {
		_, err := find.ProjectFor(ctx, access)
		return err
	}
}

// reviewPrivate makes a run of the layer's private changes at the paths that the user has typed.
func reviewPrivate(ctx context.Context, profile config.Profile, p project.Project, typed []string) error {
	var paths []string
	for _, name := range typed {
		if !filepath.IsAbs(name) {
			name = filepath.Join(p.Root, p.Subfolder, name)
		}
		path, inside := strings.CutPrefix(filepath.Clean(name), p.Root+"/")
		if !inside {
			return failure.Hint(fmt.Errorf("%s is not inside the project", untrusted.Name(name)), "without a path, all private changes are shown")
		}
		paths = append(paths, path)
	}
	l, err := inplace.OpenLayer(ctx, inplace.Options{Profile: profile, Project: p, Workspace: runproto.ReadOnly, Command: []string{"qubicle", "exec", "--review"}, Person: ask.AtTerminal(terminal.Say)})
	if err != nil {
		return err
	}
	run, err := l.Review(paths)
	if err := errors.Join(err, l.Close()); err != nil {
		return err
	} else if run == nil {
		terminal.Say("commands have changed nothing there that the project lacks")
		return nil
	}
	fmt.Println(run.ID)
	terminal.Say("run %s has %s: qubicle diff %[1]s, then qubicle apply %[1]s --accept-risky", run.ID, report.Count(run.Result.Files, "file"))
	return nil
}
