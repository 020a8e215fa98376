package dom0

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"qubicle/dom0/check"
	"qubicle/policy"
	"qubicle/test/harness"
)

// dom0 is a world with stock policy, ours, and a qubesd that knows a sound set-up.
type dom0 struct {
	*harness.World
	qubes mockQubes
}

func newDom0(t *testing.T) *dom0 {
	t.Parallel()
	d := &dom0{harness.NewWorld(t), mockQubes{}}
	d.add("dom0", "AdminVM").Properties["default_guivm"] = "*dom0"
	d.add("sys-net", "AppVM")
	d.add("personal", "AppVM")
	d.add("work", "AppVM", "qubicle-client-default", "qubicle-signer-default")
	d.add("default-dvm", "AppVM").Template = true
	d.add("agent-gateway", "AppVM", "qubicle-gateway")
	d.add("agent-vault", "AppVM", "qubicle-vault").Properties["netvm"] = ""
	for name, tag := range map[string]string{"agent-dvm": "qubicle-agent-default", "agent-check-dvm": "qubicle-checks"} {
		template := d.add(name, "AppVM", "qubicle-agent", tag)
		template.Template, template.Properties = true, map[string]string{"netvm": "", "default_dispvm": "", "guivm": "", "audiovm": ""}
		template.Volumes = map[string]string{"root": "rw=False", "volatile": "ephemeral=True"}
	}
	d.disposable("disp1", "agent-dvm", time.Minute)

	d.Write("tools/qubesd-query", "#!/bin/sh\n"+harness.HelperVariable+"=qubesd-query exec qubicle.test \"$@\"\n")
	d.Sh(`chmod +x ../tools/*; cp -r $SOURCE/test/dom0/testdata/policy.d $SOURCE/policy/*.policy .; mv *.policy policy.d; mkdir legacy`)
	d.Env = append(d.Env, "QUBES="+d.Path("qubes.json"), "P=--policy-dir=run.d --policy-dir=policy.d --legacy-dir=legacy")
	return d
}

func (d *dom0) add(name, class string, tags ...string) *mockQube {
	d.qubes[name] = &mockQube{
		Type: class, Tags: tags, State: "Running", Properties: map[string]string{"netvm": "*sys-net", "default_dispvm": "*default-dvm"},
		Features: map[string]string{}, Devices: map[string]string{}, Raises: map[string]string{},
	}
	return d.qubes[name]
}

func (d *dom0) disposable(name, template string, age time.Duration) *mockQube {
	q := d.add(name, "DispVM", d.qubes[template].Tags...)
	maps.Copy(q.Properties, d.qubes[template].Properties)
	q.Volumes = maps.Clone(d.qubes[template].Volumes)
	maps.Copy(q.Properties, map[string]string{"template": template, "is_preload": "*False", "start_time": fmt.Sprintf("*%d.25", time.Now().Add(-age).Unix())})
	return q
}

func (d *dom0) rules(name, text string) { d.Write("project/"+name, text+"\n") }

// run runs qubicle-dom0, and takes in what it did to the qubes.
func (d *dom0) run(args string, status int, said ...string) string {
	d.T.Helper()
	data, err := json.Marshal(d.qubes)
	harness.Must(d.T, err)
	d.Write("qubes.json", string(data))
	p := d.Start(`PATH=$PWD/../tools:$PATH; exec qubicle-dom0 ` + args)
	p.Exits(status, said...)
	data, err = os.ReadFile(d.Path("qubes.json"))
	harness.Must(d.T, err)
	d.qubes = nil
	harness.Must(d.T, json.Unmarshal(data, &d.qubes))
	return p.Stdout.String()
}

func TestCheckProvesASoundSystem(t *testing.T) {
	d := newDom0(t)
	// Rules after ours change nothing, however wide they are.
	d.rules("policy.d/95-wide.policy", "* * * * allow")
	d.qubes["agent-dvm"].Properties["guivm"], d.qubes["agent-dvm"].Features["qubicle-gui"] = "*dom0", "1"
	d.run("explain $P agent-gateway dom0 qubes.NotifyUpdates", 0)
	var report check.Report
	harness.Must(t, json.Unmarshal([]byte(d.run("check $P --json", 0)), &report))
	var routes []string
	for _, r := range report.Routes {
		if r.Source == "a new disposable of agent-dvm" {
			routes = append(routes, r.Service+" "+r.Destination)
		}
	}
	harness.Equal(t, strings.Join(routes, ", "), "qubes.GetDate dom0, qubicle.Gateway+default agent-gateway, qubicle.Sign+default agent-vault")
	harness.Equal(t, report.OK, true)
}

