package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/attach"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/group"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/terminal"
)

func runCommand() *cobra.Command {
	var spec live.Spec
	var count int
	cmd := &cobra.Command{
		Use:   "run [flags] -- CMD...",
		Short: "Run a command on a copy of the project and bring its work back",
		Long: `Send the project to a guest, run CMD there, and store its work as a run.
The project itself is not touched until you apply the run.

Ctrl-C stops the command and keeps its work. Where a full-screen program takes
Ctrl-C for itself, press Ctrl-] three times. Ctrl-] and then d detaches: the
run goes on, and qubicle attach returns to it. Ctrl-] and then a shows a question
that waits for your approval.

The exit status is the command's own or its check's, or: 124 time-out,
125 qubicle failed, 126 refused, 127 command not found, 128+N signal N.`,
		Example: `  qubicle run -- sh -c 'gofmt -w . && go test ./...'
  qubicle run -d --name login --publish 3000 -- claude
  qubicle run -d --count 5 --name try -- claude -p 'Fix the flaky test'
  qubicle run -d --check 'make test' --rounds 5 -- claude -p 'Fix the build'
  qubicle run --timeout 30m --apply -- make generate
  qubicle run --env CI=1 --borrow ~/go/pkg/mod -- go test ./...
  qubicle run --continue 3fa9 -- bash`,
		Args: func(cmd *cobra.Command, argv []string) error {
			if len(argv) == 0 && spec.Agent != "" {
				return nil
			}
			return needsCommand(cmd, argv)
		},
		Annotations: map[string]string{passesStatus: "yes"},
		RunE: func(cmd *cobra.Command, argv []string) error {
			spec.Argv = argv
			if len(argv) == 0 {
				c, err := plan.LoadConfig()
				if err != nil {
					return err
				}
				agent, err := c.Agent(spec.Agent)
				if err != nil {
					return err
				}
				spec.Argv = agent.Command
			}
			if cmd.Flags().Changed("count") {
				return startGroup(cmd, spec, count)
			}
			return startRun(cmd, spec)
		},
	}
	addRunFlags(cmd, &spec)
	f := cmd.Flags()
	f.SetInterspersed(false)
	f.BoolVar(&spec.Clean, "clean", false, "send HEAD, without uncommitted changes, and borrow only what --borrow names")
	f.StringArrayVar((*[]string)(&spec.Include), "include", nil, "also send the ignored file, folder or pattern `PATH`; may be repeated")
	f.StringVar(&spec.From, "continue", "", "start from the files and commits of `RUN`, with its profile, layer, image and time-out")
	f.StringVar((*string)(&spec.Ref), "from", "", "start from the branch or commit `REF`, without switching to it")
	f.IntVar(&count, "count", 0, "with -d, start `N` runs of one snapshot, each with its number in $QUBICLE_INDEX; --name then names the group")
	addWorkspaceFlag(cmd, &spec.Workspace)
	cmd.MarkFlagsMutuallyExclusive("workspace", "continue")
	cmd.MarkFlagsMutuallyExclusive("clean", "continue")
	cmd.MarkFlagsMutuallyExclusive("include", "continue")
	cmd.MarkFlagsMutuallyExclusive("from", "continue")
	completeFlag(cmd, "continue", completeRuns)
	return cmd
}

// addRunFlags adds the flags that run and resume share.
func addRunFlags(cmd *cobra.Command, spec *live.Spec) {
	f := cmd.Flags()
	addProfileFlag(cmd, &spec.Profile)
	f.BoolVarP(&spec.Detach, "detach", "d", false, "print the run's ID once the command has started, and let it go on alone")
	f.StringVar(&spec.Name, "name", "", "give the run a `NAME`, which works wherever its ID does")
	f.Var(publishFlag{&spec.Publish}, "publish", "forward `[HOSTPORT:]GUESTPORT` from this machine's loopback to the run; may be repeated")
	f.Var(layerFlag{&spec.Layer}, "layer", "the boundary: "+strings.Join(backend.Choices(), ", "))
	f.StringVar(&spec.Image, "image", "", "run in a container of `IMAGE`: a local image, the path of a root folder, or \"devcontainer\"")
	f.BoolFunc("devcontainer", "build the project's dev container, and run in it; --devcontainer=NAME chooses among several", func(value string) error {
		wanted, err := strconv.ParseBool(value)
		if err != nil {
			wanted, spec.DevcontainerName = true, value
		}
		spec.Devcontainer = &wanted
		return nil
	})
	f.BoolVar(&spec.NoSandbox, "no-sandbox", false, "give the command root in its container or VM")
	f.Var((*config.Duration)(&spec.Timeout), "timeout", "stop the command after this long, and keep its work")
	f.BoolVar(&spec.Apply, "apply", false, "apply the work if the command and its check succeed, and nothing is held or noted")
	f.Var(checkFlag{&spec.Check}, "check", "run the shell line `COMMAND` on the result, in a fresh guest with no keys")
	f.Var((*roundsFlag)(&spec.Rounds), "rounds", "give a failed check back to the agent, until it has tried `N` times")
	f.StringVar(&spec.Agent, "agent", "", "treat the command as the agent `NAME`; with no command, start that agent")
	f.StringArrayVar((*[]string)(&spec.Env), "env", nil, "pass the variable `NAME[=VALUE]` in; may be repeated")
	f.StringArrayVar((*[]string)(&spec.Allow), "allow", nil, "let this run connect to `HOST`, except on Qubes OS; may be repeated")
	f.StringArrayVar((*[]string)(&spec.Borrow), "borrow", nil, "also borrow the ignored folder or the cache `PATH`; may be repeated")
	completeFlag(cmd, "agent", completeFromConfig((*config.Config).AgentNames))
	completeFlag(cmd, "layer", cobra.FixedCompletions(backend.Choices(), cobra.ShellCompDirectiveNoFileComp))
}

