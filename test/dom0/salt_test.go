package dom0

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/BurntSushi/toml"

	"qubicle/policy"
	"qubicle/test/harness"
)

const twoProfiles = `
qubicle:
  base_template: fedora-43-xfce
  packages: [nodejs, git, g++]
  gateway: egress
  gateway_netvm: sys-vpn
  vault: keys
  profiles:
    default:
      clients: [work, "no", work]
      signers: work
    web:
      clients: personal
      signers:
      memory_mib: 16000
      private_gib: 30
      preload: 0
      max_life: 600
      root: true
      gui: true
      workspace: private
`

func (w *workstation) has(qube string, want map[string]any) {
	w.t.Helper()
	for key, value := range want {
		if got := w.qube(qube).settings[key]; fmt.Sprint(got) != fmt.Sprint(value) {
			w.t.Errorf("%s of %s is %v, want %v", key, qube, got, value)
		}
	}
}

func saltState(t *testing.T, steps []saltStep, id string) (int, saltStep) {
	t.Helper()
	i := slices.IndexFunc(steps, func(s saltStep) bool { return s.ID == id })
	if i < 0 {
		t.Fatalf("there is no state %s", id)
	}
	return i, steps[i]
}

func refusesOnly(t *testing.T, steps []saltStep, said string) {
	t.Helper()
	if len(steps) != 1 || steps[0].Function != "test.fail_without_changes" || !strings.Contains(steps[0].text("name"), said) {
		t.Fatalf("want only a refusal that says %q, got %.600s", said, fmt.Sprint(steps))
	}
}

func TestSaltDefaults(t *testing.T) {
	t.Parallel()
	w := newWorkstation(t)
	steps := w.apply("qubicle", "")
	harness.Equal(t, w.tags("agent-dvm"), "qubicle-agent,qubicle-agent-default,qubicle-managed")
	harness.Equal(t, w.tags("agent-check-dvm"), "qubicle-agent,qubicle-checks,qubicle-managed")
	harness.Equal(t, w.tags("agent-gateway"), "qubicle-gateway,qubicle-managed")
	harness.Equal(t, w.tags("agent-vault"), "qubicle-managed,qubicle-vault")
	harness.Equal(t, w.tags("work"), "qubicle-client-default")
	w.has("agent-dvm", map[string]any{
		"template": "agent-template", "netvm": "", "default_dispvm": "", "template_for_dispvms": true, "guivm": "", "qubicle-gui": nil,
		"maxmem": 4000, "qubicle-max-life": 28800, "vm-config.qubicle-max-life": 28800, "preload-dispvm-max": 1,
	})
	w.has("agent-gateway", map[string]any{"template": "agent-trusted-template", "netvm": "*default*", "default_dispvm": ""})
	w.has("agent-vault", map[string]any{"template": "agent-trusted-template", "netvm": "", "default_dispvm": "", "qubicle-vault-agent": 1})
	w.has("work", map[string]any{"qubicle-ssh-agent": nil})

	rules := func(text string) (lines string) {
		for _, rule := range loadPolicy(t, text).Rules {
			lines += rule.Text + "\n"
		}
		return lines
	}
	harness.Equal(t, rules(w.files[profilesPolicy]), rules(policy.Shipped()["31-qubicle-profiles.policy"]))

	example, err := os.ReadFile(harness.Source("salt/pillar.example.sls"))
	harness.Must(t, err)
	for _, pillar := range []string{"", "qubicle:", string(example)} {
		if again := w.render("qubicle", pillar); !reflect.DeepEqual(again, steps) {
			t.Errorf("on the finished system, the pillar %.40q renders other states", pillar)
		}
	}
}

func TestSaltOrder(t *testing.T) {
	t.Parallel()
	w := newWorkstation(t)
	steps := w.apply("qubicle", twoProfiles)
	last := -1
	for _, id := range strings.Fields(`policy-staged policy-lint policy qube-agent-dvm root-agent-dvm volatile-agent-dvm
		features-agent-dvm unload-agent-dvm preload-agent-dvm reap grant-work check`) {
		i, _ := saltState(t, steps, "qubicle-"+id)
		if i < last {
			t.Errorf("%s comes too early", id)
		}
		last = i
	}
	harness.Equal(t, last, len(steps)-1)
	for _, step := range steps[:last] {
		if step.Args["failhard"] != true || step.Function == "cmd.run" && step.text("unless") == "" {
			t.Errorf("%s does not stop the rest when it fails, or runs every time", step.ID)
		}
	}
	for id, command := range map[string]string{
		"policy-lint":            "qubicle-dom0 lint /var/lib/qubicle/31-qubicle-profiles.policy",
		"root-agent-dvm-web":     "qvm-volume config agent-dvm-web:root rw False",
		"volatile-agent-dvm-web": "qvm-volume config agent-dvm-web:volatile ephemeral True",
		"private-agent-dvm-web":  fmt.Sprint("qvm-volume resize agent-dvm-web:private ", 30<<30),
		"check":                  "qubicle-dom0 check >&2",
	} {
		_, step := saltState(t, steps, "qubicle-"+id)
		harness.Equal(t, step.text("name"), command)
	}
	harness.Equal(t, w.files["/var/lib/qubicle/31-qubicle-profiles.policy"], w.files[profilesPolicy])
}

