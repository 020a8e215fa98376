// Package config reads the whole configuration file, for every program but the vault.
// It never reads a file in the project, which the agent can write.
package config

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/BurntSushi/toml"

	"qubicle/internal/configfile"
	"qubicle/internal/failure"
	"qubicle/internal/syntax"
	"qubicle/split-ssh/vaultconfig"
)

// DefaultProfile needs no configuration.
const DefaultProfile = syntax.DefaultProfile

// Config is the whole file.
type Config struct {
	// Path is the file that was read, or where to create one.
	Path string `toml:"-"`
	// Profiles and Agents have the tables as they were written, before they inherit anything.
	Profiles map[string]Profile `toml:"profile"`
	Projects map[string]Project `toml:"project"`
	Agents   map[string]Agent   `toml:"agent"`

	source configfile.File
	meta   toml.MetaData
}

// Profile is one [profile.NAME] table. docs/configuration.md describes each key.
type Profile struct {
	Name string `toml:"-"`
	// Secrets has the key files and agent sockets of every profile.
	Secrets []Path `toml:"-"`

	Extends string `toml:"extends"`
	Layer   Layer  `toml:"layer"`
	DispVM  Qube   `toml:"dispvm"`
	// CheckDispVM is the disposable template for checks, which policy denies the gateway and the vault.
	CheckDispVM Qube              `toml:"check_dispvm"`
	Include     List[ProjectPath] `toml:"include"`
	// Borrow holds Inherited in place of the default folders.
	Borrow           List[Borrowed]    `toml:"borrow"`
	ReadOnly         List[Path]        `toml:"read_only"`
	Env              List[Assignment]  `toml:"env"`
	Copy             List[HomePath]    `toml:"copy"`
	Keep             List[HomePath]    `toml:"keep"`
	Setup            []string          `toml:"setup"`
	SetupInputs      List[ProjectPath] `toml:"setup_inputs"`
	Check            []string          `toml:"check"`
	Notify           []string          `toml:"notify"`
	Timeout          Duration          `toml:"timeout"`
	ConnectTimeout   Duration          `toml:"connect_timeout"`
	Checkpoint       Duration          `toml:"checkpoint"`
	MaxSize          Size              `toml:"max_size"`
	MaxFiles         Count             `toml:"max_files"`
	History          History           `toml:"history"`
	Memory           Size              `toml:"memory"`
	Pids             Count             `toml:"pids"`
	CPUs             CPUs              `toml:"cpus"`
	Disk             Size              `toml:"disk"`
	Nested           bool              `toml:"nested"`
	Image            string            `toml:"image"`
	Devcontainer     bool              `toml:"devcontainer"`
	DevcontainerName string            `toml:"devcontainer_name"`
	LocalImages      List[Image]       `toml:"local_images"`
	Engine           Engine            `toml:"engine"`
	Runtime          Runtime           `toml:"runtime"`
	Docker           bool              `toml:"docker"`

	Sidecars   map[string]Sidecar `toml:"sidecar"`
	Exec       Exec               `toml:"exec"`
	VM         VM                 `toml:"vm"`
	Kubernetes Kubernetes         `toml:"kubernetes"`
	Gateway    Gateway            `toml:"gateway"`
	Vault      vaultconfig.Table  `toml:"vault"`

	// file is where the profile comes from.
	file *Config
}

// VM is [profile.NAME.vm].
type VM struct {
	Accel  Accel `toml:"accel"`
	CPUs   Count `toml:"cpus"`
	Kernel Path  `toml:"kernel"`
	Disk   Path  `toml:"disk"`
}

// Exec has the rules for exec --bypass, the time after which an unused session ends, and the ignored folders whose changes arrive.
type Exec struct {
	Allow  []Command         `toml:"allow"`
	Deny   []Command         `toml:"deny"`
	Idle   Duration          `toml:"idle"`
	Output List[ProjectPath] `toml:"output"`
}