func TestCheckNamesEachBreach(t *testing.T) {
	t.Parallel()
	early := func(text string) func(*dom0) { return func(d *dom0) { d.rules("policy.d/30-user.policy", text) } }
	set := func(qube, property, value string) func(*dom0) {
		return func(d *dom0) { d.qubes[qube].Properties[property] = value }
	}
	tags := func(qube string, tags ...string) func(*dom0) { return func(d *dom0) { d.qubes[qube].Tags = tags } }
	const agent = "a new disposable of agent-dvm "
	for name, c := range map[string]struct {
		harm            func(*dom0)
		promise, breach string
	}{
		"stock policy alone": {func(d *dom0) { d.Sh("rm policy.d/3[12]-*"); set("agent-dvm", "default_dispvm", "default-dvm")(d) },
			"exits", agent + "can call qubes.VMShell in @dispvm:default-dvm"},
		"an early ask": {early("qubes.Filecopy * @anyvm personal ask"), "exits", agent + "can ask to call qubes.Filecopy in personal @policy.d/30-user.policy:1"},
		"a redirect past a deny": {early("x.Y * @anyvm personal deny\nx.Y * @type:DispVM @default allow target=personal"),
			"exits", agent + "can call x.Y in personal @policy.d/30-user.policy:2"},
		"an unnamed service": {early("* * @anyvm sys-net allow"), "exits", agent + "can call any service that no rule names in sys-net"},
		"one argument":       {early("qubes.ConnectTCP +22 @anyvm sys-net allow"), "exits", "can call qubes.ConnectTCP+22 in sys-net"},
		"another profile":    {early("qubicle.Sign * @tag:qubicle-agent agent-vault allow"), "exits", "can call qubicle.Sign in agent-vault"},
		"a name yet to come": {early("x.Y * disp77 sys-net allow"), "exits", "disp77 can call x.Y in sys-net"},
		"a halted target": {func(d *dom0) {
			early("x.Y * @anyvm personal allow autostart=no")(d)
			d.qubes["personal"].State = "Halted"
		}, "exits", agent + "can call x.Y in personal"},
		"a rule in /run":      {func(d *dom0) { d.rules("run.d/32-qubicle.policy", "# hides ours") }, "exits", agent + "can call qubes.NotifyTools in dom0"},
		"a rule of Qubes 4.0": {func(d *dom0) { early("!compat-4.0")(d); d.rules("legacy/x.Y", "$anyvm $anyvm allow,target=work") }, "exits", agent + "can call x.Y in work @legacy/x.Y:1"},
		"the gateway's calls": {early("qubes.OpenURL * agent-gateway work allow"), "exits", "agent-gateway can call qubes.OpenURL in work"},

		"a check reaches the vault": {early("qubicle.Sign * @tag:qubicle-checks @default allow target=agent-vault"), "exits", "a new disposable of agent-check-dvm can call qubicle.Sign"},
		"a stranger starts one":     {early("qubes.VMShell * personal @default allow target=@dispvm:agent-dvm"), "entries", "personal can call qubes.VMShell in @dispvm:agent-dvm"},
		"as default disposable":     {set("personal", "default_dispvm", "agent-dvm"), "entries", "personal can ask to call qubes.OpenURL in @dispvm:agent-dvm"},
		"by the Admin API": {func(d *dom0) { d.rules("policy.d/include/managers", "personal @anyvm allow target=dom0") },
			"entries", "personal can call admin.vm.CreateDisposable in @dispvm:agent-check-dvm, @dispvm:agent-dvm"},
		"a stranger signs":   {early("* * personal agent-vault allow"), "entries", "personal can call qubicle.Sign+default in agent-vault"},
		"a stranger prompts": {early("qubicle.Approve * personal dom0 allow"), "entries", "personal can call qubicle.Approve+sign in dom0"},

		"a catch-all deny":  {early("* * @anyvm @anyvm deny"), "calls", "work cannot call qubicle.Run+default: a rule denies it @policy.d/30-user.policy:1"},
		"a shadowed shell":  {early("qubes.VMShell * @anyvm @anyvm deny"), "calls", "work cannot call qubes.VMShell"},
		"a shadowed prompt": {early("* * agent-vault * deny"), "calls", "agent-vault cannot call qubicle.Approve+sign"},
		"no gateway":        {func(d *dom0) { delete(d.qubes, "agent-gateway") }, "calls", agent + `cannot call qubicle.Gateway+default: there is no qube "agent-gateway"`},
		"an untagged vault": {tags("agent-vault"), "calls", "it goes to agent-vault, which is not tagged for it"},
		"no such profile":   {tags("personal", "qubicle-client-x"), "calls", "personal is a client of the profile x, which has no template"},

		"a netvm":              {set("agent-dvm", "netvm", "sys-net"), "isolation", "agent-dvm has the netvm sys-net; qvm-prefs agent-dvm netvm ''"},
		"none only by default": {set("agent-dvm", "default_dispvm", "*"), "isolation", "agent-dvm leaves its default_dispvm to the default"},
		"a stale preload": {func(d *dom0) { d.qubes["disp1"].State = "Paused"; set("disp1", "default_dispvm", "default-dvm")(d) },
			"isolation", "disp1 has the default_dispvm default-dvm; qvm-kill disp1"},
		"a display":                {set("agent-dvm", "guivm", "*dom0"), "isolation", "agent-dvm has the guivm dom0; qvm-prefs agent-dvm guivm ''"},
		"sound":                    {set("disp1", "audiovm", "dom0"), "isolation", "disp1 has the audiovm dom0"},
		"a changed template":       {func(d *dom0) { delete(d.qubes["agent-dvm"].Volumes, "root") }, "storage", "qvm-volume config agent-dvm:root rw False"},
		"a plain volume":           {func(d *dom0) { delete(d.qubes["disp1"].Volumes, "volatile") }, "storage", "volatile volume of disp1 lacks ephemeral=True; qvm-kill disp1"},
		"a GUI qube":               {set("dom0", "default_guivm", "sys-gui"), "prompts", "nobody will see a prompt"},
		"an agent's update notice": {early("qubes.NotifyUpdates * @anyvm dom0 allow"), "exits", agent + "can call qubes.NotifyUpdates in dom0"},
		"a vault with network":     {set("agent-vault", "netvm", "*sys-net"), "isolation", "agent-vault has the netvm sys-net"},
		"an assigned device": {func(d *dom0) { d.qubes["agent-dvm"].Devices["pci.Assigned"] = "dom0+00_19.0:* mode='required'\n" },
			"isolation", "qvm-device pci unassign agent-dvm dom0:00_19.0"},
		"an attached device": {func(d *dom0) { d.qubes["disp1"].Devices["usb.Attached"] = "sys-usb+2-1:* mode='manual'\n" }, "isolation", "disp1 has the usb device sys-usb:2-1"},

		"no template":            {func(d *dom0) { d.qubes["agent-dvm"].Template, d.qubes["agent-check-dvm"].Template = false, false }, "tags", "no template for disposables"},
		"an untagged disposable": {tags("disp1"), "tags", "disp1 lacks the tag qubicle-agent"},
		"no profile":             {tags("agent-dvm", "qubicle-agent"), "tags", "agent-dvm belongs to no profile"},
		"a check with keys":      {tags("agent-check-dvm", "qubicle-agent", "qubicle-checks", "qubicle-agent-default"), "tags", "is for checks, yet has the tag qubicle-agent-default"},
		"an agent as client":     {tags("agent-dvm", "qubicle-agent", "qubicle-agent-default", "qubicle-client-default"), "tags", "yet has the tag qubicle-client-default"},
		"gateway and vault":      {tags("agent-vault", "qubicle-vault", "qubicle-gateway"), "tags", "agent-vault is both"},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDom0(t)
			c.harm(d)
			var report check.Report
			harness.Must(t, json.Unmarshal([]byte(d.run("check $P --json", 1)), &report))
			var found strings.Builder
			for _, b := range report.Promises[slices.IndexFunc(report.Promises, func(p *check.Promise) bool { return p.Name == c.promise })].Breaches {
				fmt.Fprintf(&found, "%s; %s\n%[1]s @%[3]v\n", b.Problem, b.Fix, b.Rule)
			}
			harness.Contains(t, found.String(), c.breach)
		})
	}
}