func TestSaltKeepsProfilesApart(t *testing.T) {
	t.Parallel()
	w := newWorkstation(t)
	w.apply("qubicle", twoProfiles)
	w.has("agent-dvm-web", map[string]any{"netvm": "", "memory": 2000, "maxmem": 16000, "qubicle-max-life": 600, "vm-config.qubicle-max-life": 600, "preload-dispvm-max": nil})
	w.has("agent-dvm-web", map[string]any{"guivm": "*default*", "qubicle-gui": 1, "vm-config.qubicle-workspace": "private"})
	w.has("egress", map[string]any{"netvm": "sys-vpn"})
	w.has("work", map[string]any{"qubicle-ssh-agent": 1})
	w.has("agent-check-dvm", map[string]any{"netvm": "", "guivm": "", "maxmem": 16000, "vm-config.qubicle-workspace": "private", "preload-dispvm-max": nil})
	w.dispose("disp1", "agent-dvm")
	w.dispose("disp2", "agent-dvm-web")
	w.dispose("disp3", "agent-check-dvm")
	w.decides(
		"work @dispvm:agent-check-dvm qubicle.Run+default @dispvm:agent-check-dvm",
		"disp1 @dispvm:agent-check-dvm qubicle.Run+default deny",
		"disp3 @default qubicle.Gateway+default deny",
		"disp3 @default qubicle.Sign+web deny",
		"work @dispvm:agent-dvm qubicle.Run+default @dispvm:agent-dvm",
		"no @dispvm:agent-dvm qubes.VMShell @dispvm:agent-dvm",
		"work @dispvm:agent-dvm qubicle.Run+web deny",
		"work @dispvm:agent-dvm-web qubicle.Run+web deny",
		"work @dispvm:agent-dvm-web qubes.VMShell deny",
		"personal @dispvm:agent-dvm-web qubicle.Run+web @dispvm:agent-dvm-web root",
		"personal @dispvm:agent-dvm qubicle.Run+default deny",
		"work @default qubicle.Sign+default keys",
		"disp1 @default qubicle.Gateway+default egress",
		"disp1 @default qubicle.Gateway+web deny",
		"disp2 @default qubicle.Sign+web keys",
		"disp2 @default qubicle.Sign+default deny",
		"disp2 personal qubes.Filecopy deny",
		"disp2 dom0 qubicle.Approve+sign deny",
		"keys dom0 qubicle.Approve+sign dom0",
	)
}

func TestSaltRevokes(t *testing.T) {
	t.Parallel()
	w := newWorkstation(t)
	w.apply("qubicle", "qubicle: {profiles: {default: {clients: [work, personal], signers: [work]}, web: {}}}")
	w.dispose("disp1", "agent-dvm")
	w.dispose("disp2", "agent-dvm-web")
	w.apply("qubicle", "")
	harness.Equal(t, w.tags("work"), "qubicle-client-default")
	harness.Equal(t, w.tags("personal"), "")
	harness.Equal(t, w.tags("disp2"), "qubicle-agent,qubicle-managed")
	w.has("agent-dvm-web", map[string]any{"preload-dispvm-max": nil})
	w.has("work", map[string]any{"qubicle-ssh-agent": nil})
	w.decides(
		"personal @dispvm:agent-dvm qubicle.Run+default deny",
		"disp1 @default qubicle.Gateway+default agent-gateway",
		"disp2 @default qubicle.Gateway+web deny",
		"disp2 work qubes.Filecopy deny",
	)

	w.apply("qubicle", "qubicle: {profiles: {other: {dispvm: agent-dvm}}}")
	harness.Equal(t, w.tags("agent-dvm"), "qubicle-agent,qubicle-agent-other,qubicle-managed")
	w.apply("qubicle", "qubicle: {profiles: {}}")
	w.decides("work @dispvm:agent-dvm qubicle.Run+default deny")
}

