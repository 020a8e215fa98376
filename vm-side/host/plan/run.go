package plan

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/personal"
	"qubicle/vm-side/host/presets"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// IndexVariable tells the command which run of its group it is.
const IndexVariable = "QUBICLE_INDEX"

// Run describes a run in full. Nothing changes it once Describe has returned.
type Run struct {
	Choice
	Placement backend.Placement
	// Record is what the store starts with.
	Record store.Record
	// APIs are those of the command's agent.
	APIs []string
	// Caches are the borrowed folders of the home, which start with ~/.
	Caches []string
	// IsAgent is set if the command was recognised, and IsInteractive if a message can be typed into it.
	IsAgent, IsInteractive bool
	// Again, if set, is the command for a further round in the same guest, which reads a message on stdin.
	Again []string
	// Personal is the user's own set-up for the agent, and WithoutKey the advice for when none of its APIs is offered.
	Personal   personal.Setup
	WithoutKey string
}

// Describe resolves a choice into a run, or returns the reason why it cannot be made. It starts nothing.
func Describe(c Choice, say func(format string, args ...any)) (r Run, err error) {
	agent, err := presets.Find(c.Settings.File(), c.Agent, c.Argv)
	if err != nil {
		return r, err
	}
	r = Run{Choice: c, Record: c.record(agent), APIs: agent.APIs}
	if c.Workspace == runproto.NoAccess {
		r.Project, r.Settings.SetupInputs = project.Project{Root: runproto.Workspace, Subfolder: "."}, nil
	}
	if !c.IsCheck {
		r.WithoutKey = agent.WithoutKey
	}
	if err := r.addPersonal(&agent, func(text string) { say("%s", text) }); err != nil {
		return r, err
	}
	plan, err := r.plan(agent, say)
	if err != nil {
		return r, err
	}
	plan.Command = r.withPersonal(plan.Command)
	if err := r.describeRounds(agent); err != nil {
		return r, err
	}
	r.Caches, plan.Command.Pauses = plan.Borrowed, r.Again != nil
	if r.IsInteractive && agent.IsRecognised() {
		plan.Command.Needless = agent.NeedlessHosts
	}
	r.Placement, err = backend.Resolve(backend.Request{Profile: r.Settings, Plan: plan, Project: r.Project.Root, InDisposable: c.Piped, IsCheck: c.IsCheck, Say: say})
	if err != nil {
		return r, err
	}
	r.Record.Layer, r.Record.Image = string(r.Placement.Layer), r.Placement.Plan.Image
	if c.Earlier != nil && !c.IsCheck {
		say("%s", r.describeInherited())
	}
	return r, nil
}

func (c Choice) hasKeyboard() bool { return c.Terminal != nil && c.Terminal.Stdin }

func (r *Run) describeRounds(agent presets.Match) error {
	r.IsAgent, r.IsInteractive = agent.Name != "", r.hasKeyboard() && !agent.IsHeadless()
	hasCheck := len(r.Check)+len(r.Settings.Check) > 0
	switch {
	case r.IsCheck || r.Piped:
	case r.Workspace != runproto.ReadWrite && len(r.Check)+r.Rounds > 0:
		return fmt.Errorf("with --workspace %s no work comes back, so there is nothing to check", r.Workspace)
	case r.ForEditor && r.Rounds > 1:
		return errors.New("an editor's agent takes no --rounds")
	case r.ForEditor:
	case r.Rounds > 1 && !hasCheck:
		return failure.Hint(errors.New("--rounds needs a check whose failure goes back to the agent"), "add --check COMMAND, or check in the profile")
	case r.Rounds > 1 && r.IsInteractive && agent.IsRecognised() && len(agent.Headless) > 0:
		return failure.Hint(fmt.Errorf("--rounds needs an agent that exits when it is done, and this starts %s for a person", agent.Name),
			"give it a prompt, as in: %s PROMPT", untrusted.Shell(append(slices.Clip(agent.Command), agent.Headless[0])...))
	case agent.HeadlessCommand() != nil && (r.Rounds > 1 || !r.IsInteractive):
		r.Again = agent.HeadlessCommand()
	case r.Rounds > 1:
		r.Again = r.guestArgv()
	}
	return nil
}

