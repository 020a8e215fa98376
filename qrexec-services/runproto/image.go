package runproto

import (
	"strings"

	"qubicle/internal/exact"
)

// BuiltPrefix starts the name of an image that the caller sends with an OperationLoad. No
// engine's name for an image can start with it.
const BuiltPrefix = "@built-"

// IsBuilt reports whether an image is one that the caller sends.
func IsBuilt(image string) bool { return strings.HasPrefix(image, BuiltPrefix) }

// Sidecar is a container that shares the command's loopback and limits.
type Sidecar struct {
	// Name is also a name for loopback.
	Name  string       `json:"name"`
	Image exact.String `json:"image"`
	Env   exact.List   `json:"env,omitempty"`
	// These replace the image's own, unless they are nil or empty.
	Entrypoint exact.List `json:"entrypoint,omitzero"`
	Command    exact.List `json:"command,omitempty"`
	User       string     `json:"user,omitempty"`
	Dir        string     `json:"dir,omitempty"`
	// Ready runs in the sidecar until it succeeds.
	Ready exact.List `json:"ready,omitempty"`
	// Completes is set for one that is ready when it has exited with status 0.
	Completes bool `json:"completes,omitempty"`
}

// Devcontainer has the settings of a dev container that take effect when it starts.
type Devcontainer struct {
	Env exact.List `json:"env,omitempty"`
	// RemoteEnv follows Env, and may refer to earlier variables as ${containerEnv:NAME}.
	RemoteEnv exact.List `json:"remote_env,omitempty"`
	Steps     []Step     `json:"steps,omitempty"`
	// Probe is empty, or a key of ProbeFlags.
	Probe string `json:"probe,omitempty"`
	// Folder is one more path of the project's top, and the Steps run in its Subfolder. If
	// StartsThere is set, so does the command.
	Folder      string `json:"folder,omitempty"`
	Subfolder   string `json:"subfolder,omitempty"`
	StartsThere bool   `json:"starts_there,omitempty"`
	// Hosts are the other names of its services.
	Hosts []string `json:"hosts,omitempty"`
}

// ProbeFlags has the shell's flags for each value of userEnvProbe.
var ProbeFlags = map[string][]string{"none": nil, "loginShell": {"-l"}, "interactiveShell": {"-i"}, "loginInteractiveShell": {"-l", "-i"}}

// Phases are the keys of a dev container's commands, in the order in which they run.
var Phases = []string{"onCreateCommand", "updateContentCommand", "postCreateCommand", "postStartCommand", "postAttachCommand"}

// Step is a command for one of the Phases.
type Step struct {
	Phase string     `json:"phase"`
	Argv  exact.List `json:"argv"`
}

// Recipe describes how to make an image. Its paths are relative to the project's top folder.
type Recipe struct {
	// Image is pulled unless there is a Dockerfile, which is that file's text.
	Image      string            `json:"image,omitempty"`
	Dockerfile string            `json:"dockerfile,omitempty"`
	Context    string            `json:"context,omitempty"`
	Target     string            `json:"target,omitempty"`
	Args       map[string]string `json:"args,omitempty"`
	// Copy has files of the project, by the path that they get in the image.
	Copy map[string]string `json:"copy,omitempty"`
	// Local has the images of the guest's machine that the user lets the build use.
	Local []string `json:"local,omitempty"`

	// Dev is set for the image that the command runs in. Only that has the fields below.
	Dev      bool            `json:"dev,omitempty"`
	Features []RecipeFeature `json:"features,omitempty"`
	// Locked has the digest that each feature must have, by its source in lower case.
	Locked        map[string]string `json:"locked,omitempty"`
	ContainerUser string            `json:"container_user,omitempty"`
	RemoteUser    string            `json:"remote_user,omitempty"`
}

// RecipeFeature is a dev container feature.
type RecipeFeature struct {
	// Source is an OCI reference, an https URL, or a folder that starts with ./.
	Source  string            `json:"source"`
	Options map[string]string `json:"options,omitempty"`
}

// ImageConfig says how to run an image. The archive of a built image is a frame that holds
// this, and then a tar of the root file system. It has no names, so it can replace no image.
type ImageConfig struct {
	Env        []string            `json:"Env,omitempty"`
	Entrypoint []string            `json:"Entrypoint,omitempty"`
	Cmd        []string            `json:"Cmd,omitempty"`
	User       string              `json:"User,omitempty"`
	Dir        string              `json:"WorkingDir,omitempty"`
	Ports      map[string]struct{} `json:"ExposedPorts,omitempty"`
	Labels     map[string]string   `json:"Labels,omitempty"`

	// Account is the dev container's user. Dev has what its base image and its features add.
	Account *Account     `json:"account,omitempty"`
	Dev     Devcontainer `json:"dev,omitzero"`
}

// MaxImageConfig keeps an encoded ImageConfig within the kernel's limit for one argument.
const MaxImageConfig = 64 << 10

// Account is an entry of an image's /etc/passwd.
type Account struct {
	Name string `json:"name"`
	UID  uint16 `json:"uid"`
	GID  uint16 `json:"gid"`
	Home string `json:"home"`
}

// Brought is an agent from outside the image, for use if the image lacks it.
type Brought struct {
	// Name is what the command calls it. Program and Interpreter are paths in the container.
	Name        exact.String `json:"name"`
	Program     exact.String `json:"program"`
	Interpreter exact.String `json:"interpreter,omitempty"`
	// InterpreterName is what the program's first line asks for.
	InterpreterName exact.String `json:"interpreter_name,omitempty"`
}

// BareHome is the command's home folder in a Bare guest.
const BareHome = "/home/agent"
