// Package config reads the one configuration file that every program shares.
// It never reads a file in the project, which the agent can write.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/syntax"
	"qubicle/internal/xdg"
)

// DefaultProfile needs no configuration.
const DefaultProfile = syntax.DefaultProfile

// Config is the whole file.
type Config struct {
	// Path is the file that was read, or where to create one.
	Path     string             `toml:"-"`
	Profiles map[string]Profile `toml:"profile"`

	source source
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

	Exec    Exec    `toml:"exec"`
	VM      VM      `toml:"vm"`
	Gateway Gateway `toml:"gateway"`
	Vault   Vault   `toml:"vault"`

	source source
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
		// Time for a person to answer a qrexec prompt and for a cold boot.
		ConnectTimeout: Duration(2 * time.Minute),
		Checkpoint:     Duration(30 * time.Second),
		MaxSize:        4 << 30,
		MaxFiles:       500_000,
		VM:             VM{Accel: KVM, CPUs: 2},
		// A model may think for minutes before its first byte.
		Gateway: Gateway{Unlisted: Unlisted(Ask), MaxCall: defaultMaxCall, MaxCalls: 16, Idle: Duration(15 * time.Minute)},
		Vault:   Vault{KnownHosts: "~/.ssh/known_hosts", MaxCall: defaultMaxCall, MaxCalls: 16},
	}
}

// Paths lists the places where the file may be, in the order they are tried.
func Paths() []string {
	return []string{
		filepath.Join(xdg.ConfigHome(), "qubicle/config.toml"),
		"/usr/local/etc/qubicle/config.toml",
		"/etc/qubicle/config.toml",
	}
}

// Load reads the first of Paths that exists. None has to.
func Load() (*Config, error) {
	paths := Paths()
	for _, path := range paths {
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, failure.Hint(fmt.Errorf("cannot read the configuration: %w", err),
				"make it a readable file, or remove it")
		}
		return Parse(path, data)
	}
	return &Config{Path: paths[0]}, nil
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
	profile, ok := c.Profiles[name]
	if !ok {
		if name != DefaultProfile {
			return Profile{}, failure.Hint(fmt.Errorf("there is no profile %q in %s", name, c.Path),
				"%s", suggest(name, c.Names()))
		}
		profile = defaults()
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

// ErrorAt gives err the file and line of a key of the profile.
func (p Profile) ErrorAt(err error, key ...string) error {
	if p.source.text == "" {
		return err
	}
	return p.source.errorAt(append([]string{"profile", p.Name}, key...), 1, err)
}

// Names lists the profiles.
func (c *Config) Names() []string {
	names := append(slices.Collect(maps.Keys(c.Profiles)), DefaultProfile)
	slices.Sort(names)
	return slices.Compact(names)
}