func (c Choice) plan(agent presets.Match, say func(format string, args ...any)) (runproto.Plan, error) {
	plan, err := New(c.Settings, c.Project.Root, c.guestArgv(), agent, func(text string) { say("%s", text) })
	if err != nil {
		return plan, err
	}
	for _, secret := range plan.Secrets {
		if fsutil.Within(secret, c.Project.Root) {
			return plan, failure.Hint(fmt.Errorf("the key %s lies in the project", untrusted.Name(secret)), "move it out, and change the configuration")
		}
	}
	if c.Member.Index > 0 {
		plan.Command.Env = append(plan.Command.Env, IndexVariable+"="+strconv.Itoa(c.Member.Index))
	}
	if c.IsCheck { // whose notices nobody reads
		plan.Command.Caches = nil
	}
	plan.Command.Terminal, plan.NoSandbox, plan.ReadOnlyWorkspace = c.Terminal, c.NoSandbox, c.Workspace == runproto.ReadOnly
	plan.Sidecars, err = sidecars(c.Settings)
	return plan, err
}

// guestArgv finds a program that is named by its place in the project, in every guest.
func (c Choice) guestArgv() []string {
	if !filepath.IsAbs(c.Argv[0]) {
		return c.Argv
	}
	program := filepath.Join(fsutil.Real(filepath.Dir(c.Argv[0])), filepath.Base(c.Argv[0]))
	if name, inside := strings.CutPrefix(program, c.Project.Root+"/"); inside {
		return append([]string{runproto.Workspace + "/" + name}, c.Argv[1:]...)
	}
	return c.Argv
}

func (c Choice) record(agent presets.Match) store.Record {
	record := store.Record{
		Name: c.Name, Project: exact.String(c.Project.Root), Subfolder: exact.String(c.Project.Subfolder),
		Command: c.Argv, Agent: c.Agent, Resume: agent.ResumeCommand(), Profile: c.Settings.Name,
		Workspace: c.Workspace, NoSandbox: c.NoSandbox, Timeout: c.Timeout,
		Clean: c.isClean(), Devcontainer: c.Settings.Devcontainer, DevcontainerName: c.Settings.DevcontainerName, Group: c.Member.Group, Index: c.Member.Index,
		Repository: exact.String(c.Project.Repository()), Include: c.Include, Borrow: c.Borrow, ConnectTimeout: time.Duration(c.Settings.ConnectTimeout),
	}
	record.CheckCommand, record.ProfileCheck, record.NoKeyboard = c.Check, c.Settings.Check, !c.hasKeyboard()
	record.ForEditor = c.ForEditor
	if c.Workspace != runproto.ReadWrite || c.IsCheck {
		return record
	}
	var keep []string
	for _, path := range slices.Concat(agent.Keep, c.Settings.Keep) {
		keep = append(keep, strings.TrimPrefix(string(path), "~/"))
	}
	if c.Resume {
		keep = append(keep, c.Earlier.Keep...)
		if record.Resume == nil {
			record.Resume = c.Earlier.Resume
		}
	}
	record.Keep = withoutInner(keep)
	return record
}

// withoutInner sorts paths, and leaves out those that lie in another.
func withoutInner(paths []string) (outermost []string) {
	for _, path := range slices.Sorted(slices.Values(paths)) {
		if !slices.ContainsFunc(outermost, func(outer string) bool { return fsutil.Within(path, outer) }) {
			outermost = append(outermost, path)
		}
	}
	return outermost
}

// describeInherited says what a run that continues another runs with.
func (r Run) describeInherited() string {
	settings := []string{"profile " + r.Settings.Name, "layer " + string(r.Placement.Layer)}
	if r.Placement.Plan.Image != "" {
		settings = append(settings, "image "+untrusted.Name(string(r.Placement.Plan.Image)))
	}
	if r.Settings.Devcontainer {
		settings = append(settings, "the dev container")
	}
	if r.Settings.Timeout > 0 {
		settings = append(settings, "timeout "+r.Settings.Timeout.String())
	}
	if r.Settings.Memory > 0 {
		settings = append(settings, "memory "+r.Settings.Memory.String())
	}
	if r.Settings.Pids > 0 {
		settings = append(settings, fmt.Sprintf("pids %d", r.Settings.Pids))
	}
	text := fmt.Sprintf("continuing run %s with %s", r.Earlier.ID, strings.Join(settings, ", "))
	if r.Earlier.NoSandbox && !r.NoSandbox {
		text += "\nthat run had --no-sandbox, which is not kept; give it again if you want it"
	}
	return text
}