func TestCheckProvesNothingInDoubt(t *testing.T) {
	d := newDom0(t)
	d.qubes["disp1"].Raises["admin.vm.property.Get"] = "QubesVMNotFoundError" // it ended meanwhile
	harness.Contains(t, d.run("check $P", 0), "work -> @dispvm:agent-dvm: qubicle.Run+default", "ok      agents reach only")
	d.qubes["agent-vault"].Properties["netvm"] = "sys-net"
	harness.Contains(t, d.run("check $P", 1), "BROKEN  agents have no network", "fix: qvm-prefs agent-vault netvm ''")
	d.qubes["agent-dvm"].Raises["admin.vm.device.usb.Attached"] = "QubesException"
	harness.Equal(t, d.run("check $P", 2, "admin.vm.device.usb.Attached on agent-dvm"), "")
	d.Start("qubicle-dom0 check $P").Exits(2, "cannot ask qubesd", "run this in dom0")
	d.rules("policy.d/50-x.policy", "\nx * * * permit")
	d.run("check $P", 2, "50-x.policy:2", "permit")
}

func TestExplain(t *testing.T) {
	d := newDom0(t)
	harness.Contains(t, d.run("explain $P disp1 '' qubicle.Gateway+default", 0), "allow: goes to agent-gateway\npolicy.d/31-qubicle-profiles.policy:")
	harness.Contains(t, d.run("explain $P disp1 @dispvm qubes.VMShell", 1), "deny\npolicy.d/32-qubicle.policy:", "@tag:qubicle-agent * deny")
	harness.Contains(t, d.run("explain $P nobody dom0 x", 1), `there is no qube "nobody"`)
	d.run("explain $P work persnal x", 1, "there is no qube persnal")
	d.run("explain $P work dom0 ''", 2, "SOURCE TARGET SERVICE")
	d.run("explain $P work", 2, "SOURCE TARGET SERVICE")

	d.rules("own/a.policy", "# one\nx * work vault ask\nx * * * allow user=root")
	const explain = "explain --policy-dir own --system-info $SOURCE/policy/testdata/system.json --json "
	compact := func(s string) string { return strings.Join(strings.Fields(s), " ") }
	harness.Equal(t, compact(d.run(explain+"personal @dispvm x+y", 0)),
		`{ "action": "allow", "file": "own/a.policy", "line": 3, "rule": "x * * * allow user=root", "target": "@dispvm:agent-dvm", "user": "root" }`)
	harness.Contains(t, compact(d.run(explain+"work vault x", 1)), `"action": "ask"`, `"targets": [ "@dispvm:agent-dvm", `)
	d.rules("own/b.policy", "x * * * allow default_target=work")
	d.run(explain+"work vault x", 2, "own/b.policy:1: allow does not take")
}