func TestSaltRemovalSparesTheVault(t *testing.T) {
	t.Parallel()
	w := newWorkstation(t)
	before := w.names()
	w.apply("qubicle.remove", "qubicle: {gateway: personal}")
	harness.Equal(t, w.names(), before)

	w.apply("qubicle", twoProfiles)
	w.apply("qubicle.remove", strings.NewReplacer("egress", "keys", "keys", "other").Replace(twoProfiles))
	harness.Equal(t, w.tags("keys"), "qubicle-managed,qubicle-vault")
	w.apply("qubicle.remove", twoProfiles)
	harness.Equal(t, w.names(), "agent-trusted-template debian-13-xfce dom0 fedora-43-xfce keys no personal sys-vpn work")
	harness.Equal(t, w.tags("work"), "")
	w.has("work", map[string]any{"qubicle-ssh-agent": nil})
	harness.Equal(t, len(w.files), 0)

	refusesOnly(t, w.render("qubicle", "qubicle: {profiles: {default: {dispvm: keys}}}"), "keys has been a vault")
	w.apply("qubicle", twoProfiles)
	w.decides("work @default qubicle.Sign+default keys")
}

func TestSaltRefusesBadPillars(t *testing.T) {
	t.Parallel()
	for pillar, said := range map[string]string{
		`[vault]`:                                      `qubicle: ["vault"] is not a table`,
		`{valut: keys}`:                                `"valut" is not a key: the keys are agent_template,`,
		`{vault: }`:                                    "qubicle:vault: null is not text",
		`{vault: no}`:                                  "in quotes",
		`{vault: dom0}`:                                "reserved",
		`{vault: keys-dm}`:                             "ends in -dm",
		`{profiles: {dm: {}}}`:                         `dm:dispvm: "agent-dvm-dm" is reserved`,
		`{agents: [clade]}`:                            "with one of claude, codex",
		`{agents: ["claude@1; reboot"]}`:               "is not an agent",
		`{profiles: {a: {workspace: big}}}`:            "ephemeral or private",
		`{profiles: {a: {gateway: {allow: }}}}`:        "gateway:allow: null is blank",
		`{vault: "keys\n"}`:                            "is not a name",
		`{vault: "a; b"}`:                              "is not a name",
		`{vault: agent-gateway}`:                       "is already qubicle:gateway",
		`{trusted_template: agent-template}`:           "is already qubicle:agent_template",
		`{gateway_netvm: none}`:                        "reserved",
		`{packages: ["--force"]}`:                      "qubicle:packages",
		`{profiles: [default]}`:                        "qubicle:profiles: [\"default\"] is not a table",
		`{profiles: {default: agent-dvm}}`:             "is not a table",
		`{profiles: {2026: {}}}`:                       "2026 is not text",
		`{profiles: {"a b": {}}}`:                      "is not a name",
		`{profiles: {a-name-that-is-too-long: {}}}`:    "too-long:dispvm",
		`{profiles: {a: {dispvm: d}, b: {dispvm: d}}}`: "is already qubicle:profiles:a:dispvm",
		`{profiles: {a: {clients: agent-dvm-a}}}`:      "each role needs a qube of its own",
		`{profiles: {a: {clients: "@anyvm"}}}`:         "is not a name",
		`{profiles: {a: {clients: {work: yes}}}}`:      "is not text",
		`{profiles: {a: {netvm: sys-vpn}}}`:            `"netvm" is not a key`,
		`{profiles: {a: {max_life: 8h}}}`:              "a whole number, 60 or more, with no unit",
		`{profiles: {a: {preload: true}}}`:             "a whole number",
		`{profiles: {a: {memory_mib: 4}}}`:             "400 or more",
		`{profiles: {a: {root: "false"}}}`:             "true or false",
	} {
		t.Run(said, func(t *testing.T) {
			pillar = "qubicle: " + pillar
			refusesOnly(t, newWorkstation(t).render("qubicle", pillar), said)
			refusesOnly(t, newWorkstation(t).render("qubicle.remove", pillar), said)
			refusesOnly(t, renderSalt(t, "qubicle", pillar, "agent-template", "Debian", ""), said)
		})
	}
	w := newWorkstation(t)
	refusesOnly(t, w.render("qubicle", "qubicle: {vault: personal}"), "personal exists and is not ours")
	refusesOnly(t, w.render("qubicle", "qubicle: {profiles: {default: {clients: office}}}"), "there is no qube office")
	refusesOnly(t, w.render("qubicle.template", ""), "not for dom0")
	refusesOnly(t, renderSalt(t, "qubicle", "", "dom0", "RedHat", ""), "qvm-ls did not list")
	refusesOnly(t, renderSalt(t, "qubicle", "", "agent-template", "Arch", ""), "use a Debian or Fedora template")
}

