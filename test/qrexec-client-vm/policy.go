package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"qubicle/policy"
)

// route decides a call and returns the qube that serves it. Nobody is there to
// answer an ask, so that is a refusal too.
func (b bed) route(target, service, argument string) (qube, error) {
	system, err := b.system()
	if err != nil {
		return qube{}, err
	}
	rules, err := b.policy()
	if err != nil {
		return qube{}, errors.Join(errRefused, err)
	}
	verdict := rules.Evaluate(system, policy.Call{Source: b.source, Target: target, Service: service + "+" + argument})
	if verdict.Action != policy.Allow || verdict.Target == b.source {
		return qube{}, errRefused
	}
	template, isNew := strings.CutPrefix(verdict.Target, policy.DispVMOf)
	if !isNew {
		return b.start(verdict.Target, verdict.Target)
	}
	q, err := b.start(fmt.Sprintf("disp%d", os.Getpid()), template)
	return q, errors.Join(err, os.WriteFile(filepath.Join(q.dir, "template"), []byte(template), 0o600))
}

func (b bed) policy() (*policy.Policy, error) {
	dir := filepath.Join(b.dir, "policy.d")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	shipped := map[string]string{}
	for name, text := range policy.Shipped() {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			shipped[filepath.Join(dir, name)] = text
		}
	}
	return policy.Loader{Dirs: []string{dir}, Overlay: shipped}.Load()
}

// system returns the qubes, and the source among them if it is a disposable.
func (b bed) system() (policy.System, error) {
	app := func(tags ...string) policy.Qube { return policy.Qube{Type: "AppVM", PowerState: "Running", Tags: tags} }
	system := policy.System{
		"dom0":          {Type: "AdminVM", PowerState: "Running"},
		"work":          app(policy.TagClientOf+"default", policy.TagSignerOf+"default"),
		"personal":      app(),
		"agent-gateway": app(policy.TagGateway),
		"agent-vault":   app(policy.TagVault),
		"agent-dvm":     {Type: "AppVM", PowerState: "Halted", DispVMTemplate: true, Tags: []string{policy.TagAgent, policy.TagAgentOf + "default"}},
	}
	data, err := os.ReadFile(filepath.Join(b.dir, "system.json"))
	if err == nil {
		system, err = policy.ParseSystem(data)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if name, err := os.ReadFile(filepath.Join(b.dir, b.source, "template")); err == nil {
		template := system[string(name)]
		system[b.source] = policy.Qube{Type: "DispVM", PowerState: "Running", Tags: template.Tags, DefaultDispVM: template.DefaultDispVM}
	}
	return system, nil
}