func TestLint(t *testing.T) {
	d := newDom0(t)
	harness.Contains(t, d.run("lint $P", 0), "warnings: 0")
	d.rules("new/30-user.policy", "qubicle.Run * * * deny\nx * @dispvm:agent-dvm work allow\nx * nobody dom0 allow")
	harness.Contains(t, d.run("lint $P new/30-user.policy", 0), "30-user.policy:2: warning: never matches", `30-user.policy:3: warning: there is no qube "nobody"`,
		"warning: never decides a call: policy.d/30-user.policy:1 comes first")
	d.Start("qubicle-dom0 lint $P new/30-user.policy").Exits(0, "names of qubes are not checked")
	d.Sh("test ! -e policy.d/30-user.policy")

	d.rules("policy.d/30-user.policy", "x * * * allow # why")
	harness.Contains(t, d.run("lint $P --json", 2, "30-user.policy:1: a comment needs a line of its own"), `"loads": false`, `"line": 1`)
	d.run("lint $P new/30-user.policy", 0) // which would mend it
	d.Sh("rm policy.d/30-user.policy; touch new/Foo.policy new/foo.txt")
	d.run("lint $P new/Foo.policy", 2, "Foo.policy: a policy file's name")
	d.run("lint $P new/foo.txt", 2, "would not read")
	d.run("lint --policy-dir typo new/30-user.policy", 2, "typo", "no such file")
}

