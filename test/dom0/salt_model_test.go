package dom0

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"qubicle/policy"
	"qubicle/test/harness"
)

// saltArguments are the arguments that the formula may give each state. Those of
// qvm.* are among the ones that qubes-mgmt-salt-dom0-qvm parses for Qubes 4.3,
// which passes over any other in silence.
var saltArguments = map[string]string{
	"qvm.vm":                 "actions present clone prefs service features tags",
	"qvm.present":            "template label class mem vcpus flags",
	"qvm.clone":              "source flags",
	"qvm.absent":             "flags",
	"qvm.prefs":              "template label netvm default_dispvm audiovm guivm template_for_dispvms memory maxmem vcpus autostart",
	"qvm.tags":               "add del",
	"qvm.service":            "enable disable default",
	"qvm.features":           "enable disable default set",
	"qvm.template_installed": "fromrepo pool",

	"cmd.run":                   "env stateful",
	"file.absent":               "",
	"file.exists":               "",
	"file.managed":              "contents source user group mode makedirs backup follow_symlinks",
	"pkg.installed":             "pkgs refresh",
	"service.enabled":           "",
	"service.running":           "enable",
	"test.fail_without_changes": "",
}

const anyStateArguments = "name failhard require onchanges onlyif unless retry"

type saltStep struct {
	ID, Function string
	Args         map[string]any
}

func (s saltStep) text(key string) string {
	text, _ := s.Args[key].(string)
	return text
}

func (s saltStep) list(key string) (items []string) {
	values, _ := s.Args[key].([]any)
	for _, value := range values {
		items = append(items, value.(string)) // Qubes would choke on a name that YAML made a number
	}
	return items
}

// pairs reads an argument that is a list of tables with one key each.
func (s saltStep) pairs(key string) map[string]any {
	merged := map[string]any{}
	items, _ := s.Args[key].([]any)
	for _, item := range items {
		maps.Copy(merged, item.(map[string]any))
	}
	return merged
}

// parts returns the states that qvm.vm stands for, in the order in which it runs them.
func (s saltStep) parts(t *testing.T) (parts []saltStep) {
	if s.Function != "qvm.vm" {
		return []saltStep{s}
	}
	order := s.list("actions")
	if order == nil {
		order = strings.Fields("present clone prefs service features tags")
	}
	for _, action := range strings.Fields(saltArguments["qvm.vm"])[1:] {
		if s.Args[action] != nil && !slices.Contains(order, action) {
			t.Fatalf("%s: %s is not among the actions", s.ID, action)
		}
	}
	for _, action := range order {
		if s.Args[action] != nil {
			part := saltStep{s.ID, "qvm." + action, s.pairs(action)}
			part.Args["name"] = s.Args["name"]
			parts = append(parts, part)
		}
	}
	return parts
}

// renderSalt renders a state with real Jinja2 and YAML, and checks its arguments and requisites.
func renderSalt(t *testing.T, state, pillar, id, family, qubes string) (steps []saltStep) {
	t.Helper()
	request, err := json.Marshal(map[string]any{"Pillar": pillar, "Qubes": qubes, "Grains": map[string]string{"id": id, "os_family": family}})
	harness.Must(t, err)
	var stderr strings.Builder
	cmd := exec.Command("/usr/bin/python3", "-I", harness.Source("test/dom0/testdata/salt/render.py"), harness.Source("salt"), state)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(request), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s does not render: %v\n%s", state, err, &stderr)
	}
	harness.Must(t, json.Unmarshal(out, &steps))

	earlier := map[string]bool{}
	for _, step := range steps {
		for _, part := range append(step.parts(t), step) {
			known, ok := saltArguments[part.Function]
			for key := range part.Args {
				if !ok || !slices.Contains(strings.Fields(known+" "+anyStateArguments), key) {
					t.Fatalf("%s: %s takes no %s", step.ID, part.Function, key)
				}
			}
		}
		for _, requisite := range []string{"require", "onchanges"} {
			items, _ := step.Args[requisite].([]any)
			for _, item := range items {
				for module, id := range item.(map[string]any) {
					if !earlier[fmt.Sprint(module, " ", id)] {
						t.Fatalf("%s: there is no earlier %s state %s", step.ID, module, id)
					}
				}
			}
		}
		module, _, _ := strings.Cut(step.Function, ".")
		earlier[module+" "+step.ID] = true
	}
	return steps
}

// modelQube is a qube as the states see it. Features and services are among the settings.
type modelQube struct {
	class    string
	tags     map[string]bool
	settings map[string]any
}

// workstation is a dom0 on which states take effect. Commands are only noted.
type workstation struct {
	t     *testing.T
	qubes map[string]*modelQube
	files map[string]string
}

func newWorkstation(t *testing.T) *workstation {
	w := &workstation{t, map[string]*modelQube{}, map[string]string{}}
	w.add("dom0", "AdminVM", "-")
	w.add("debian-13-xfce", "TemplateVM", "-")
	for _, name := range []string{"work", "personal", "sys-vpn", "no"} {
		w.add(name, "AppVM", "debian-13-xfce")
	}
	return w
}

