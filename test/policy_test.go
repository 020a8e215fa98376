package test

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
)

// dom0 is a world with stock policy, ours, and a qubesd that knows a sound set-up.
type dom0 struct {
	*world
	qubes mockQubes
}

func newDom0(t *testing.T) *dom0 {
	t.Parallel()
	d := &dom0{newWorld(t), mockQubes{}}
	d.add("dom0", "AdminVM")
	d.add("sys-net", "AppVM")
	d.add("personal", "AppVM")
	d.add("work", "AppVM", "qubicle-client-default", "qubicle-signer-default")
	d.add("default-dvm", "AppVM").Template = true
	d.add("agent-gateway", "AppVM", "qubicle-gateway")
	d.add("agent-vault", "AppVM", "qubicle-vault").Properties["netvm"] = ""
	template := d.add("agent-dvm", "AppVM", "qubicle-agent", "qubicle-agent-default")
	template.Template, template.Properties = true, map[string]string{"netvm": "", "default_dispvm": ""}
	d.disposable("disp1", "agent-dvm", time.Minute)

	d.write("tools/qubesd-query", "#!/bin/sh\n"+roleVariable+"=qubesd-query exec qubicle.test \"$@\"\n")
	d.sh(`chmod +x ../tools/*; cp -r $SOURCE/test/testdata/dom0/policy.d $SOURCE/policy/*.policy .; mv *.policy policy.d; mkdir legacy`)
	d.env = append(d.env, "QUBES="+d.path("qubes.json"), "P=--policy-dir=run.d --policy-dir=policy.d --legacy-dir=legacy")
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
	maps.Copy(q.Properties, map[string]string{"template": template, "is_preload": "*False", "start_time": fmt.Sprintf("*%d.25", time.Now().Add(-age).Unix())})
	return q
}

func (d *dom0) rules(name, text string) { d.write("project/"+name, text+"\n") }

// run runs qubicle-dom0, and takes in what it did to the qubes.
func (d *dom0) run(args string, status int, said ...string) string {
	d.t.Helper()
	data, err := json.Marshal(d.qubes)
	must(d.t, err)
	d.write("qubes.json", string(data))
	p := d.start(`PATH=$PWD/../tools:$PATH; exec qubicle-dom0 ` + args)
	p.exits(status, said...)
	data, err = os.ReadFile(d.path("qubes.json"))
	must(d.t, err)
	d.qubes = nil
	must(d.t, json.Unmarshal(data, &d.qubes))
	return p.stdout.String()
}