func defaults() Profile {
	return Profile{
		Layer:       Auto,
		DispVM:      "agent-dvm",
		CheckDispVM: "agent-check-dvm",
		Borrow:      List[Borrowed]{Inherited},
		// This leaves time for the user to answer a qrexec prompt and for a cold boot.
		ConnectTimeout: Duration(2 * time.Minute),
		Checkpoint:     Duration(30 * time.Second),
		MaxSize:        4 << 30,
		MaxFiles:       500_000,
		History:        DefaultHistory,
		Exec:           Exec{Idle: Duration(time.Hour), Output: List[ProjectPath]{"dist", "build", "coverage"}},
		VM:             VM{Accel: KVM, CPUs: 2},
		Kubernetes:     Kubernetes{Namespace: "qubicle", Deadline: Duration(24 * time.Hour), Heartbeat: Duration(2 * time.Minute)},
		// A model may think for minutes before its first byte.
		Gateway: Gateway{Unlisted: Unlisted(Ask), MaxCall: configfile.DefaultMaxCall, MaxCalls: 16, Idle: Duration(15 * time.Minute)},
		Vault:   vaultconfig.Defaults(),
	}
}

// Paths lists where the file may be, in the order that Load tries them.
func Paths() []string { return configfile.Paths() }

// Load reads the first of Paths that exists. It is not an error if none does.
func Load() (*Config, error) {
	file, err := configfile.Load()
	if err != nil {
		return nil, err
	}
	return parse(file)
}

// Parse reads a configuration. Errors name path, the line and the likely fix.
func Parse(path string, data []byte) (*Config, error) {
	return parse(configfile.File{Path: path, Text: configfile.AsUTF8(data)})
}

func parse(file configfile.File) (_ *Config, err error) {
	c := &Config{Path: file.Path, source: file}
	profiles, err := configfile.Profiles[Config](file, defaults(), func(toml.Key) bool { return false })
	if err != nil {
		return nil, err
	}
	c.meta, err = toml.Decode(file.Text, c)
	if err != nil {
		return nil, file.ValueError(err)
	}
	c.Profiles = profiles
	for _, name := range c.Names() {
		if err := cmp.Or(profiles[name].Vault.Check(file, name), c.checkProfile(name)); err != nil {
			return nil, err
		}
	}
	if err := cmp.Or(c.checkProjects(), c.checkAgents()); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Config) checkProfile(name string) error {
	profile, err := c.Profile(name)
	if err != nil {
		return err
	}
	if len(profile.SetupInputs) > 0 && len(profile.Setup) == 0 && c.meta.IsDefined("profile", name, "setup_inputs") {
		return profile.ErrorAt(failure.Hint(fmt.Errorf("profile.%s has setup_inputs and no setup", name),
			`add the command, like setup = ["npm", "ci"]`), "setup_inputs")
	}
	if profile.CheckDispVM == profile.DispVM {
		return profile.ErrorAt(failure.Hint(fmt.Errorf("profile.%s would run its checks where the keys can be reached", name), "name another template in check_dispvm than in dispvm"), "check_dispvm")
	}
	return profile.checkSidecars()
}

// LoadProfile returns one profile of the configuration.
func LoadProfile(name string) (Profile, error) {
	c, err := Load()
	if err != nil {
		return Profile{}, err
	}
	return c.Profile(name)
}

// Profile returns the named profile, with all that it inherits.
func (c *Config) Profile(name string) (Profile, error) {
	lineage, err := c.lineage(name)
	if err != nil {
		return Profile{}, err
	}
	profile := defaults()
	for _, ancestor := range slices.Backward(lineage) {
		profile = c.extend(profile, ancestor)
	}
	profile.Name, profile.file = name, c
	for _, other := range c.Profiles {
		profile.Secrets = append(append(profile.Secrets, other.Vault.Agent), other.Gateway.KeyFiles()...)
	}
	profile.Secrets = slices.DeleteFunc(profile.Secrets, func(p Path) bool { return p == "" })
	return profile, nil
}

// ErrorAt adds to err the file and line that define a key of the profile.
func (p Profile) ErrorAt(err error, key ...string) error {
	origins := p.Origins(key)
	if len(origins) == 0 {
		return err
	}
	return p.file.source.ErrorAt(append([]string{"profile", origins[0]}, key...), 1, err)
}

// ForVault returns the part of the profile that a vault reads.
func (p Profile) ForVault() vaultconfig.Profile {
	return vaultconfig.Profile{Name: p.Name, Vault: p.Vault}
}

// Text returns the content of the file.
func (c *Config) Text() string { return c.source.Text }

// Names lists the profiles.
func (c *Config) Names() []string { return configfile.Names(c.Profiles) }
