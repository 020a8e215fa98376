// Package personal finds what a user has set up for an agent, so that the agent is theirs in a run too.
package personal

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/pattern"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/agentfile"
	"qubicle/vm-side/archive"
)

// Search describes a run of an agent.
type Search struct {
	Agent   config.Agent
	Profile config.Profile
	// GatewayIsElsewhere is set if the gateway is another qube, which gets no secret from this one.
	GatewayIsElsewhere bool
	// Project is the project's top folder, and Subfolder is where the agent starts.
	Project, Subfolder string
	// MainCheckout, if set, is the folder under whose name the user's agent keeps the memory of all worktrees.
	MainCheckout string
	// Secrets has the real paths of key files. HoldsKey reports whether a file has a key to models.
	Secrets  []string
	HoldsKey func(name string, content []byte) bool
	// IsIgnored reports whether git ignores a path of the project.
	IsIgnored func(name string) bool
	Say       func(string)
}

// Setup is what comes along. Its zero value has nothing.
type Setup struct {
	// Settings are small files for the home folder, and Env has variables as NAME=value.
	Settings []runproto.File
	Env      []string
	// Servers are the remote MCP servers, by the names of their APIs.
	Servers map[string]gatewayproto.Server
	// Places has where the user keeps each place of memory, and Memory the files that are sent of those. Both are by the path in the guest.
	Places map[string]exact.String
	Memory map[string][]byte
	// Size is that of the files that Pack sends.
	Size int64

	// files has the source of each, by its path from the home folder.
	files    map[string]string
	personal runproto.Personal
}

// Find returns what comes along, and says so. It adds the named MCP servers to s.Agent.
func (s *Search) Find() (Setup, error) {
	c := newCollector(*s)
	for _, entry := range s.Agent.Memory {
		c.Places[inGuest(string(entry), s.Project)] = exact.String(s.onHost(s.Agent, string(entry)))
	}
	var found []string
	for _, entry := range s.Agent.Personal {
		before := c.count()
		if err := c.addEntry(string(entry)); err != nil {
			return Setup{}, err
		} else if label := labelOf(string(entry)); c.count() > before && !slices.Contains(found, label) {
			found = append(found, label)
		}
	}
	for _, name := range s.Agent.PersonalEnv {
		if value := os.Getenv(string(name)); value != "" && len(s.Agent.Personal) > 0 {
			c.Env, found = append(c.Env, string(name)+"="+value), append(found, string(name))
		}
	}
	var err error
	c.Servers, err = s.addServers()
	if len(s.Agent.MCPServers) > 0 {
		found = append(found, "MCP servers ("+untrusted.Line(strings.Join(s.Agent.MCPServers, ", "))+")")
	}
	if len(found) > 0 && err == nil {
		s.Say(fmt.Sprintf("%s has your own %s", s.Agent.Name, strings.Join(found, ", ")))
	}
	c.reportLeftOut()
	return c.Setup, err
}

func labelOf(entry string) string {
	if strings.Contains(entry, "/plugins/") {
		return "plugins"
	}
	return untrusted.Name(path.Base(entry))
}

var notInSlug = pattern.Lazy(`[^a-zA-Z0-9]`)

// inGuest returns a path of the agent's entry from the guest's home folder.
func inGuest(entry, project string) string {
	return strings.ReplaceAll(strings.TrimPrefix(entry, "~/"), "${slug}", notInSlug().ReplaceAllString(project, "-"))
}

// onHost returns where the user has such a path.
func (s *Search) onHost(agent config.Agent, entry string) string {
	for folder, variable := range agent.MovedBy {
		if moved := os.Getenv(string(variable)); filepath.IsAbs(moved) && strings.HasPrefix(entry, folder) {
			if rest := entry[len(folder):]; strings.HasPrefix(rest, "/") {
				return filepath.Join(moved, inGuest(rest, cmp.Or(s.MainCheckout, s.Project)))
			}
			return filepath.Join(moved, path.Base(entry)) // as with ~/.claude.json
		}
	}
	return filepath.Join(xdg.Home(), inGuest(entry, cmp.Or(s.MainCheckout, s.Project)))
}

// readSettings returns an empty table for a file that is missing.
func (s *Search) readSettings(entry string) (agentfile.Table, error) {
	name := s.onHost(s.Agent, entry)
	content, err := os.ReadFile(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	settings, err := agentfile.Decode(name, content)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be read: %w", untrusted.Name(name), err)
	}
	return settings, nil
}

// Request returns nil if there is nothing to Pack.
func (s Setup) Request() *runproto.Personal {
	if len(s.files) == 0 {
		return nil
	}
	s.personal.Home = exact.String(fsutil.Real(xdg.Home()))
	return &s.personal
}

// Pack writes a tar of the files for the home folder.
func (s Setup) Pack(w io.Writer) error {
	return archive.Write(w, func(out *archive.Writer) error {
		for _, name := range slices.Sorted(maps.Keys(s.files)) {
			if err := add(out, name, s.files[name]); err != nil && !errors.Is(err, fs.ErrNotExist) { // the user's own agent may have just removed it
				return err
			}
		}
		return nil
	})
}

func add(out *archive.Writer, name, source string) error {
	f, err := os.OpenFile(source, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	return out.Add(&archive.Header{
		Name: name, Typeflag: archive.File, Size: info.Size(), Mode: int64(info.Mode().Perm() | 0o600), ModTime: time.Unix(runproto.PersonalTime, 0), Format: archive.Compact,
	}, f)
}