func TestCheckProvesASoundSystem(t *testing.T) {
	d := newDom0(t)
	// Rules after ours change nothing, however wide they are.
	d.rules("policy.d/95-wide.policy", "* * * * allow")
	var report check.Report
	must(t, json.Unmarshal([]byte(d.run("check $P --json", 0)), &report))
	var routes []string
	for _, r := range report.Routes {
		if r.Source == "a new disposable of agent-dvm" {
			routes = append(routes, r.Service+" "+r.Destination)
		}
	}
	equal(t, strings.Join(routes, ", "), "qubes.GetDate dom0, qubicle.Gateway+default agent-gateway, qubicle.Sign+default agent-vault")
	equal(t, report.OK, true)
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
		"stock policy alone": {func(d *dom0) { d.sh("rm policy.d/3[12]-*"); set("agent-dvm", "default_dispvm", "default-dvm")(d) },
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

		"a stranger starts one": {early("qubes.VMShell * personal @default allow target=@dispvm:agent-dvm"), "entries", "personal can call qubes.VMShell in @dispvm:agent-dvm"},
		"as default disposable": {set("personal", "default_dispvm", "agent-dvm"), "entries", "personal can ask to call qubes.OpenURL in @dispvm:agent-dvm"},
		"by the Admin API": {func(d *dom0) { d.rules("policy.d/include/managers", "personal @anyvm allow target=dom0") },
			"entries", "personal can call admin.vm.CreateDisposable in @dispvm:agent-dvm"},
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
		"a vault with network": {set("agent-vault", "netvm", "*sys-net"), "isolation", "agent-vault has the netvm sys-net"},
		"an assigned device": {func(d *dom0) { d.qubes["agent-dvm"].Devices["pci.Assigned"] = "dom0+00_19.0:* mode='required'\n" },
			"isolation", "qvm-device pci unassign agent-dvm dom0:00_19.0"},
		"an attached device": {func(d *dom0) { d.qubes["disp1"].Devices["usb.Attached"] = "sys-usb+2-1:* mode='manual'\n" }, "isolation", "disp1 has the usb device sys-usb:2-1"},

		"no template":            {func(d *dom0) { d.qubes["agent-dvm"].Template = false }, "tags", "no template for disposables"},
		"an untagged disposable": {tags("disp1"), "tags", "disp1 lacks the tag qubicle-agent"},
		"no profile":             {tags("agent-dvm", "qubicle-agent"), "tags", "agent-dvm belongs to no profile"},
		"an agent as client":     {tags("agent-dvm", "qubicle-agent", "qubicle-agent-default", "qubicle-client-default"), "tags", "yet has the tag qubicle-client-default"},
		"gateway and vault":      {tags("agent-vault", "qubicle-vault", "qubicle-gateway"), "tags", "agent-vault is both"},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDom0(t)
			c.harm(d)
			var report check.Report
			must(t, json.Unmarshal([]byte(d.run("check $P --json", 1)), &report))
			var found strings.Builder
			for _, b := range report.Promises[slices.IndexFunc(report.Promises, func(p *check.Promise) bool { return p.Name == c.promise })].Breaches {
				fmt.Fprintf(&found, "%s; %s\n%[1]s @%[3]v\n", b.Problem, b.Fix, b.Rule)
			}
			contains(t, found.String(), c.breach)
		})
	}
}

func TestCheckProvesNothingInDoubt(t *testing.T) {
	d := newDom0(t)
	d.qubes["disp1"].Raises["admin.vm.property.Get"] = "QubesVMNotFoundError" // it ended meanwhile
	contains(t, d.run("check $P", 0), "work -> @dispvm:agent-dvm: qubicle.Run+default", "ok      agents reach only")
	d.qubes["agent-vault"].Properties["netvm"] = "sys-net"
	contains(t, d.run("check $P", 1), "BROKEN  agents have no network", "fix: qvm-prefs agent-vault netvm ''")
	d.qubes["agent-dvm"].Raises["admin.vm.device.usb.Attached"] = "QubesException"
	equal(t, d.run("check $P", 2, "admin.vm.device.usb.Attached on agent-dvm"), "")
	d.start("qubicle-dom0 check $P").exits(2, "cannot ask qubesd", "run this in dom0")
	d.rules("policy.d/50-x.policy", "\nx * * * permit")
	d.run("check $P", 2, "50-x.policy:2", "permit")
}

func TestExplain(t *testing.T) {
	d := newDom0(t)
	contains(t, d.run("explain $P disp1 '' qubicle.Gateway+default", 0), "allow: goes to agent-gateway\npolicy.d/31-qubicle-profiles.policy:")
	contains(t, d.run("explain $P disp1 @dispvm qubes.VMShell", 1), "deny\npolicy.d/32-qubicle.policy:", "@tag:qubicle-agent * deny")
	contains(t, d.run("explain $P nobody dom0 x", 1), `there is no qube "nobody"`)
	d.run("explain $P work persnal x", 1, "there is no qube persnal")
	d.run("explain $P work dom0 ''", 2, "SOURCE TARGET SERVICE")
	d.run("explain $P work", 2, "SOURCE TARGET SERVICE")

	d.rules("own/a.policy", "# one\nx * work vault ask\nx * * * allow user=root")
	const explain = "explain --policy-dir own --system-info $SOURCE/policy/testdata/system.json --json "
	compact := func(s string) string { return strings.Join(strings.Fields(s), " ") }
	equal(t, compact(d.run(explain+"personal @dispvm x+y", 0)),
		`{ "action": "allow", "file": "own/a.policy", "line": 3, "rule": "x * * * allow user=root", "target": "@dispvm:agent-dvm", "user": "root" }`)
	contains(t, compact(d.run(explain+"work vault x", 1)), `"action": "ask"`, `"targets": [ "@dispvm:agent-dvm", `)
	d.rules("own/b.policy", "x * * * allow default_target=work")
	d.run(explain+"work vault x", 2, "own/b.policy:1: allow does not take")
}

