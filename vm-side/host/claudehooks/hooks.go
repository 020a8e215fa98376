// Package claudehooks reads the hooks that the user has given Claude Code. With qubicle-shell those run
// in a session, which must have their scripts.
package claudehooks

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"qubicle/internal/fsutil"
	"qubicle/internal/pattern"
	"qubicle/internal/xdg"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/private"
)

// guards are the events whose hooks decide whether something may happen.
var guards = []string{"PreToolUse", "PermissionRequest"}

// maxSettings is how much of a settings file is read.
const maxSettings = 4 << 20

// Hook is one command of the settings.
type Hook struct {
	Event, Command string
	// plugin is the folder of the plugin that it belongs to, if any.
	plugin string
}

// Hooks are those that apply in a project.
type Hooks struct {
	project, home string
	all           []Hook
}

// Find reads the user's settings, the project's and those of the installed plugins. It skips what it cannot read, as Claude Code does.
func Find(project string) Hooks {
	h := Hooks{project: project, home: cmp.Or(os.Getenv("CLAUDE_CONFIG_DIR"), xdg.Home()+"/.claude")}
	for _, dir := range slices.Compact([]string{h.home, project + "/.claude", cmp.Or(os.Getenv("CLAUDE_PROJECT_DIR"), project) + "/.claude"}) {
		h.read(dir+"/settings.json", "")
		h.read(dir+"/settings.local.json", "")
	}
	h.read("/etc/claude-code/managed-settings.json", "")
	var installed struct {
		Plugins map[string][]struct{ InstallPath string }
	}
	readJSON(h.home+"/plugins/installed_plugins.json", &installed)
	for _, installs := range installed.Plugins {
		for _, install := range installs {
			h.read(install.InstallPath+"/hooks/hooks.json", install.InstallPath)
			h.read(install.InstallPath+"/.claude-plugin/plugin.json", install.InstallPath)
		}
	}
	return h
}

func readJSON(path string, value any) {
	if f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
		defer f.Close()
		text, _ := io.ReadAll(io.LimitReader(f, maxSettings))
		_ = json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), value) // the parts that fit still count
	}
}

func (h *Hooks) read(path, plugin string) {
	var settings struct {
		Hooks map[string][]struct{ Hooks []struct{ Command string } }
	}
	readJSON(path, &settings)
	for event, matchers := range settings.Hooks {
		for _, matcher := range matchers {
			for _, hook := range matcher.Hooks {
				h.all = append(h.all, Hook{event, hook.Command, plugin})
			}
		}
	}
}

// expanded returns the hook's command with the folders that Claude Code fills in.
func (h Hooks) expanded(hook Hook) string {
	var pairs []string
	for name, value := range map[string]string{"HOME": xdg.Home(), "CLAUDE_PROJECT_DIR": cmp.Or(os.Getenv("CLAUDE_PROJECT_DIR"), h.project), "CLAUDE_PLUGIN_ROOT": hook.plugin, "CLAUDE_CONFIG_DIR": h.home} {
		pairs = append(pairs, `"${`+name+`}"/`, value+"/", `"$`+name+`"/`, value+"/", "${"+name+"}", value, "$"+name, value)
	}
	return strings.NewReplacer(pairs...).Replace(hook.Command)
}

// IsGuard reports whether a command line is that of a hook which can block a tool.
func (h Hooks) IsGuard(line string) bool {
	return slices.ContainsFunc(h.all, func(hook Hook) bool {
		return slices.Contains(guards, hook.Event) && h.expanded(hook) == h.expanded(Hook{Command: line, plugin: hook.plugin})
	})
}

// redirection matches a file that a hook writes, such as its log.
var redirection = pattern.Lazy(`(>|\btee( -a)? )\s*("[^"]*"|\S+)`)

// Scripts returns the files and folders that a session must show, read-only. A script in a folder below
// ~/.claude comes with its neighbours, which it may load. A private file comes only if it is a program.
func (h Hooks) Scripts() (paths []string) {
	for _, hook := range h.all {
		if hook.plugin != "" {
			paths = append(paths, hook.plugin)
		}
		for _, word := range review.ShellWords(redirection().ReplaceAllString(h.expanded(hook), "")) {
			path := xdg.Expand(word)
			if !filepath.IsAbs(path) {
				path = filepath.Join(h.project, path)
			}
			info, err := os.Stat(path)
			if err != nil || !info.Mode().IsRegular() || info.Mode()&0o100 == 0 && private.IsFile(path) {
				continue
			}
			dir := filepath.Dir(path)
			if strings.HasPrefix(dir, h.home+"/") {
				paths = append(paths, dir)
			} else if fsutil.Within(path, h.project) && !fsutil.Within(path, h.project+"/.claude") {
				continue // the layer has it, and holds its changes
			}
			paths = append(paths, path)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(paths)))
}