func TestSaltTemplates(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ template, family, packages, files string }{
		{"agent-template", "Debian", "git git-lfs bubblewrap openssh-client curl podman uidmap nodejs g++", "packages/qubicle.deb packages/qubicle-gateway.deb"},
		{"agent-template", "RedHat", "git git-lfs bubblewrap openssh-clients curl podman shadow-utils nodejs g++", "packages/qubicle.rpm packages/qubicle-gateway.rpm"},
		{
			"agent-trusted-template", "Debian", "ca-certificates qubes-core-agent-networking openssh-client gnupg",
			"packages/qubicle.deb packages/qubicle-gateway.deb packages/qubicle-vault.deb files/qubicle-vault-agent.service",
		},
		{"fedora-43-xfce", "RedHat", "git git-lfs bubblewrap openssh-clients", "packages/qubicle.rpm packages/qubicle-gateway.rpm"},
	} {
		steps := renderSalt(t, "qubicle", twoProfiles, c.template, c.family, "")
		harness.Equal(t, strings.Join(steps[0].list("pkgs"), " "), c.packages)
		var files []string
		for _, step := range steps {
			if file, ok := strings.CutPrefix(step.text("source"), "salt://qubicle/"); ok {
				files = append(files, file)
			}
		}
		harness.Equal(t, strings.Join(files, " "), c.files)
	}
}

func TestSaltInstallsEachKnownAgent(t *testing.T) {
	t.Parallel()
	var known struct {
		Agent map[string]struct{ Packages []string }
	}
	_, err := toml.DecodeFile(harness.Source("internal/config/agents.toml"), &known)
	harness.Must(t, err)
	harness.Equal(t, len(known.Agent) > 0, true)
	for name, agent := range known.Agent {
		pillar := "qubicle: {agents: " + name + "@1.2}"
		steps := renderSalt(t, "qubicle", pillar, "agent-template", "Debian", "")
		harness.Contains(t, fmt.Sprint(steps), "nodejs npm", "8082 "+agent.Packages[0]+"@1.2")
		harness.Equal(t, strings.Contains(fmt.Sprint(renderSalt(t, "qubicle", pillar, "agent-trusted-template", "Debian", "")), "npm"), false)
	}
}

func TestTheGatewayAndTheVaultReadWhatSaltWrites(t *testing.T) {
	t.Parallel()
	const key = "SHA256:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
	_, state := saltState(t, renderSalt(t, "qubicle", `qubicle:
  profiles:
    web: {}
    default:
      gateway: {allow: [example.com, '*.example.com'], max_calls: 3, api: {anthropic: {key_file: '~/my "é" key'}}}
      vault: {rule: [{key: '`+key+`', use: [commit], action: ask}]}`, "agent-trusted-template", "Debian", ""), "qubicle-config")
	harness.Equal(t, state.text("onlyif"), "")
	w := harness.NewWorld(t)
	w.Write("home/.config/qubicle/config.toml", state.text("contents"))
	harness.Contains(t, w.Sh("qubicle config --profile web >/dev/null; qubicle config"), `"*.example.com"`, "max_calls = 3", `my \"é\" key`, key)
	harness.Contains(t, w.Sh("qubicle config --profile web"), "/run/qubicle-vault/agent.sock")
	w.Start("qubicle-vault keys --profile web").Exits(1, "cannot reach its ssh-agent") // and not a mistake in the file

	_, state = saltState(t, renderSalt(t, "qubicle", "", "agent-trusted-template", "Debian", ""), "qubicle-config")
	harness.Contains(t, state.text("onlyif"), "test ! -e /etc/qubicle/config.toml")
}

func TestThePillarTakesWhatInitPrints(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure("[profile.default]\nlayer = \"qubes\"\n")
	w.Write("home/.npmrc", "registry=https://registry.example.com/npm/\n")
	w.Write("project/package.json", "{}")
	_, lines, _ := strings.Cut(w.Sh("git init -q; qubicle init --yes --profile 1234 --allow example.com"), "apply the formula:\n")
	_, state := saltState(t, renderSalt(t, "qubicle", "qubicle:\n  profiles:\n    default: {}"+lines, "agent-trusted-template", "Debian", ""), "qubicle-config")
	w.Configure(state.text("contents"))
	harness.Contains(t, w.Sh("qubicle config --profile 1234"), `"example.com"`, `"https://registry.example.com/npm"`, `"48h"`)
}
