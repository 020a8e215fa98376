package runproto

import (
	"cmp"
	"errors"

	"qubicle/internal/exact"
)

// Plan is a command and the isolation that it is to run in.
type Plan struct {
	Command Command `json:"command"`
	// ReadOnly has paths of the machine that runs the command, which the command may read.
	ReadOnly exact.List `json:"read_only,omitempty"`
	// Borrowed has folders below ~/ on that machine. The command's changes do not reach them.
	Borrowed exact.List `json:"borrowed,omitempty"`
	// Secrets stay hidden, in whatever folder they lie.
	Secrets exact.List `json:"secrets,omitempty"`
	// Search says where that machine has files of the user's, among which some may be private.
	Search    Search    `json:"search,omitempty"`
	Resources Resources `json:"limits"`
	// ReadOnlyWorkspace keeps the command from changing its copy of the project.
	ReadOnlyWorkspace bool `json:"read_only_workspace,omitempty"`
	// Nested allows a sandbox inside ours.
	Nested bool `json:"nested,omitempty"`

	// Container puts a container around the sandbox. Image is a local image or the
	// path of a root folder. If it is empty, the container shows the machine's system.
	Container bool         `json:"container,omitempty"`
	Image     exact.String `json:"image,omitempty"`
	// NoSandbox leaves the sandbox out. The caller allows it only inside another layer.
	NoSandbox bool `json:"no_sandbox,omitempty"`

	// Engine starts the containers. It is empty for Podman. Runtime is its OCI runtime, if one is named.
	Engine  string `json:"engine,omitempty"`
	Runtime string `json:"runtime,omitempty"`
	// Sidecars start one after the other, before the command.
	Sidecars []Sidecar `json:"sidecars,omitempty"`
	// Devcontainer is set if Image was built from a devcontainer.json.
	Devcontainer *Devcontainer `json:"devcontainer,omitempty"`
	// Docker starts a Docker engine for the command, which is root in a VM or a disposable.
	Docker bool `json:"docker,omitempty"`
	// FromPath is set if the caller has already found what the programs on its PATH need.
	FromPath *FromPath `json:"from_path,omitempty"`
	// NoToolchains hides the toolchains. It is never sent.
	NoToolchains bool `json:"-"`
	// Bare means that the guest is itself a container or a pod, and can make no namespaces or mounts.
	Bare bool `json:"bare,omitempty"`
}

// Search is where a guest looks for private files.
type Search string

// The values of Search.
const (
	// SearchAll is for the user's own machine.
	SearchAll Search = ""
	// SearchNoSystem is for a machine whose system was made for guests.
	SearchNoSystem Search = "no-system"
	// SearchNothing is for a machine that the caller has shown no private file.
	SearchNothing Search = "nothing"
)

// Command is what is to run.
type Command struct {
	// Setup, if any, runs first, with no input and with its output on stderr.
	Setup    exact.List `json:"setup,omitempty"`
	Argv     exact.List `json:"argv"`
	Env      exact.List `json:"env"`
	Terminal *Terminal  `json:"terminal,omitempty"`
	Files    []File     `json:"files,omitempty"`
	// Inherited yields to Env, and to the variables of an image or a dev container.
	Inherited Inherited `json:"inherited,omitzero"`
	// Caches are folders below ~/ that the caller has and does not lend. EventExited names those that the command has filled.
	Caches []string `json:"caches,omitempty"`
	// Pauses keeps the sandbox after Argv has succeeded, so that the caller can have another round run there.
	Pauses bool `json:"pauses,omitempty"`
	// Needless has hosts to which the guest itself refuses the first connection, so that nobody is asked about it.
	Needless []string `json:"needless,omitempty"`
	// AgentProgram is the agent that Argv starts, perhaps through another program.
	AgentProgram exact.String `json:"agent_program,omitempty"`
	// Brought is where a Bare guest finds the caller's copy of that agent.
	Brought *Brought `json:"brought,omitempty"`
	// Agent is set if the user has defined that agent. The guest knows the built-in ones.
	Agent *Agent `json:"agent,omitempty"`
}

// Inherited has the user's terminal, locale and time zone.
type Inherited struct {
	Env exact.List `json:"env,omitempty"`
	// Terminfo and Zone are the files that TERM and TZ refer to, for a guest that lacks them.
	Terminfo []byte `json:"terminfo,omitempty"`
	Zone     []byte `json:"zone,omitempty"`
}

// FromPath describes the programs on a PATH.
type FromPath struct {
	// Shown has the source and target of each mount and link that they need.
	Shown [][2]exact.String `json:"shown,omitempty"`
	// Absent has the names of those that cannot come along, each with the reason.
	Absent map[string]string `json:"absent,omitempty"`
	// Checkouts has the files that come without the checkout that they are in, each with its top folder.
	Checkouts map[string]string `json:"checkouts,omitempty"`
}

// Agent is what an agent needs on its first start in an empty home.
type Agent struct {
	Name string     `json:"name"`
	APIs []string   `json:"apis,omitempty"`
	Env  exact.List `json:"env,omitempty"`
	// Settings is a TOML document with a table for each settings file, named by its path from ~/.
	Settings string `json:"settings,omitempty"`
}

// File is a file to place in the command's home.
type File struct {
	Path       exact.String `json:"path"`
	Content    []byte       `json:"content,omitempty"`
	Executable bool         `json:"executable,omitempty"`
}

// Resources are the limits on the command's processes. Zero means no limit.
type Resources struct {
	Memory int64   `json:"memory,omitempty"`
	Pids   int     `json:"pids,omitempty"`
	CPUs   float64 `json:"cpus,omitempty"`
	Disk   int64   `json:"disk,omitempty"`
}

// Isolation reports the protections that depend on the machine.
type Isolation struct {
	// Landlock is the version in force, or 0.
	Landlock int `json:"landlock"`
	// Limits says what enforces the Resources, if any are set.
	Limits string `json:"limits,omitempty"`
	// Qube is the name that a disposable gives itself, by which dom0's prompts call it.
	Qube string `json:"qube,omitempty"`
	// Boundary is set by the caller, for a guest that has no sandbox of ours. It says what stands in its place.
	Boundary string `json:"boundary,omitempty"`
}

// Access is what a command may do with the project. It implements pflag.Value.
type Access string

// The values of Access.
const (
	ReadWrite Access = ""
	ReadOnly  Access = "ro"
	NoAccess  Access = "none"
)

func (a Access) String() string { return cmp.Or(string(a), "rw") }

// Type implements pflag.Value.
func (Access) Type() string { return "rw|ro|none" }

// Set implements pflag.Value.
func (a *Access) Set(text string) error {
	for _, known := range []Access{ReadWrite, ReadOnly, NoAccess} {
		if text == known.String() {
			*a = known
			return nil
		}
	}
	return errors.New("it must be rw, ro or none")
}

// Personal describes the user's own files for an agent.
type Personal struct {
	// Home is the user's home folder. In the files that MentionsHome names, the guest's takes its place.
	Home         exact.String `json:"home"`
	MentionsHome exact.List   `json:"mentions_home,omitempty"`
	// InProject has the paths of the workspace that get a link to the same name in PersonalFolder, unless they exist.
	InProject exact.List `json:"in_project,omitempty"`
}

// PersonalFolder is in the home folder, and has the user's files for the agent that git ignores in the project.
const PersonalFolder = ".local/share/qubicle-personal"

// PersonalTime is the time of those files, in seconds since 1970. One that still has it is not part of the kept state.
const PersonalTime = 946_684_800
