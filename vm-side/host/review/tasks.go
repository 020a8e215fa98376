package review

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/pattern"
)

// implied has the files that a command reads without being told their names.
var implied = map[string][]string{
	"npm": {"package.json"}, "pnpm": {"package.json"}, "yarn": {"package.json"}, "bun": {"package.json"}, "lint-staged": {"package.json"},
	"make": {"GNUmakefile", "Makefile", "makefile"}, "just": {"justfile", "Justfile", ".justfile"},
	"flake": {"flake.nix", "flake.lock"}, "nix": {"flake.nix", "shell.nix", "default.nix"}, "dotenv": {".env"}, "dotenv_if_exists": {".env"},
}

// taskWords is how many words, from a command's name on, may name its tasks.
const taskWords = 6

// scanTasks follows commands such as "npm run lint" and "make check" into the files of dir.
// It scans only the tasks that are named, since the others run when the user says so.
func (c *calls) scanTasks(from caller, dir string, words []string) {
	if from.kind == mentions {
		return
	}
	for i, word := range words {
		for _, name := range implied[filepath.Base(word)] {
			file := filepath.Join(dir, name)
			if from.kind == shellScript {
				c.look(from, file, anyFile)
			}
			c.scanNamedTasks(from, file, words[i:min(i+taskWords, len(words))])
		}
	}
}

// scanNamedTasks scans the tasks of file that a command names, or else its default task.
func (c *calls) scanNamedTasks(from caller, file string, command []string) {
	tasks := c.tasksOf(file)
	if !slices.ContainsFunc(command, func(word string) bool { return tasks[word] != "" }) {
		command = []string{defaultTask}
	}
	for _, task := range append([]string{included}, command...) {
		next := caller{path: file + ":" + task, dir: filepath.Dir(file), kind: shellScript}
		if text := tasks[task]; text != "" && !c.done[next] && !c.exhausted() {
			c.done[next], next.origin = true, from.origin
			c.look(from, file, anyFile)
			c.scan(next, text)
		}
	}
}

// These stand for the first rule of a Makefile or justfile, and for the names of the files that it includes.
const defaultTask, included = " default", " included"

var include = pattern.Lazy(`(?m)^(?:-?include|import\??) +(.+)`)

// recipe matches a rule of make or just: its name, what it depends on, and its commands.
var recipe = pattern.Lazy(`(?m)^([\w.-]+)[^:=\n]*:(.*)((?:\n[ \t].*)*)`)

// tasksOf returns the commands of each task in a package.json, Makefile or justfile.
func (c *calls) tasksOf(file string) map[string]string {
	if tasks, known := c.tasks[file]; known {
		return tasks
	}
	tasks, text := map[string]string{}, c.read(file)
	c.tasks[file] = tasks
	if !strings.HasSuffix(file, ".json") {
		for _, match := range include().FindAllStringSubmatch(text, -1) {
			for _, name := range splitWords(match[1]) {
				tasks[included] += "source " + name + "\n"
				text += "\n" + c.read(filepath.Join(filepath.Dir(file), name))
			}
		}
		for _, match := range recipe().FindAllStringSubmatch(text, -1) {
			if tasks[defaultTask] == "" && match[1][0] != '.' {
				tasks[defaultTask] = "make just " + match[1]
			}
			for _, needed := range strings.Fields(match[2]) {
				tasks[match[1]] += "make just " + needed + "\n"
			}
			tasks[match[1]] += match[3] + "\n"
		}
		return tasks
	}
	var manifest struct {
		Scripts    map[string]string
		LintStaged map[string]json.RawMessage `json:"lint-staged"`
	}
	_ = json.Unmarshal([]byte(text), &manifest) // npm runs nothing of a file that it cannot parse
	for name, command := range manifest.Scripts {
		tasks[name] = manifest.Scripts["pre"+name] + "\n" + command + "\n" + manifest.Scripts["post"+name]
	}
	for _, commands := range manifest.LintStaged {
		tasks["lint-staged"] += "\n" + string(commands)
	}
	return tasks
}