func needsCommand(cmd *cobra.Command, argv []string) error {
	if len(argv) == 0 || argv[0] == "" {
		return fmt.Errorf("no command was given: %s -- CMD", cmd.CommandPath())
	}
	return nil
}

func startRun(cmd *cobra.Command, spec live.Spec) error {
	if spec.Detach {
		spec.Terminal = cmp.Or(spec.Terminal, terminal.ForDetached())
		_, err := startDetached(cmd, spec, detachedInput())
		return err
	} else if err := prepareRun(cmd, &spec); err != nil {
		return err
	}
	return attach.Foreground(spec, terminal.Open(), terminal.CatchSignals())
}

func prepareRun(cmd *cobra.Command, spec *live.Spec) error {
	if spec.Apply && spec.Workspace != runproto.ReadWrite {
		return fmt.Errorf("with --workspace %s no work comes back, so there is nothing to --apply", spec.Workspace)
	}
	spec.HasTerminal = ask.HasTerminal()
	_, err := (locate.Finder{Dir: spec.Dir, Say: terminal.Say}).ProjectFor(cmd.Context(), spec.Workspace)
	return err
}

// startDetached prints and returns the run's ID, once its command has started.
func startDetached(cmd *cobra.Command, spec live.Spec, stdin io.Reader) (string, error) {
	if err := prepareRun(cmd, &spec); err != nil {
		return "", err
	}
	console, signals := terminal.Open(), terminal.CatchSignals()
	holder, err := live.Start(spec, stdin)
	if err != nil {
		return "", err
	}
	ctx, release := terminal.UntilSignal(signals)
	defer release()
	defer console.Close()
	id, err := holder.AwaitRunning(ctx, func(event live.Event) { event.Show(console) })
	if err == nil {
		console.Progress("")
		fmt.Println(id)
		console.Say("started run %s; qubicle attach %[1]s, output %[1]s and stop %[1]s reach it", cmp.Or(spec.Name, id))
	}
	return id, err
}

// detachedInput returns nil unless stdin is a file or a pipe.
func detachedInput() io.Reader {
	if terminal.HasInput() {
		return os.Stdin
	}
	return nil
}

func startGroup(cmd *cobra.Command, spec live.Spec, count int) error {
	switch {
	case count < 1 || count > group.MaxCount:
		return fmt.Errorf("--count must be from 1 to %d", group.MaxCount)
	case !spec.Detach:
		return failure.Hint(errors.New("the runs of --count cannot share your terminal"), "add -d, and then use qubicle wait")
	case spec.Apply:
		return failure.Hint(errors.New("the runs of --count cannot all be applied"), "leave --apply out, and apply the best one afterwards")
	}
	proj, err := find.ProjectFor(cmd.Context(), spec.Workspace)
	if err != nil {
		return err
	}
	spec.Name = cmp.Or(spec.Name, "group-"+strings.ToLower(rand.Text()[:4]))
	spec.Terminal, spec.HasTerminal = terminal.ForDetached(), ask.HasTerminal()
	ctx, release := terminal.UntilSignal(terminal.CatchSignals())
	defer release()
	console := terminal.Open()
	defer console.Close()
	ids, err := group.Start(ctx, proj, spec, count, detachedInput(), console)
	if len(ids) > 0 {
		fmt.Println(strings.Join(ids, "\n"))
		console.Say("started %d of %d runs as the group %s; qubicle list %[3]s compares them, and wait, stop and drop take that name", len(ids), count, spec.Name)
	}
	return err
}