func TestLint(t *testing.T) {
	d := newDom0(t)
	contains(t, d.run("lint $P", 0), "warnings: 0")
	d.rules("new/30-user.policy", "qubicle.Run * * * deny\nx * @dispvm:agent-dvm work allow\nx * nobody dom0 allow")
	contains(t, d.run("lint $P new/30-user.policy", 0), "30-user.policy:2: warning: never matches", `30-user.policy:3: warning: there is no qube "nobody"`,
		"warning: never decides a call: policy.d/30-user.policy:1 comes first")
	d.start("qubicle-dom0 lint $P new/30-user.policy").exits(0, "names of qubes are not checked")
	d.sh("test ! -e policy.d/30-user.policy")

	d.rules("policy.d/30-user.policy", "x * * * allow # why")
	contains(t, d.run("lint $P --json", 2, "30-user.policy:1: a comment needs a line of its own"), `"loads": false`, `"line": 1`)
	d.run("lint $P new/30-user.policy", 0) // which would mend it
	d.sh("rm policy.d/30-user.policy; touch new/Foo.policy new/foo.txt")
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

	contains(t, d.run("reap --dry-run", 0), "would kill overdue: in use for 9h")
	equal(t, disposables(), "disp1 foreign idle overdue paused taken young")
	equal(t, d.qubes["taken"].Features[inUse], "")
	contains(t, d.run("reap --json", 0), `"qube": "overdue"`, `"limit": 28800`)
	equal(t, disposables(), "disp1 foreign idle taken young")

	// The time that a disposable spent preloaded does not count.
	since, err := strconv.Atoi(d.qubes["taken"].Features[inUse])
	must(t, err)
	equal(t, d.run("reap", 0), "")
	d.qubes["taken"].Features[inUse] = strconv.Itoa(since - 2*3600)
	d.qubes["agent-dvm"].Features["qubicle-max-life"] = "3600"
	d.qubes["taken"].Raises["admin.vm.Kill"] = "QubesException"
	contains(t, d.run("reap", 2, "admin.vm.Kill on taken"), "killed young")
	clear(d.qubes["taken"].Raises)
	contains(t, d.run("reap", 0), "killed taken")

	d.qubes["agent-dvm"].Features["qubicle-max-life"] = "forever"
	d.disposable("overdue", "agent-dvm", day)
	d.run("reap", 2, `is "forever", so the default applies`)
	equal(t, disposables(), "disp1 foreign idle")
	equal(t, d.qubes["agent-dvm"].State, "Running") // tagged and old, but no disposable
}

func TestTheStandInObeysPolicy(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.write("bed/agent-dvm/rpc/qubes.VMShell", "#!/bin/sh\nexec sh\n")
	w.write("bed/personal/rpc/x.Y", "#!/bin/sh\necho $QREXEC_REMOTE_DOMAIN\n")
	w.sh("chmod +x $QREXEC_BED/*/rpc/*")
	const fromAgent = `echo "qrexec-client-vm personal x.Y </dev/null" | qrexec-client-vm @dispvm:agent-dvm qubes.VMShell`

	w.write("bed/policy.d/50-user.policy", "x.Y * @anyvm personal allow\n")
	equal(t, w.sh("qrexec-client-vm personal x.Y"), "work\n")
	w.start(fromAgent).exits(126, "Request refused")
	w.start("QREXEC_BED_QUBE=personal qrexec-client-vm @dispvm:agent-dvm qubes.VMShell").exits(126, "Request refused")
	w.write("bed/policy.d/30-user.policy", "x.Y * @tag:"+policy.TagAgent+" personal allow\n")
	contains(t, w.sh(fromAgent), "disp")

	w.write("bed/system.json", `{"domains": {"work": {}}}`)
	w.start("qrexec-client-vm personal x.Y").exits(126, "Request refused")
}
