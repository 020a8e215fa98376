// Package config reads the whole configuration file, for every program but the vault.
// It never reads a file in the project, which the agent can write.
package config

import (
	"slices"
	"time"

	"github.com/BurntSushi/toml"

	"qubicle/internal/configfile"
	"qubicle/internal/syntax"
	"qubicle/split-ssh/vaultconfig"
)

// DefaultProfile needs no configuration.
const DefaultProfile = syntax.DefaultProfile

// Config is the whole file.
type Config struct {
	// Path is the file that was read, or where to create one.
	Path     string             `toml:"-"`
	Profiles map[string]Profile `toml:"profile"`

	source configfile.File
}

// Profile is one [profile.NAME] table. docs/configuration.md describes each key.
type Profile struct {
	Name string `toml:"-"`
	// Secrets has the key files and agent sockets of every profile.
	Secrets []Path `toml:"-"`

	Layer          Layer         `toml:"layer"`
	DispVM         Qube          `toml:"dispvm"`
	Include        []ProjectPath `toml:"include"`
	ReadOnly       []Path        `toml:"read_only"`
	Env            []Variable    `toml:"env"`
	Copy           []HomePath    `toml:"copy"`
	Keep           []HomePath    `toml:"keep"`
	Setup          []string      `toml:"setup"`
	Timeout        Duration      `toml:"timeout"`
	ConnectTimeout Duration      `toml:"connect_timeout"`
	Checkpoint     Duration      `toml:"checkpoint"`
	MaxSize        Size          `toml:"max_size"`
	MaxFiles       Count         `toml:"max_files"`
	Memory         Size          `toml:"memory"`
	Pids           Count         `toml:"pids"`
	Nested         bool          `toml:"nested"`
	Image          string        `toml:"image"`

	Exec    Exec              `toml:"exec"`
	VM      VM                `toml:"vm"`
	Gateway Gateway           `toml:"gateway"`
	Vault   vaultconfig.Table `toml:"vault"`

	source configfile.File
}

// VM is [profile.NAME.vm].
type VM struct {
	Accel  Accel `toml:"accel"`
	CPUs   Count `toml:"cpus"`
	Kernel Path  `toml:"kernel"`
	Disk   Path  `toml:"disk"`
}

// Exec has the rules for exec --bypass.
type Exec struct {
	Allow []Command `toml:"allow"`
	Deny  []Command `toml:"deny"`
}

func defaults() Profile {
	return Profile{
		Layer:  Auto,
		DispVM: "agent-dvm",
		// This leaves time for the user to answer a qrexec prompt and for a cold boot.
		ConnectTimeout: Duration(2 * time.Minute),
		Checkpoint:     Duration(30 * time.Second),
		MaxSize:        4 << 30,
		MaxFiles:       500_000,
		VM:             VM{Accel: KVM, CPUs: 2},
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
	return parse(configfile.File{Path: path, Text: configfile.Decode(data)})
}

func parse(file configfile.File) (*Config, error) {
	profiles, err := configfile.Profiles(file, defaults(), func(toml.Key) bool { return false })
	if err != nil {
		return nil, err
	}
	for _, name := range configfile.Names(profiles) {
		if err := profiles[name].Vault.Check(file, name); err != nil {
			return nil, err
		}
	}
	return &Config{Path: file.Path, Profiles: profiles, source: file}, nil
}

// LoadProfile returns one profile of the configuration.
func LoadProfile(name string) (Profile, error) {
	c, err := Load()
	if err != nil {
		return Profile{}, err
	}
	return c.Profile(name)
}

// Profile returns the named profile. Profiles inherit nothing from each other.
func (c *Config) Profile(name string) (Profile, error) {
	profile, err := configfile.Select(c.source, c.Profiles, name, defaults())
	if err != nil {
		return Profile{}, err
	}
	profile.Name, profile.source = name, c.source
	for _, other := range c.Profiles {
		profile.Secrets = append(profile.Secrets, other.Vault.Agent)
		for _, api := range other.Gateway.API {
			profile.Secrets = append(profile.Secrets, api.KeyFile)
		}
	}
	profile.Secrets = slices.DeleteFunc(profile.Secrets, func(p Path) bool { return p == "" })
	return profile, nil
}

// ErrorAt adds to err the file and line that define a key of the profile.
func (p Profile) ErrorAt(err error, key ...string) error {
	if p.source.Text == "" {
		return err
	}
	return p.source.ErrorAt(append([]string{"profile", p.Name}, key...), 1, err)
}

// ForVault returns the part of the profile that a vault reads.
func (p Profile) ForVault() vaultconfig.Profile {
	return vaultconfig.Profile{Name: p.Name, Vault: p.Vault}
}

// Names lists the profiles.
func (c *Config) Names() []string { return configfile.Names(c.Profiles) }