func TestReap(t *testing.T) {
	d := newDom0(t)
	const day, inUse = 24 * time.Hour, "qubicle-in-use-since"
	disposables := func() string {
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(d.qubes)), func(name string) bool { return d.qubes[name].Type != "DispVM" })
		return strings.Join(names, " ")
	}
	d.disposable("overdue", "agent-dvm", 9*time.Hour)
	d.disposable("paused", "agent-dvm", day).State = "Paused"
	d.disposable("young", "agent-dvm", 7*time.Hour)
	d.disposable("foreign", "default-dvm", day)
	d.disposable("idle", "agent-dvm", day).Properties["is_preload"] = "*True"
	d.disposable("taken", "agent-dvm", day).Features["preload-dispvm-completed"] = "1"
	d.qubes["agent-dvm"].Properties["start_time"] = "*1.0"

	harness.Contains(t, d.run("reap --dry-run", 0), "would kill overdue: in use for 9h")
	harness.Equal(t, disposables(), "disp1 foreign idle overdue paused taken young")
	harness.Equal(t, d.qubes["taken"].Features[inUse], "")
	harness.Contains(t, d.run("reap --json", 0), `"qube": "overdue"`, `"limit": 28800`)
	harness.Equal(t, disposables(), "disp1 foreign idle taken young")

	// The time that a disposable spent preloaded does not count.
	since, err := strconv.Atoi(d.qubes["taken"].Features[inUse])
	harness.Must(t, err)
	harness.Equal(t, d.run("reap", 0), "")
	d.qubes["taken"].Features[inUse] = strconv.Itoa(since - 2*3600)
	d.qubes["agent-dvm"].Features["qubicle-max-life"] = "3600"
	d.qubes["taken"].Raises["admin.vm.Kill"] = "QubesException"
	harness.Contains(t, d.run("reap", 2, "admin.vm.Kill on taken"), "killed young")
	clear(d.qubes["taken"].Raises)
	harness.Contains(t, d.run("reap", 0), "killed taken")

	d.qubes["agent-dvm"].Features["qubicle-max-life"] = "forever"
	d.disposable("overdue", "agent-dvm", day)
	d.run("reap", 2, `is "forever", so the default applies`)
	harness.Equal(t, disposables(), "disp1 foreign idle")
	harness.Equal(t, d.qubes["agent-dvm"].State, "Running") // tagged and old, but no disposable
}

func TestTheFakeQrexecEnforcesPolicy(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Write("qubes/agent-dvm/rpc/qubes.VMShell", "#!/bin/sh\nexec sh\n")
	w.Write("qubes/personal/rpc/x.Y", "#!/bin/sh\necho $QREXEC_REMOTE_DOMAIN\n")
	w.Sh("chmod +x $QREXEC_TEST_DIR/*/rpc/*")
	const fromAgent = `echo "qrexec-client-vm personal x.Y </dev/null" | qrexec-client-vm @dispvm:agent-dvm qubes.VMShell`

	w.Write("qubes/policy.d/50-user.policy", "x.Y * @anyvm personal allow\n")
	harness.Equal(t, w.Sh("qrexec-client-vm personal x.Y"), "work\n")
	w.Start(fromAgent).Exits(126, "Request refused")
	w.Start("QREXEC_TEST_QUBE=personal qrexec-client-vm @dispvm:agent-dvm qubes.VMShell").Exits(126, "Request refused")
	w.Write("qubes/policy.d/30-user.policy", "x.Y * @tag:"+policy.TagAgent+" personal allow\n")
	harness.Contains(t, w.Sh(fromAgent), "disp")

	w.Write("qubes/system.json", `{"domains": {"work": {}}}`)
	w.Start("qrexec-client-vm personal x.Y").Exits(126, "Request refused")
}