func (w *workstation) add(name, class, template string, tags ...string) {
	if w.qubes[name] == nil {
		w.qubes[name] = &modelQube{class, map[string]bool{}, map[string]any{"template": template}}
	}
	for _, tag := range tags {
		w.qubes[name].tags[tag] = true
	}
}

func (w *workstation) qube(name string) *modelQube {
	w.t.Helper()
	if w.qubes[name] == nil {
		w.t.Fatalf("there is no qube %s", name)
	}
	return w.qubes[name]
}

func (w *workstation) tags(name string) string {
	return strings.Join(slices.Sorted(maps.Keys(w.qube(name).tags)), ",")
}

func (w *workstation) names() string { return strings.Join(slices.Sorted(maps.Keys(w.qubes)), " ") }

// dispose starts a disposable.
func (w *workstation) dispose(name, template string) {
	w.add(name, "DispVM", template, strings.Split(w.tags(template), ",")...)
}

func (w *workstation) render(state, pillar string) []saltStep {
	w.t.Helper()
	var listing strings.Builder
	for name, q := range w.qubes {
		fmt.Fprintf(&listing, "%s|%s|%s|%s\n", name, q.class, q.settings["template"], w.tags(name))
	}
	return renderSalt(w.t, state, pillar, "dom0", "RedHat", listing.String())
}

func (w *workstation) apply(state, pillar string) []saltStep {
	w.t.Helper()
	steps := w.render(state, pillar)
	for _, step := range steps {
		for _, part := range step.parts(w.t) {
			w.take(part)
		}
	}
	return steps
}

func (w *workstation) take(s saltStep) {
	w.t.Helper()
	name := s.text("name")
	switch s.Function {
	case "test.fail_without_changes":
		if s.text("unless") == "" {
			w.t.Fatal(name)
		}
	case "file.managed":
		w.files[name] = s.text("contents")
	case "file.absent":
		delete(w.files, name)
	case "qvm.template_installed":
		w.add(name, "TemplateVM", "-")
	case "qvm.clone":
		w.add(name, w.qube(s.text("source")).class, "-")
	case "qvm.present":
		harness.Equal(w.t, w.qube(s.text("template")).class, "TemplateVM")
		w.add(name, "AppVM", s.text("template"))
	case "qvm.absent":
		for other, q := range w.qubes {
			if q.settings["template"] == name {
				w.t.Fatalf("%s cannot be deleted before %s", name, other)
			}
		}
		delete(w.qubes, name)
	case "qvm.prefs":
		maps.Copy(w.qube(name).settings, s.Args)
	case "qvm.tags":
		for _, tag := range s.list("add") {
			w.qube(name).tags[tag] = true
		}
		for _, tag := range s.list("del") {
			delete(w.qube(name).tags, tag)
		}
	case "qvm.service", "qvm.features":
		for _, key := range s.list("enable") {
			w.qube(name).settings[key] = "1"
		}
		for _, key := range s.list("default") {
			delete(w.qube(name).settings, key)
		}
		for key, value := range s.pairs("set") {
			w.qube(name).settings[key] = value.(string) // Qubes has only text, so a number would differ every time
		}
	}
}

const profilesPolicy = policy.Dir + "/31-qubicle-profiles.policy"

// loadPolicy loads the shipped refusals and these profiles, ahead of a policy that allows everything.
func loadPolicy(t *testing.T, profiles string) *policy.Policy {
	t.Helper()
	dir := t.TempDir()
	p, err := policy.Loader{Dirs: []string{dir}, Overlay: map[string]string{
		dir + "/31-qubicle-profiles.policy": profiles,
		dir + "/32-qubicle.policy":          policy.Shipped()["32-qubicle.policy"],
		dir + "/90-default.policy":          "* * @anyvm @default allow target=dom0\n* * @anyvm * allow\n",
	}}.Load()
	harness.Must(t, err)
	return p
}

// decides checks calls, each written SOURCE TARGET SERVICE and then who serves it, or "deny".
func (w *workstation) decides(calls ...string) {
	w.t.Helper()
	system := policy.System{}
	for name, q := range w.qubes {
		system[name] = policy.Qube{
			Type: q.class, Tags: slices.Collect(maps.Keys(q.tags)), PowerState: "Running",
			DispVMTemplate: q.settings["template_for_dispvms"] == true,
		}
	}
	p := loadPolicy(w.t, w.files[profilesPolicy])
	for _, call := range calls {
		f := strings.Fields(call)
		verdict := p.Evaluate(system, policy.Call{Source: f[0], Target: f[1], Service: f[2]})
		got := string(verdict.Action)
		if verdict.Action == policy.Allow {
			got = strings.TrimSpace(verdict.Target + " " + verdict.Rule.User)
		}
		if got != strings.Join(f[3:], " ") {
			w.t.Errorf("%s: got %s", call, got)
		}
	}
}
